//! Manifest lists and manifests, read for the files that they name.
//!
//! An Avro file that is cut between two blocks is still valid Avro, so each is checked against what its parent records.

mod avro;
mod cache;
mod container;
mod datum;
mod edit;
mod entries;
mod fields;
mod list;
mod position_deletes;
pub mod replace;
mod rewrite;
mod schema;
mod skip;
mod summary;

use std::sync::Arc;

use avro::{How, Record, Wanted};
pub use cache::ManifestCache;
use cache::{Key, Paths};
pub use datum::Datum;
pub use entries::{Bounds, FileEntry, Partition};
use fields::entry;
pub use list::{ManifestList, ManifestRef};
pub use rewrite::Dropping;
pub use summary::Totals;

use crate::locator::Locator;
use crate::{Place, Result, Table, blocking};

#[derive(Debug)]
pub struct Manifest {
    pub place: Place,
    pub size: u64,
    /// The files that it holds as added or existing. A Puffin file appears once for each deletion vector.
    pub live_files: Vec<ContentFile>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ContentFile {
    pub place: Place,
    pub size: u64,
    pub content: Content,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
pub enum Content {
    Data,
    PositionDeletes,
    EqualityDeletes,
}

impl Table {
    pub async fn read_manifest(&self, manifest: ManifestRef) -> Result<Manifest> {
        self.decode_manifest(manifest, None).await
    }

    /// Even what the cache has is looked up in storage, so a manifest that has gone is still an error.
    pub async fn read_manifest_through(
        &self,
        cache: Option<&Arc<ManifestCache>>,
        manifest: ManifestRef,
    ) -> Result<Manifest> {
        let Some(cache) = cache.filter(|cache| cache.is_for(&manifest)) else {
            return self.read_manifest(manifest).await;
        };
        let stat = self.storage.stat(vec![manifest.place.clone()]).await?.pop().flatten();
        let Some((stat, key)) = stat.and_then(|stat| Some((stat, Key::of(&manifest, stat)?))) else {
            return self.read_manifest(manifest).await;
        };
        let (shelf, locator, expected) = (cache.clone(), self.locator.clone(), manifest.room_for_files());
        match blocking(move || recall(&shelf.get(key)?, &locator, expected)).await {
            Some(live_files) => Ok(Manifest { place: manifest.place, size: stat.size, live_files }),
            None => self.decode_manifest(manifest, Some((cache.clone(), key))).await,
        }
    }

    async fn decode_manifest(
        &self,
        manifest: ManifestRef,
        cache: Option<(Arc<ManifestCache>, Key)>,
    ) -> Result<Manifest> {
        let contents = self.storage.read(&manifest.place).await?;
        let locator = self.locator.clone();
        decoding(contents.len(), move || {
            let (mut live_files, mut paths, mut deleted) =
                (Vec::with_capacity(manifest.room_for_files()), Paths::default(), 0);
            let mut locate = locator.for_many();
            avro::read(&contents, |row: EntryRow| {
                if !is_live(row.status)? {
                    deleted += 1;
                    return Ok(());
                }
                let path = row.path.ok_or(NO_PATH)?;
                let place = locate(&path)?;
                live_files.push(ContentFile { place, size: row.size, content: content_of(row.content)? });
                if cache.is_some() {
                    paths.push(row.content, row.size, &path);
                }
                Ok(())
            })
            .and_then(|()| Ok(manifest.check(live_files.len() as i64, deleted, contents.len() as i64)?))
            .map_err(|problem| problem.of(&manifest.place))?;
            if let Some((cache, key)) = cache {
                cache.put(key, &paths);
            }
            Ok(Manifest { place: manifest.place, size: contents.len() as u64, live_files })
        })
        .await
    }
}

/// A small file takes less time to decode than to hand to another thread.
async fn decoding<T: Send + 'static>(size: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    const SMALL: usize = 16 << 10;
    if size <= SMALL { work() } else { blocking(work).await }
}

fn recall(paths: &Paths, locator: &Locator, expected: usize) -> Option<Vec<ContentFile>> {
    let (mut files, mut locate) = (Vec::with_capacity(expected), locator.for_many());
    paths.try_for_each(|content, size, path| {
        files.push(ContentFile { place: locate(path).ok()?, size, content: content_of(content).ok()? });
        Some(())
    })?;
    Some(files)
}

const EXISTING: i64 = 0;
const ADDED: i64 = 1;
const DELETED: i64 = 2;

const NO_PATH: &str = "an entry has no file path";

fn is_live(status: Option<i64>) -> Result<bool, String> {
    match status {
        Some(EXISTING | ADDED) => Ok(true),
        Some(DELETED) => Ok(false),
        Some(other) => Err(format!("an entry has the unknown status {other}")),
        None => Err("an entry has no status".to_owned()),
    }
}

/// What an entry with no sequence number of its own takes from its manifest. In v1, all are 0.
fn inherited_sequence(status: Option<i64>, of_manifest: i64) -> Option<i64> {
    (status == Some(ADDED) || of_manifest == 0).then_some(of_manifest)
}

fn content_of(code: i64) -> Result<Content, String> {
    match code {
        0 => Ok(Content::Data),
        1 => Ok(Content::PositionDeletes),
        2 => Ok(Content::EqualityDeletes),
        other => Err(format!("an entry has the unknown content type {other}")),
    }
}

const fn leaf(id: i64) -> Wanted {
    Wanted { id, how: How::Plain }
}

#[derive(Default)]
struct EntryRow {
    status: Option<i64>,
    /// Absent in v1, where everything is data.
    content: i64,
    path: Option<String>,
    size: u64,
}

impl Record for EntryRow {
    const WANTED: &'static [Wanted] = &[
        leaf(entry::STATUS),
        Wanted { id: entry::FILE, how: How::Inside(&[leaf(entry::CONTENT), leaf(entry::PATH), leaf(entry::SIZE)]) },
    ];

    fn number(&mut self, field_id: i64, value: i64) {
        match field_id {
            entry::STATUS => self.status = Some(value),
            entry::CONTENT => self.content = value,
            entry::SIZE => self.size = value.try_into().unwrap_or(0),
            _ => {}
        }
    }

    fn text(&mut self, field_id: i64, value: &str) {
        if field_id == entry::PATH {
            self.path = Some(value.to_owned());
        }
    }
}
