//! Where a table's files are kept.

mod disk_io;
pub mod inventory;
mod local;
mod object;
mod stores;
mod unlink;
mod walk;

use std::io;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::TryStreamExt;
use futures::stream::BoxStream;

pub use local::LocalDisk;
pub(crate) use object::{Grant, Vendor};
pub use stores::Access;

use crate::{Error, Place, Result};

/// The largest metadata file or manifest that is read, before and after decompression.
pub const MAX_FILE_BYTES: u64 = 1 << 30;

/// The size of each part of a streamed write but the last. GCS takes only multiples of 256 KiB.
pub const PART_BYTES: usize = 8 << 20;

/// The contents of a file. An error gives the file up.
pub type Parts = BoxStream<'static, io::Result<Bytes>>;

pub(crate) fn too_large() -> io::Error {
    io::Error::new(io::ErrorKind::FileTooLarge, "it is larger than the limit of 1 GiB")
}

/// An empty buffer for a file of this size, unless that is past the limit.
///
/// glibc keeps freed blocks of up to 32 MiB in each thread's heap, so a large file gets a buffer beyond that size, which
/// goes back to the system. The part that is never filled takes no memory.
pub(crate) fn buffer_for(size: u64) -> io::Result<Vec<u8>> {
    const LARGE: u64 = 1 << 20;
    const NEVER_KEPT: u64 = 33 << 20;
    let mut buffer = Vec::new();
    match size {
        ..LARGE => buffer.try_reserve_exact(size as usize)?,
        LARGE..=MAX_FILE_BYTES => buffer.try_reserve_exact(size.max(NEVER_KEPT) as usize)?,
        _ => return Err(too_large()),
    }
    Ok(buffer)
}

pub(crate) fn within(mut contents: Vec<u8>, range: &Range<u64>) -> Vec<u8> {
    contents.truncate(range.end as usize);
    contents.drain(..contents.len().min(range.start as usize));
    contents
}

pub(crate) fn write_failed(file: &Place, cause: io::Error) -> Error {
    Error::Storage { operation: "write", place: file.clone(), cause }
}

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
    /// A device, a socket, or a name that cannot be addressed.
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

/// What [`Storage::delete`] does to a file. A catalog's `s3.delete-enabled` and `s3.delete.tags.*` decide.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Disposal {
    Delete,
    /// It only gets the delete tags, for a lifecycle rule to remove it.
    Tag,
    /// The call fails.
    Forbidden,
}

/// Says which names a walk passes over.
pub type Skip = Arc<dyn Fn(&str) -> bool + Send + Sync>;

#[async_trait]
pub trait Storage: Send + Sync {
    async fn read(&self, file: &Place) -> Result<Vec<u8>>;

    /// Reads no more than the first `length` bytes.
    async fn read_start(&self, file: &Place, length: u64) -> Result<Vec<u8>>;

    /// The result is shorter than `range` where the file ends sooner.
    async fn read_range(&self, file: &Place, range: Range<u64>) -> Result<Vec<u8>> {
        Ok(within(self.read_start(file, range.end).await?, &range))
    }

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

    async fn has_folder(&self, folder: &Place) -> Result<bool> {
        Ok(self.stat(vec![folder.clone()]).await?.iter().any(Option::is_some))
    }

    /// Writes a whole file durably, under a name that nobody else can have chosen.
    async fn write_unique(&self, file: &Place, contents: Vec<u8>) -> Result<()> {
        let taken = || write_failed(file, io::ErrorKind::AlreadyExists.into());
        self.create(file, contents).await?.then_some(()).ok_or_else(taken)
    }

    /// Like [`Self::write_unique`], for a file of any size. After an error, its start may be left on a disk.
    async fn write_parts(&self, file: &Place, parts: Parts) -> Result<()> {
        let parts: Vec<Bytes> = parts.try_collect().await.map_err(|cause| write_failed(file, cause))?;
        self.write_unique(file, parts.concat()).await
    }

    /// The spelling under which an existing file is kept.
    async fn true_spelling(&self, file: Place) -> Result<Place> {
        Ok(file)
    }

    /// False if [`Self::create`] would write over a file in `folder`.
    async fn enforces_create(&self, _folder: &Place) -> Result<bool> {
        Ok(true)
    }

    async fn disposal(&self, _file: &Place) -> Result<Disposal> {
        Ok(Disposal::Delete)
    }

    /// True if the file has been disposed of by [`Disposal::Tag`].
    async fn has_delete_tags(&self, _file: &Place) -> Result<bool> {
        Ok(false)
    }

    /// Undoes [`Disposal::Tag`]. False if the file has gone.
    async fn remove_delete_tags(&self, _file: &Place) -> Result<bool> {
        Ok(false)
    }

    /// How many files below `folder` are best checked and deleted together.
    fn batch_size(&self, _folder: &Place) -> usize {
        5_000
    }
}
