//! Manifest lists and manifests, read for the files that they name.
//!
//! An Avro file that is cut between two blocks is still valid Avro, so each is checked against what its parent records.

mod avro;
mod cache;
mod container;
mod datum;
mod edit;
mod entries;
mod position_deletes;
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
pub use rewrite::Dropping;
pub use summary::Totals;

use crate::metadata::Snapshot;
use crate::table::Locator;
use crate::{Error, Place, Result, Table, blocking};

/// One snapshot's manifests.
#[derive(Debug)]
pub struct ManifestList {
    /// The list's own place and size. A v1 snapshot may have no list.
    pub file: Option<(Place, u64)>,
    pub manifests: Vec<ManifestRef>,
}

#[derive(Debug, Clone)]
pub struct ManifestRef {
    pub place: Place,
    pub spec_id: Option<i64>,
    sequence: i64,
    length: Option<i64>,
    /// Added and existing entries.
    live_count: Option<i64>,
    deleted_count: Option<i64>,
}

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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Data,
    PositionDeletes,
    EqualityDeletes,
}

impl ManifestRef {
    /// A manifest that no list describes.
    pub fn unlisted(place: Place) -> Self {
        ManifestRef { place, spec_id: None, sequence: 0, length: None, live_count: None, deleted_count: None }
    }

    /// As its list records it, or 0.
    pub fn live_count(&self) -> usize {
        self.live_count.and_then(|count| count.try_into().ok()).unwrap_or(0)
    }

    /// A corrupt list may record any count.
    fn room_for_files(&self) -> usize {
        self.live_count().min(100_000)
    }

    /// Some sound tables record wrong lengths, so the length counts only where the counts are absent.
    fn check(&self, live: i64, deleted: i64, length: i64) -> Result<(), String> {
        match (self.live_count, self.length) {
            (Some(recorded), _) => {
                let recorded = recorded.saturating_add(self.deleted_count.unwrap_or(0));
                let found = live + deleted;
                (found >= recorded)
                    .then_some(())
                    .ok_or(format!("it holds {found} entries, but its list records {recorded}"))
            }
            (None, Some(recorded)) if length < recorded => {
                Err(format!("it is {length} bytes long, but its list records {recorded}"))
            }
            (None, _) => Ok(()),
        }
    }
}

impl ManifestList {
    /// False for old v1 tables, whose totals can be checked only once the manifests have been read.
    pub fn has_counts(&self) -> bool {
        self.manifests.iter().all(|manifest| manifest.live_count.is_some())
    }

    /// Fails if the snapshot holds fewer files than its summary records, as it does when its list is cut short.
    /// `counted` gives the live entries of a manifest for which the list has no count.
    pub fn check_totals(
        &self,
        table: &Table,
        snapshot: &Snapshot,
        counted: impl Fn(&Place) -> Option<usize>,
    ) -> Result<()> {
        let total = |name: &str| snapshot.summary.get(name).and_then(|text| text.parse::<i64>().ok()).unwrap_or(0);
        let recorded = total("total-data-files").saturating_add(total("total-delete-files"));
        let count = |manifest: &ManifestRef| manifest.live_count.or_else(|| Some(counted(&manifest.place)? as i64));
        match self.manifests.iter().try_fold(0, |sum: i64, manifest| Some(sum.saturating_add(count(manifest)?))) {
            Some(found) if found < recorded => Err(Error::corrupt(
                self.file.as_ref().map_or(&table.metadata_file, |(place, _)| place),
                format!(
                    "snapshot {} records {recorded} files, but its manifests hold {found} (if the writer's totals \
                     are known to be wrong, set safety.check-snapshot-totals=false)",
                    snapshot.snapshot_id
                ),
            )),
            _ => Ok(()),
        }
    }
}

impl Table {
    pub async fn read_manifest_list(&self, snapshot: &Snapshot) -> Result<ManifestList> {
        let Some(path) = &snapshot.manifest_list else {
            let inline = snapshot.manifests.iter().flatten().map(|path| self.locate(path).map(ManifestRef::unlisted));
            return Ok(ManifestList { file: None, manifests: inline.collect::<Result<_>>()? });
        };
        let place = self.locate(path)?;
        let contents = self.storage.read(&place).await?;
        let locator = self.locator.clone();
        decoding(contents.len(), move || {
            let (mut manifests, mut locate) = (Vec::new(), locator.for_many());
            avro::read(&contents, |row: ListRow| {
                let path = row.path.ok_or("an entry has no manifest path")?;
                manifests.push(ManifestRef {
                    place: locate(&path).map_err(|error| error.to_string())?,
                    spec_id: row.spec_id,
                    sequence: row.sequence,
                    length: row.length,
                    live_count: row.added.zip(row.existing).map(|(added, existing)| added.saturating_add(existing)),
                    deleted_count: row.deleted,
                });
                Ok(())
            })
            .map_err(|problem| Error::corrupt(&place, problem))?;
            Ok(ManifestList { file: Some((place, contents.len() as u64)), manifests })
        })
        .await
    }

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
                let place = locate(&path).map_err(|error| error.to_string())?;
                live_files.push(ContentFile { place, size: row.size, content: content_of(row.content)? });
                if cache.is_some() {
                    paths.push(row.content, row.size, &path);
                }
                Ok(())
            })
            .and_then(|()| manifest.check(live_files.len() as i64, deleted, contents.len() as i64))
            .map_err(|problem| Error::corrupt(&manifest.place, problem))?;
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

const fn leaf(id: i64, name: &'static str) -> Wanted {
    Wanted { id, name, how: How::Plain }
}

#[derive(Default)]
struct ListRow {
    path: Option<String>,
    spec_id: Option<i64>,
    sequence: i64,
    length: Option<i64>,
    added: Option<i64>,
    existing: Option<i64>,
    deleted: Option<i64>,
}

impl Record for ListRow {
    const WANTED: &'static [Wanted] = &[
        leaf(500, "manifest_path"),
        leaf(501, "manifest_length"),
        leaf(502, "partition_spec_id"),
        leaf(515, "sequence_number"),
        leaf(504, "added_files_count"),
        leaf(505, "existing_files_count"),
        leaf(506, "deleted_files_count"),
    ];

    fn number(&mut self, field_id: i64, value: i64) {
        match field_id {
            501 => self.length = Some(value),
            502 => self.spec_id = Some(value),
            515 => self.sequence = value,
            504 => self.added = Some(value),
            505 => self.existing = Some(value),
            506 => self.deleted = Some(value),
            _ => {}
        }
    }

    fn text(&mut self, field_id: i64, value: &str) {
        if field_id == 500 {
            self.path = Some(value.to_owned());
        }
    }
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
        leaf(0, "status"),
        Wanted {
            id: 2,
            name: "data_file",
            how: How::Inside(&[leaf(134, "content"), leaf(100, "file_path"), leaf(104, "file_size_in_bytes")]),
        },
    ];

    fn number(&mut self, field_id: i64, value: i64) {
        match field_id {
            0 => self.status = Some(value),
            134 => self.content = value,
            104 => self.size = value.try_into().unwrap_or(0),
            _ => {}
        }
    }

    fn text(&mut self, field_id: i64, value: &str) {
        if field_id == 100 {
            self.path = Some(value.to_owned());
        }
    }
}
