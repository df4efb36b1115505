//! `table verify`: does every file that a retained snapshot needs exist, at its recorded size?

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::StreamExt;
use icesweep_lake::manifest::ManifestRef;
use icesweep_lake::{self as lake, Place, Table};
use icesweep_settings::names;

use crate::live::PathSet;
use crate::reach::READS_AT_ONCE;
use crate::{Job, Result};

/// How often to start again when damage turns up in a version that is no longer the head.
const TRIES: usize = 3;

#[derive(Debug, Default)]
pub struct Verification {
    pub snapshot_count: usize,
    pub file_count: usize,
    pub damaged: BTreeMap<Place, DamagedFile>,
}

#[derive(Debug, Default)]
pub struct DamagedFile {
    pub problem: String,
    pub snapshot_ids: BTreeSet<i64>,
}

pub async fn verify(job: &Job) -> Result<Verification> {
    let mut verification = Verification::default();
    for _ in 0..TRIES {
        let table = job.load().await?;
        let mut check = Check { job, table: &table, seen: PathSet::default(), found: Verification::default() };
        check.all().await?;
        verification = check.found;
        if verification.damaged.is_empty() || job.catalog.is_head(&table).await? {
            break;
        }
    }
    Ok(verification)
}

struct Check<'a> {
    job: &'a Job,
    table: &'a Table,
    seen: PathSet,
    found: Verification,
}

impl Check<'_> {
    async fn all(&mut self) -> Result<()> {
        let table = self.table;
        self.found.snapshot_count = table.metadata.snapshots.len();
        let manifests = self.lists().await?;
        self.job.report.begin("checking files", manifests.len());
        let reads = manifests.into_values().map(|(manifest, ids)| async { (ids, table.read_manifest(manifest).await) });
        let mut reads = futures::stream::iter(reads).buffered(READS_AT_ONCE);
        while let Some((snapshot_ids, read)) = reads.next().await {
            self.job.report.advance(1);
            if let Some(manifest) = self.readable(read, &snapshot_ids)? {
                self.count(&manifest.place);
                self.sizes(
                    manifest.live_files.into_iter().map(|file| (file.place, file.size)).collect(),
                    &snapshot_ids,
                )
                .await?;
            }
        }
        for file in table.metadata.statistics_files() {
            if table.metadata.snapshots.iter().any(|snapshot| snapshot.snapshot_id == file.snapshot_id) {
                self.sizes(vec![(table.locate(&file.statistics_path)?, file.file_size_in_bytes)], &[file.snapshot_id])
                    .await?;
            }
        }
        Ok(())
    }

    /// Each manifest, with the snapshots that list it.
    async fn lists(&mut self) -> Result<HashMap<Place, (ManifestRef, Vec<i64>)>> {
        let check_totals = self.job.settings(self.table).flag(&names::CHECK_TOTALS)?;
        let mut manifests = HashMap::new();
        self.job.report.begin("reading manifest lists", self.table.metadata.snapshots.len());
        for snapshot in &self.table.metadata.snapshots {
            self.job.report.advance(1);
            let ids = [snapshot.snapshot_id];
            let Some(list) = self.readable(self.table.read_manifest_list(snapshot).await, &ids)? else { continue };
            list.file.iter().for_each(|(place, _)| self.count(place));
            if check_totals {
                self.readable(list.check_totals(snapshot), &ids)?;
            }
            for manifest in list.manifests {
                manifests.entry(manifest.place.clone()).or_insert((manifest, Vec::new())).1.push(snapshot.snapshot_id);
            }
        }
        Ok(manifests)
    }

    async fn sizes(&mut self, files: Vec<(Place, u64)>, snapshot_ids: &[i64]) -> Result<()> {
        let stats = self.job.storage.stat(files.iter().map(|(place, _)| place.clone()).collect()).await?;
        for ((place, recorded), stat) in files.into_iter().zip(stats) {
            self.count(&place);
            match stat.map(|stat| stat.size) {
                None => self.damage(place, "missing".to_owned(), snapshot_ids),
                Some(size) if size != recorded => {
                    self.damage(place, format!("{size} bytes long, but recorded as {recorded}"), snapshot_ids);
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// Notes a list or manifest that is missing or corrupt. Any other error says nothing about the table.
    fn readable<T>(&mut self, read: lake::Result<T>, snapshot_ids: &[i64]) -> Result<Option<T>> {
        let (place, problem) = match read {
            Ok(value) => return Ok(Some(value)),
            Err(lake::Error::Corrupt { place, problem }) => (place, format!("corrupt: {problem}")),
            Err(error) => match error.missing_file() {
                Some(place) => (place.clone(), "missing".to_owned()),
                None => return Err(error.into()),
            },
        };
        self.count(&place);
        self.damage(place, problem, snapshot_ids);
        Ok(None)
    }

    fn count(&mut self, place: &Place) {
        self.found.file_count += usize::from(self.seen.insert(place.as_str()));
    }

    fn damage(&mut self, place: Place, problem: String, snapshot_ids: &[i64]) {
        let file = self.found.damaged.entry(place).or_default();
        file.problem = problem;
        file.snapshot_ids.extend(snapshot_ids);
    }
}
