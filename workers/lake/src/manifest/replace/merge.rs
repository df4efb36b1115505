//! Turns some manifests of one spec into new ones, clustered by partition, with files taken out and put in.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};

use super::check::{Digest, Spelled};
use super::file::{self, LiveFile};
use super::listed::{ListedManifest, Row};
use super::partition::PartitionType;
use super::writer::{Encoded, Key, ManifestWriter};
use crate::manifest::{ADDED, DELETED, EXISTING, Totals};
use crate::storage::write_failed;
use crate::{Error, Place, Table, blocking};

const READS_AT_ONCE: usize = 16;
/// A manifest takes about ten times its size in memory.
const BYTES_AT_ONCE: u64 = 8 << 20;
/// What an entry takes in memory besides its Avro.
const ENTRY_BYTES: u64 = 300;

/// The job for which manifests are written.
#[allow(async_fn_in_trait, reason = "no caller needs the future to be Send")]
pub trait Scribe {
    type Error: From<Error>;

    /// Called before each new file exists.
    async fn announce(&self, file: &Place) -> Result<(), Self::Error>;

    /// Called for each manifest that is read. An error stops the work.
    async fn advance(&self) -> Result<(), Self::Error>;

    /// The error for new files that do not say what they should.
    fn mismatch(&self, problem: String) -> Self::Error;
}

#[derive(Clone)]
pub struct Merge {
    pub types: Arc<PartitionType>,
    pub holds_deletes: bool,
    pub manifests: Vec<ListedManifest>,
    pub removed: Vec<Arc<LiveFile>>,
    pub added: Vec<Arc<LiveFile>>,
    pub snapshot_id: i64,
    pub target_bytes: u64,
    /// Entries that do not fit are taken in passes, each of which reads the manifests again.
    pub memory_bytes: u64,
    pub verifies: bool,
}

pub struct Merged {
    pub merge: Merge,
    /// Each new manifest's place, size and live files.
    pub written: Vec<(Place, u64, i64)>,
    pub(super) rows: Vec<Row>,
    version: u32,
}

impl Merged {
    /// True if it is what `merge` would write for `table`, so that a commit that is tried again can use it.
    pub fn serves(&self, merge: &Merge, table: &Table) -> bool {
        let facts = |merge: &Merge| {
            let manifests =
                merge.manifests.iter().map(|listed| (listed.manifest.place.clone(), listed.row.first_row_id));
            let ids = |files: &[Arc<LiveFile>]| files.iter().map(|file| file.id()).collect::<HashSet<_>>();
            (manifests.collect::<HashSet<_>>(), ids(&merge.removed), ids(&merge.added))
        };
        self.version == table.metadata.format_version && facts(&self.merge) == facts(merge)
    }

    pub(super) fn totals(files: &[Arc<LiveFile>]) -> Totals {
        let mut totals = Totals::default();
        files.iter().for_each(|file| totals.count(&file.entry));
        totals
    }
}

fn spelled(file: &LiveFile) -> Spelled {
    (file.path.clone(), file.entry.offset, file.entry.sequence)
}

/// The entries with the lowest keys that fit in memory.
#[derive(Default)]
struct Pass {
    /// Entries below this are written already.
    floor: Option<Key>,
    /// Entries from this on are left to the next pass.
    ceiling: Option<Key>,
    held: BTreeMap<Key, Encoded>,
    bytes: u64,
}

impl Pass {
    fn offer(&mut self, entry: Encoded, room: u64) {
        let key = Some(&entry.key);
        if key < self.floor.as_ref() || (self.ceiling.is_some() && key >= self.ceiling.as_ref()) {
            return;
        }
        self.bytes += entry.avro.len() as u64 + ENTRY_BYTES;
        self.held.insert(entry.key.clone(), entry);
        while self.bytes > room
            && self.held.len() > 1
            && let Some((key, entry)) = self.held.pop_last()
        {
            (self.bytes, self.ceiling) = (self.bytes - entry.avro.len() as u64 - ENTRY_BYTES, Some(key));
        }
    }
}

#[derive(Clone)]
struct Encoder {
    types: Arc<PartitionType>,
    snapshot_id: i64,
    version: u32,
}

impl Encoder {
    fn encode(&self, file: &LiveFile, status: i64, (source, position): (usize, usize)) -> Encoded {
        let (entry, snapshot_id) = (&file.entry, (status != EXISTING).then_some(self.snapshot_id));
        Encoded {
            key: (self.types.ranks(&entry.partition), source, position),
            partition: entry.partition.clone(),
            status,
            sequence: entry.sequence,
            rows: entry.rows,
            avro: file.write(status, snapshot_id, self.version, &self.types),
        }
    }
}

impl Table {
    pub async fn merge_manifests<S: Scribe>(&self, merge: Merge, scribe: &S) -> Result<Merged, S::Error> {
        let version = self.metadata.format_version;
        let mut merged = Merged { merge: merge.clone(), written: Vec::new(), rows: Vec::new(), version };
        let (mut floor, mut writer, mut expected) = (None, None, None);
        loop {
            let mut pass = Pass { floor, ..Pass::default() };
            let digest = self.fill(&mut pass, &merge, merge.verifies && expected.is_none(), scribe).await?;
            expected.get_or_insert(digest);
            for entry in pass.held.into_values() {
                let open =
                    writer.get_or_insert_with(|| ManifestWriter::new(&merge.types, version, merge.holds_deletes));
                let is_full = open.push(&entry).and_then(|()| open.container.has_reached(merge.target_bytes as usize));
                if is_full.map_err(|cause| write_failed(&self.location, cause))? {
                    self.write_manifest(writer.take(), &mut merged, scribe).await?;
                }
            }
            floor = pass.ceiling;
            if floor.is_none() {
                break;
            }
        }
        self.write_manifest(writer, &mut merged, scribe).await?;
        if merge.verifies && Some(self.read_back(&merged, scribe).await?) != expected {
            return Err(scribe.mismatch("the new manifests do not hold the entries that they should".to_owned()));
        }
        Ok(merged)
    }

    async fn fill<S: Scribe>(
        &self,
        pass: &mut Pass,
        merge: &Merge,
        digests: bool,
        scribe: &S,
    ) -> Result<Digest, S::Error> {
        let version = self.metadata.format_version;
        let encoder = &Encoder { types: merge.types.clone(), snapshot_id: merge.snapshot_id, version };
        let removed: &Arc<HashSet<Spelled>> = &Arc::new(merge.removed.iter().map(|file| spelled(file)).collect());
        let read = async |(source, listed): (usize, &ListedManifest)| {
            let contents = self.storage.read(&listed.manifest.place).await?;
            let (listed, encoder, removed, locator) =
                (listed.clone(), encoder.clone(), removed.clone(), self.locator.clone());
            blocking(move || {
                let files = file::read_all(&contents, &listed, Some(&encoder.types), &locator)?;
                let status = |file: &LiveFile| if removed.contains(&spelled(file)) { DELETED } else { EXISTING };
                let entries =
                    files.into_iter().map(|file| encoder.encode(&file, status(&file), (source, file.entry.position)));
                let digest = digests.then(|| Digest::of_old(&contents, &listed.row, &removed)).transpose();
                let digest = digest.map_err(|problem| problem.of(&listed.manifest.place))?;
                Ok::<_, Error>((entries.collect::<Vec<_>>(), digest.unwrap_or_default()))
            })
            .await
        };
        let largest = merge.manifests.iter().map(ListedManifest::size).max().unwrap_or(0);
        let at_once = (BYTES_AT_ONCE / largest.max(1)).clamp(1, READS_AT_ONCE as u64) as usize;
        let reads: Vec<_> = merge.manifests.iter().enumerate().map(read).collect();
        let (mut reads, mut expected, mut taken_out) =
            (futures::stream::iter(reads).buffered(at_once), Digest::default(), 0);
        while let Some((entries, digest)) = reads.try_next().await? {
            scribe.advance().await?;
            expected.add(digest);
            taken_out += entries.iter().filter(|entry| entry.status == DELETED).count();
            entries.into_iter().for_each(|entry| pass.offer(entry, merge.memory_bytes));
        }
        if taken_out != merge.removed.len() {
            return Err(scribe.mismatch("the manifests do not hold the files that are to be taken out".to_owned()));
        }
        for (position, file) in merge.added.iter().enumerate() {
            expected.add(Digest::of_added(&spelled(file), file.file_size, file.entry.rows));
            pass.offer(encoder.encode(file, ADDED, (usize::MAX, position)), merge.memory_bytes);
        }
        Ok(expected)
    }

    async fn write_manifest<S: Scribe>(
        &self,
        writer: Option<ManifestWriter<'_>>,
        merged: &mut Merged,
        scribe: &S,
    ) -> Result<(), S::Error> {
        let Some(writer) = writer else { return Ok(()) };
        let path = format!("{}/{}-m0.avro", self.metadata_folder_spelling(), uuid::Uuid::new_v4());
        let place = self.locate(&path)?;
        let (contents, row) = writer.finish().map_err(|cause| write_failed(&place, cause))?;
        scribe.announce(&place).await?;
        self.storage.write_unique(&place, contents).await?;
        merged.written.push((place, row.length as u64, row.counts[..2].iter().flatten().sum()));
        merged.rows.push(Row { path, snapshot_id: Some(merged.merge.snapshot_id), ..row });
        Ok(())
    }

    async fn read_back<S: Scribe>(&self, merged: &Merged, scribe: &S) -> Result<Digest, S::Error> {
        let (mut found, version) = (Digest::default(), merged.version);
        for (place, ..) in &merged.written {
            let contents = self.storage.read(place).await?;
            let digest = blocking(move || Digest::of_new(&contents, version)).await;
            found.add(digest.map_err(|problem| scribe.mismatch(format!("the new file {}", problem.of(place))))?);
        }
        Ok(found)
    }
}
