//! How a rewrite reaches files.

use std::ops::Range;

use bytes::Bytes;

use crate::Result;

/// Waits for a read that has already begun.
pub type Fetch = Box<dyn FnOnce() -> Result<Bytes> + Send>;

pub trait Store: Send + Sync {
    /// Begins to read. The result is shorter than `range` where the file ends sooner.
    fn fetch(&self, path: &str, range: Range<u64>) -> Fetch;

    /// Begins a new file, and returns its path.
    fn create(&self) -> Result<(String, Box<dyn Upload>)>;

    /// Called often, with the number of input rows that have been rewritten since. An error stops the work.
    fn advance(&self, rows: usize) -> Result<()>;
}

/// Dropping it before `finish` gives the file up.
pub trait Upload: Send {
    fn write(&mut self, bytes: &[u8]) -> Result<()>;

    /// Returns once the file is durable.
    fn finish(&mut self) -> Result<()>;
}
