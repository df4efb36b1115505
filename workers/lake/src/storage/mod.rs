//! Where a table's files are kept.

mod local;
mod walk;

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;

pub use local::LocalDisk;

use crate::{Place, Result};

/// The largest metadata file or manifest that is read, before and after decompression.
pub const MAX_FILE_BYTES: u64 = 1 << 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileStat {
    pub size: u64,
    /// Milliseconds since the epoch, where the store knows.
    pub modified_ms: Option<i64>,
}

/// One finding of a walk.
#[derive(Debug)]
pub enum Found {
    File(Place, FileStat),
    /// Never followed.
    Symlink {
        link: Place,
        target: Place,
    },
    /// A device, a socket, or a name that is not UTF-8.
    Other,
}

#[derive(Debug)]
pub struct Child {
    pub name: String,
    pub is_folder: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transfer {
    Done,
    /// Nothing was done: both the source and the target exist.
    TargetExists,
    /// Nothing was done: neither exists.
    NoSource,
}

/// Says which names a walk passes over.
pub type Skip = Arc<dyn Fn(&str) -> bool + Send + Sync>;

#[async_trait]
pub trait Storage: Send + Sync {
    async fn read(&self, file: &Place) -> Result<Vec<u8>>;

    /// Reads no more than the first `length` bytes.
    async fn read_start(&self, file: &Place, length: u64) -> Result<Vec<u8>>;

    /// `None` for each file that does not exist.
    async fn stat(&self, files: Vec<Place>) -> Result<Vec<Option<FileStat>>>;

    /// What a folder holds directly, or `None` if there is no such folder.
    async fn children(&self, folder: &Place) -> Result<Option<Vec<Child>>>;

    /// Everything below `folder`, in no order. A stream that has given an error is incomplete.
    fn walk(&self, folder: &Place, skip: Skip) -> BoxStream<'static, Result<Vec<Found>>>;

    /// Writes a whole file durably unless it exists, and says whether it did.
    async fn create(&self, file: &Place, contents: Vec<u8>) -> Result<bool>;

    /// Writes a whole file over any that is there, in one step.
    async fn replace(&self, file: &Place, contents: Vec<u8>) -> Result<()>;

    /// Deletes each file, and Hadoop's checksum of it. One that is already gone counts as deleted.
    async fn delete(&self, files: Vec<Place>) -> Vec<Result<()>>;

    /// Moves each file without ever overwriting. One that was moved before counts as done.
    async fn move_files(&self, moves: Vec<(Place, Place)>) -> Vec<Result<Transfer>>;

    /// Copies each file without ever overwriting. A copy is dated now.
    async fn copy_files(&self, copies: Vec<(Place, Place)>) -> Vec<Result<Transfer>>;

    /// Removes the empty folders at and below `folder`, as far as it can.
    async fn remove_empty_folders(&self, folder: &Place);
}

impl dyn Storage {
    pub async fn exists(&self, file: &Place) -> Result<bool> {
        Ok(self.stat(vec![file.clone()]).await?.iter().any(Option::is_some))
    }
}
