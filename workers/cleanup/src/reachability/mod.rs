//! Which snapshots and files a table still needs. Everything here only reads.

pub(crate) mod dangling;
pub(crate) mod flink;
pub(crate) mod live;
pub(crate) mod path_set;
pub(crate) mod retention;
pub(crate) mod scope;
pub(crate) mod walker;
