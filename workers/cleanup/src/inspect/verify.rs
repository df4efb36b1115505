//! `table verify`: does every file that a retained snapshot needs exist, at its recorded size?

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::StreamExt;
use icesweep_lake::manifest::{ManifestList, ManifestRef};
use icesweep_lake::metadata::Snapshot;
use icesweep_lake::{self as lake, Place, Table};
use icesweep_settings::names;

use crate::journal::Health;
use crate::reachability::path_set::PathSet;
use crate::reachability::walker::READS_AT_ONCE;
use crate::safety::damage;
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
    for tries in 1..=TRIES {
        let table = job.load().await?;
        let mut check = Check { job, table: &table, seen: PathSet::default(), found: Verification::default() };
        check.all().await?;
        verification = check.found;
        if verification.damaged.is_empty() || tries == TRIES || job.catalog.is_head(&table).await? {
            job.journal.report_health(&table, health(job, &table, &verification).await?).await?;
            break;
        }
    }
    Ok(verification)
}

/// Only the heads of branches count, and only what stops a reader.
async fn health(job: &Job, table: &Table, found: &Verification) -> Result<Health> {
    let heads = damage::branch_heads(table);
    let statistics: Vec<Place> =
        table.metadata.statistics_files().filter_map(|file| table.locate(&file.statistics_path).ok()).collect();
    let at_heads = found.damaged.iter().filter(|(place, file)| {
        !statistics.contains(place) && heads.iter().any(|head| file.snapshot_ids.contains(&head.snapshot_id))
    });
    for (place, file) in at_heads {
        job.report.advance(0);
        if !is_whole_parquet(job, place).await? {
            return Ok(Health::Damaged(format!("{place} is {}", file.problem)));
        }
    }
    Ok(Health::Whole)
}

/// Some writers record wrong sizes. A Parquet file that still ends in its footer was not cut short.
async fn is_whole_parquet(job: &Job, file: &Place) -> Result<bool> {
    const MAGIC: &[u8] = b"PAR1";
    match job.storage.read(file).await {
        Ok(contents) => Ok(contents.strip_prefix(MAGIC).is_some_and(|rest| rest.ends_with(MAGIC))),
        Err(error) if error.is_retryable() => Err(error.into()),
        Err(_) => Ok(false),
    }
}

struct Check<'a> {
    job: &'a Job,
    table: &'a Table,
    seen: PathSet,
    found: Verification,
}

impl<'a> Check<'a> {
    async fn all(&mut self) -> Result<()> {
        let table = self.table;
        self.found.snapshot_count = table.metadata.snapshots.len();
        let lists = self.lists().await?;
        let mut manifests: HashMap<&Place, (&ManifestRef, Vec<i64>)> = HashMap::new();
        for (snapshot, list) in &lists {
            for manifest in &list.manifests {
                manifests.entry(&manifest.place).or_insert((manifest, Vec::new())).1.push(snapshot.snapshot_id);
            }
        }
        let mut counts = HashMap::new();
        self.job.report.begin("checking files", manifests.len());
        let reads =
            manifests.into_values().map(|(manifest, ids)| async { (ids, table.read_manifest(manifest.clone()).await) });
        let mut reads = futures::stream::iter(reads).buffered(READS_AT_ONCE);
        while let Some((snapshot_ids, read)) = reads.next().await {
            self.job.report.advance(1);
            if let Some(manifest) = self.readable(read, &snapshot_ids)? {
                self.count(&manifest.place);
                counts.insert(manifest.place, manifest.live_files.len());
                self.sizes(
                    manifest.live_files.into_iter().map(|file| (file.place, file.size)).collect(),
                    &snapshot_ids,
                )
                .await?;
            }
        }
        if self.job.settings(table).flag(&names::CHECK_TOTALS)? {
            for (snapshot, list) in &lists {
                let totals = list.check_totals(table, snapshot, |manifest| counts.get(manifest).copied());
                self.readable(totals, &[snapshot.snapshot_id])?;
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

    /// The lists that can be read.
    async fn lists(&mut self) -> Result<Vec<(&'a Snapshot, ManifestList)>> {
        let mut lists = Vec::new();
        self.job.report.begin("reading manifest lists", self.table.metadata.snapshots.len());
        for snapshot in &self.table.metadata.snapshots {
            self.job.report.advance(1);
            if let Some(list) = self.readable(self.table.read_manifest_list(snapshot).await, &[snapshot.snapshot_id])? {
                list.file.iter().for_each(|(place, _)| self.count(place));
                lists.push((snapshot, list));
            }
        }
        Ok(lists)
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
