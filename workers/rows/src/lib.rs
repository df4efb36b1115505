//! The rows of Iceberg tables: it reads Parquet, applies deletes, sorts, writes Parquet, and verifies what it wrote.
//!
//! This crate is part of the worker, and is not meant as a library. It knows no catalog and no action. Its calls block,
//! and reach files through a [`Store`].
//!
//! `merge` and `verify` each have their own projection and their own deletes. They must stay apart, since a fault that
//! both shared would go unseen.

mod carry;
mod deletes;
mod error;
mod filter;
mod group;
mod merge;
mod position_deletes;
mod read;
mod rewriter;
mod sizes;
mod sort;
mod store;
mod table;
#[cfg(test)]
mod tests;
mod verify;
mod write;

pub use carry::Carrier;
pub use error::{Error, Result};
pub use filter::Filter;
pub use group::{DataFile, DeleteFile, DeleteKind, File, Group, Limits};
pub use position_deletes::DeleteForm;
pub use rewriter::Rewriter;
pub use store::{Fetch, Store, Upload};
pub use table::order::SortOrder;
pub use table::partition::PartitionValue;
pub use table::schema::Schema;
pub use write::metrics::{ColumnMetrics, Written};
