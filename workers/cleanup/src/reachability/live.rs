//! The live set: every file that must stay. It only grows, so it errs towards keeping.

use std::collections::{BTreeMap, BTreeSet};

use icesweep_lake::metadata::Snapshot;
use icesweep_lake::{Place, Table};
use icesweep_settings::names;
use xxhash_rust::xxh3::xxh3_64;

use crate::journal::keep_reason::KeepReason;
use crate::journal::{Entry, Kind};
use crate::reachability::path_set::PathSet;
use crate::reachability::scope::Scope;
use crate::reachability::walker::{Strictness, Walker};
use crate::{Job, Report, Result};

const ADDED_AT_ONCE: usize = 64;

pub(crate) struct LiveSet {
    pub scope: Scope,
    pub strictness: Strictness,
    pub walker: Walker,
    /// How many of the needed files a listing of the scope must show.
    pub listable: u64,
    /// Those of them with the lowest hashes, which makes a fair sample.
    pub sample: BTreeMap<u64, Place>,
    location: Place,
    /// Files without which a snapshot cannot be read.
    needed: PathSet,
    /// Files that the table names but can do without: logged metadata, statistics, the hint.
    named: PathSet,
    /// The bare names of live files outside the table's location.
    outside_names: PathSet,
    /// Of those, the ones that are in none of its own folders either.
    foreign_names: PathSet,
    of_divergent: PathSet,
}

impl LiveSet {
    pub(crate) fn empty(job: &Job, table: &Table) -> Result<Self> {
        let settings = &job.settings(table);
        Ok(LiveSet {
            scope: Scope::of(table, settings)?,
            strictness: if settings.flag(&names::CHECK_TOTALS)? { Strictness::Full } else { Strictness::IgnoreTotals },
            walker: Walker::of(job),
            listable: 0,
            sample: BTreeMap::new(),
            location: table.location.clone(),
            needed: PathSet::default(),
            named: PathSet::default(),
            outside_names: PathSet::default(),
            foreign_names: PathSet::default(),
            of_divergent: PathSet::default(),
        })
    }

    pub(crate) async fn add_table(&mut self, table: &Table, report: &Report) -> Result<()> {
        for file in table.metadata.statistics_files() {
            self.add(&table.locate(&file.statistics_path)?, false);
        }
        self.add_snapshots(table, table.metadata.snapshots.iter().collect(), report).await
    }

    /// Adds the table's metadata files, and what `snapshots` reach. After an error the set is incomplete.
    pub(crate) async fn add_snapshots(
        &mut self,
        table: &Table,
        snapshots: Vec<&Snapshot>,
        report: &Report,
    ) -> Result<()> {
        metadata_files(table).await?.iter().for_each(|file| self.add(file, false));
        let mut walker = std::mem::take(&mut self.walker);
        let (strictness, mut waiting) = (self.strictness, Vec::new());
        let add = |file: Entry| {
            waiting.push(file);
            if waiting.len() == ADDED_AT_ONCE {
                self.add_all(&mut waiting);
            }
        };
        let walked = walker.walk(table, snapshots, strictness, report, add).await;
        self.add_all(&mut waiting);
        walked?;
        self.walker = walker;
        Ok(())
    }

    /// Holds what other catalogs' versions of the table reach.
    pub(crate) async fn add_divergent(&mut self, versions: Vec<&Table>, report: &Report) -> Result<()> {
        if versions.is_empty() {
            return Ok(());
        }
        let mut walker = self.walker.clone();
        for table in versions {
            for file in metadata_files(table).await? {
                self.of_divergent.insert(file.as_str());
            }
            let hold = |file: Entry| _ = self.of_divergent.insert(file.place.as_str());
            walker
                .walk(table, table.metadata.snapshots.iter().collect(), Strictness::AllowMissing, report, hold)
                .await?;
        }
        Ok(())
    }

    pub(crate) fn needs(&self, file: &Place) -> bool {
        self.needed.contains(file.as_str())
    }

    pub(crate) fn hold_on(&self, file: &Place) -> Option<KeepReason> {
        let namesakes = if file.below(&self.location).is_some() { &self.outside_names } else { &self.foreign_names };
        if self.needs(file) || self.named.contains(file.as_str()) {
            Some(KeepReason::Live)
        } else if namesakes.contains(file.name()) {
            Some(KeepReason::OtherSpelling)
        } else {
            self.of_divergent.contains(file.as_str()).then_some(KeepReason::OtherCatalog)
        }
    }

    fn consider_for_sample(&mut self, file: &Place) {
        const SAMPLE: usize = 32;
        let hash = xxh3_64(file.as_str().as_bytes());
        if self.sample.len() < SAMPLE
            || self.sample.last_entry().filter(|last| hash < *last.key()).map(|last| last.remove()).is_some()
        {
            self.sample.insert(hash, file.clone());
        }
    }

    fn add_all(&mut self, files: &mut Vec<Entry>) {
        self.needed.prefetch(files.iter().map(|file| file.place.as_str()));
        files.drain(..).for_each(|file| self.add(&file.place, file.kind != Kind::Statistics));
    }

    fn add(&mut self, file: &Place, is_needed: bool) {
        if file.below(&self.location).is_none() {
            self.outside_names.insert(file.name());
            if !self.scope.owns(file) {
                self.foreign_names.insert(file.name());
            }
        }
        if !is_needed {
            self.named.insert(file.as_str());
        } else if self.needed.insert(file.as_str()) {
            if self.scope.shows(file) {
                self.listable += 1;
                self.consider_for_sample(file);
            } else if let Some(target) = file.link_target() {
                // No listing will come upon this link.
                self.named.insert(target.as_str());
            }
        }
    }
}

/// The head, the logged versions, and what the hint needs.
pub(crate) async fn metadata_files(table: &Table) -> Result<BTreeSet<Place>> {
    Ok(table.logged_metadata_files().chain([table.metadata_file.clone()]).chain(table.hint_files().await?).collect())
}
