//! Turns what files store into the table's rows, for writing.

mod convert;
pub(crate) mod copy;
pub(crate) mod deleted;
pub(crate) mod project;
