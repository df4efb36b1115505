//! The `--config` file, which declares catalogs and policies.

pub(crate) mod declared;
pub(crate) mod file;
mod parse;
