//! What is known of catalogs and their tables. All of it comes from what workers report, or from the operator.

pub(crate) mod catalog_check;
pub(crate) mod catalogs;
pub(crate) mod config_file;
pub(crate) mod damage;
pub(crate) mod discovery;
pub(crate) mod former_tables;
pub(crate) mod freshness;
pub(crate) mod inspection_queue;
pub(crate) mod missing;
pub(crate) mod neighbours;
pub(crate) mod observations;
mod renames;
