//! What the three rewrites share. Each writes new files, and commits a `replace` snapshot that changes no row.
//!
//! None deletes an input. A later expiry does, once no retained snapshot has it.

pub(super) mod basis;
pub(super) mod commit;
pub(super) mod files;
pub(super) mod group;
pub(super) mod ledger;
pub(super) mod origin;
pub(super) mod plan;
pub(crate) mod resources;
mod store;
pub(super) mod tasks;
mod writing;
