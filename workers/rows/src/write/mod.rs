//! Writes Parquet and Puffin files, as a table's properties ask.

pub(crate) mod copied;
mod dictionary;
mod file;
pub(crate) mod format;
pub(crate) mod layout;
pub(crate) mod metrics;
pub(crate) mod outputs;
pub(crate) mod puffin;
