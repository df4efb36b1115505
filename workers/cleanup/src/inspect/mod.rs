//! Inspections, which answer a question about a table and change nothing in it.

pub mod explain;
pub mod verify;
