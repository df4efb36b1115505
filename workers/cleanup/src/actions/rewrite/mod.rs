//! What the three rewrites share. Each writes new files, and commits a `replace` snapshot that changes no row.
//!
//! None deletes an input. A later expiry does, once no retained snapshot has it.

pub(super) mod basis;
pub(super) mod contents;
pub(super) mod delete_index;
pub(super) mod files;
mod finished;
pub(super) mod group;
pub(crate) mod memory;
pub(super) mod origin;
pub(super) mod outcome;
pub(super) mod replace;
mod store;
mod writing;
