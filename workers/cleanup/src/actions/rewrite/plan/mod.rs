//! What a rewrite of files knows of its table, and how it comes by its groups.

pub(crate) mod choice;
pub(crate) mod contents;
pub(crate) mod delete_index;
