//! What a table's metadata says about its rows.

mod literal;
pub(crate) mod names;
pub(crate) mod order;
pub(crate) mod partition;
pub(crate) mod schema;
pub(crate) mod types;
pub(crate) mod value;
