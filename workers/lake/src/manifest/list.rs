//! A snapshot's manifest list, and what it records by which a manifest that is cut short can be told.

use super::avro::{self, Record, Wanted};
use super::fields::list;
use super::{decoding, leaf};
use crate::metadata::Snapshot;
use crate::{Error, Place, Result, Table};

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
    pub(super) sequence: i64,
    pub(super) length: Option<i64>,
    /// Added and existing entries.
    pub(super) live_count: Option<i64>,
    pub(super) deleted_count: Option<i64>,
    /// Its list counts fewer files than the snapshot's summary. The list is cut short, or its counts are wrong.
    is_undercounted: bool,
}

impl ManifestRef {
    /// A manifest that no list describes.
    pub fn unlisted(place: Place) -> Self {
        ManifestRef {
            place,
            spec_id: None,
            sequence: 0,
            length: None,
            live_count: None,
            deleted_count: None,
            is_undercounted: false,
        }
    }

    /// As its list records it, or 0.
    pub fn live_count(&self) -> usize {
        self.live_count.and_then(|count| count.try_into().ok()).unwrap_or(0)
    }

    /// A corrupt list may record any count.
    pub(super) fn room_for_files(&self) -> usize {
        self.live_count().min(100_000)
    }

    /// Some sound tables record wrong lengths and others wrong counts, so either one can show that it is whole.
    pub(super) fn check(&self, live: i64, deleted: i64, length: i64) -> Result<(), String> {
        match (self.live_count, self.length) {
            (_, Some(recorded)) if length == recorded => Ok(()),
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
    /// False if the totals can be checked only once the manifests have been read, as where a v1 list has no counts.
    pub fn has_counts(&self) -> bool {
        self.manifests.iter().all(|manifest| manifest.live_count.is_some() && !manifest.is_undercounted)
    }

    /// Fails if the snapshot holds fewer files than its summary records, as it does when its list is cut short.
    /// `counted` gives the live entries of a manifest that has been read.
    pub fn check_totals(
        &self,
        table: &Table,
        snapshot: &Snapshot,
        counted: impl Fn(&Place) -> Option<usize>,
    ) -> Result<()> {
        let recorded = total_files(snapshot).unwrap_or(0);
        let count = |manifest: &ManifestRef| counted(&manifest.place).map(|count| count as i64).or(manifest.live_count);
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

fn total_files(snapshot: &Snapshot) -> Option<i64> {
    let total = |name: &str| snapshot.summary.get(name).and_then(|text| text.parse::<i64>().ok());
    ["total-data-files", "total-delete-files"].into_iter().filter_map(total).reduce(i64::saturating_add)
}

impl Table {
    pub async fn read_manifest_list(&self, snapshot: &Snapshot) -> Result<ManifestList> {
        let Some(path) = &snapshot.manifest_list else {
            let inline = snapshot.manifests.iter().flatten().map(|path| self.locate(path).map(ManifestRef::unlisted));
            return Ok(ManifestList { file: None, manifests: inline.collect::<Result<_>>()? });
        };
        let place = self.locate(path)?;
        let contents = self.storage.read(&place).await?;
        let (locator, total) = (self.locator.clone(), total_files(snapshot));
        decoding(contents.len(), move || {
            let (mut manifests, mut locate) = (Vec::new(), locator.for_many());
            avro::read(&contents, |row: Row| {
                // ClickHouse records the table's total as each manifest's existing files, and gives those no rows. Such
                // counts would hide a cut in the list. If they are true, the summary shows it below.
                let is_false = row.existing_rows == Some(0) && total.is_some();
                let existing = row.existing.map(|count| if is_false { 0 } else { count });
                manifests.push(ManifestRef {
                    place: locate(&row.path.ok_or("an entry has no manifest path")?)?,
                    spec_id: row.spec_id,
                    sequence: row.sequence,
                    length: row.length,
                    live_count: row.added.zip(existing).map(|(added, existing)| added.saturating_add(existing)),
                    deleted_count: row.deleted,
                    is_undercounted: false,
                });
                Ok(())
            })
            .map_err(|problem| problem.of(&place))?;
            if total > Some(manifests.iter().filter_map(|manifest| manifest.live_count).fold(0, i64::saturating_add)) {
                manifests.iter_mut().for_each(|manifest| manifest.is_undercounted = true);
            }
            Ok(ManifestList { file: Some((place, contents.len() as u64)), manifests })
        })
        .await
    }
}

#[derive(Default)]
struct Row {
    path: Option<String>,
    spec_id: Option<i64>,
    sequence: i64,
    length: Option<i64>,
    added: Option<i64>,
    existing: Option<i64>,
    deleted: Option<i64>,
    existing_rows: Option<i64>,
}

impl Record for Row {
    const WANTED: &'static [Wanted] = &[
        leaf(list::PATH),
        leaf(list::LENGTH),
        leaf(list::SPEC_ID),
        leaf(list::SEQUENCE),
        leaf(list::ADDED_FILES),
        leaf(list::EXISTING_FILES),
        leaf(list::DELETED_FILES),
        leaf(list::EXISTING_ROWS),
    ];

    fn number(&mut self, field_id: i64, value: i64) {
        // A negative count says that the writer does not know.
        let count = Some(value).filter(|count| *count >= 0);
        match field_id {
            list::LENGTH => self.length = count,
            list::SPEC_ID => self.spec_id = Some(value),
            list::SEQUENCE => self.sequence = value,
            list::ADDED_FILES => self.added = count,
            list::EXISTING_FILES => self.existing = count,
            list::DELETED_FILES => self.deleted = count,
            list::EXISTING_ROWS => self.existing_rows = count,
            _ => {}
        }
    }

    fn text(&mut self, field_id: i64, value: &str) {
        if field_id == list::PATH {
            self.path = Some(value.to_owned());
        }
    }
}
