//! What each cloud's client does for one bucket.

use std::io;
use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;

use crate::net::Reply;
use crate::place::Object;
use crate::properties::misconfigured;
use crate::storage::{Disposal, FileStat, within};

#[derive(Debug, Clone, Default)]
pub(super) struct Query {
    pub prefix: String,
    /// Give subfolders as such, not what is in them.
    pub is_shallow: bool,
    pub token: Option<String>,
    /// The store's most, if unset.
    pub limit: Option<usize>,
}

impl Query {
    pub(super) fn delimiter(&self) -> Option<&str> {
        self.is_shallow.then_some("/")
    }
}

#[derive(Debug, Default)]
pub(super) struct Page {
    pub objects: Vec<(String, FileStat)>,
    /// Whole prefixes, each with its slash.
    pub folders: Vec<String>,
    pub next: Option<String>,
}

/// `NotFound` is only ever said of a key. A bucket that is missing is `Unsupported`.
#[async_trait]
pub(super) trait Bucket: Send + Sync {
    /// How many keys one bulk delete takes.
    fn bulk_size(&self) -> usize;

    async fn get(&self, key: &str, range: Option<&Range<u64>>) -> io::Result<Vec<u8>>;

    async fn head(&self, key: &str) -> io::Result<FileStat>;

    async fn list(&self, query: &Query) -> io::Result<Page>;

    /// False if `only_if_absent` stopped it.
    async fn put(&self, key: &str, contents: Bytes, only_if_absent: bool) -> io::Result<bool>;

    /// Begins a write in parts, and returns what the other calls know it by. No reader sees it before it is complete.
    async fn begin_parts(&self, key: &str) -> io::Result<String>;

    /// Parts are numbered from 0. Returns what `complete_parts` needs to know of this one.
    async fn put_part(&self, key: &str, upload: &str, number: usize, contents: Bytes) -> io::Result<String>;

    async fn complete_parts(&self, key: &str, upload: &str, parts: &[String]) -> io::Result<()>;

    async fn abort_parts(&self, key: &str, upload: &str) -> io::Result<()>;

    fn parts_at_once(&self) -> usize {
        3
    }

    /// Inside the store, from a bucket of the same cloud.
    async fn copy(&self, from: Object<'_>, size: u64, key: &str) -> io::Result<()>;

    async fn delete(&self, key: &str) -> io::Result<()>;

    /// One result for each key, or `None` if the store does not take these keys in bulk.
    async fn delete_many(&self, keys: &[&str]) -> io::Result<Option<Vec<io::Result<()>>>>;

    fn disposal(&self) -> Disposal {
        Disposal::Delete
    }

    async fn has_delete_tags(&self, _key: &str) -> io::Result<bool> {
        Ok(false)
    }

    async fn remove_delete_tags(&self, _key: &str) -> io::Result<()> {
        Err(misconfigured("this store has no delete tags"))
    }
}

pub(super) fn no_such_bucket(name: &str) -> io::Error {
    misconfigured(format!("the bucket or container {name} does not exist"))
}

/// A store cannot satisfy a range that starts at a file's end, and it may answer any range with the whole file.
pub(super) fn body_in(
    range: Option<&Range<u64>>,
    reply: Reply,
    check: impl FnOnce(Reply) -> io::Result<Reply>,
) -> io::Result<Vec<u8>> {
    match (reply.status, range) {
        (416, _) => Ok(Vec::new()),
        (200, Some(range)) => Ok(within(reply.body, range)),
        _ => Ok(check(reply)?.body),
    }
}

/// In whole seconds: a listing may show milliseconds where a HEAD of the same object shows none.
pub(super) fn stat(size: u64, modified: Option<&str>) -> FileStat {
    let parse =
        |text| chrono::DateTime::parse_from_rfc3339(text).or_else(|_| chrono::DateTime::parse_from_rfc2822(text)).ok();
    FileStat { size, modified_ms: modified.and_then(parse).map(|time| time.timestamp() * 1_000) }
}

pub(super) fn stat_of_headers(reply: &Reply) -> io::Result<FileStat> {
    let size = reply.header("content-length").and_then(|length| length.parse().ok());
    Ok(stat(size.ok_or_else(|| io::Error::other("it gave no size"))?, reply.header("last-modified")))
}
