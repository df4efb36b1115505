//! Parquet files, decoded to the values that they physically store. What those mean is left to `merge` and `verify`.

pub(crate) mod chunks;
pub(crate) mod columns;
pub(crate) mod file;
pub(crate) mod scan;
mod windows;
