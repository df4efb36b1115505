//! Finds the files in a table's folders that nothing names. Reads only.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use icesweep_lake::manifest::ManifestRef;
use icesweep_lake::metadata::is_metadata_name;
use icesweep_lake::storage::inventory::{self, Inventory};
use icesweep_lake::storage::{Disposal, FileStat, Found, Skip};
use icesweep_lake::{self as lake, Place};
use icesweep_settings::{duration, names};

use crate::journal::files::Tally;
use crate::journal::keep_reason::KeepReason;
use crate::journal::plan::Plan;
use crate::journal::{Entry, Kind};
use crate::reachability::flink::FlinkHolds;
use crate::reachability::live::LiveSet;
use crate::reachability::path_set::PathSet;
use crate::reachability::scope;
use crate::reachability::walker::{READS_AT_ONCE, Walker};
use crate::safety::{Guarded, Refusal, damage, owners};
use crate::{Error, Job, Result};

/// Some tools date the files that they unpack to the epoch, give or take a time zone.
const EARLIEST_REAL_TIME_MS: i64 = 86_400_000;

pub(crate) struct Orphans {
    pub plan: Plan,
    pub scanned: Tally,
    /// When a file that is young now, or is yet to be written, can first be an orphan.
    pub next_due_ms: i64,
    /// The folders inside the table's location that only `safety.sweep-whole-location` would have it look in.
    pub left_out: BTreeSet<Place>,
}

struct Search<'a> {
    job: &'a Job,
    guarded: &'a Guarded,
    live: &'a LiveSet,
    flink: FlinkHolds<'a>,
    metadata_folders: Vec<Place>,
    cutoff_ms: i64,
    found: Orphans,
    needed_seen: u64,
    link_targets: Vec<Place>,
    flink_manifests: Vec<Place>,
    staging_folders: BTreeSet<Place>,
    refusal: Refusal,
}

pub(crate) async fn find(job: &Job, guarded: &Guarded, live: &LiveSet) -> Result<Orphans> {
    let table = &guarded.table;
    let cutoff_ms = guarded.orphan_cutoff_ms(job)?;
    let next_due_ms = job.now_ms.saturating_add(job.now_ms.saturating_sub(cutoff_ms));
    let left_out = live.scope.left_out_within(&table.location, &guarded.children);
    let mut search = Search {
        job,
        guarded,
        live,
        flink: FlinkHolds::of(&table.metadata, &guarded.settings, job.now_ms)?,
        metadata_folders: table.metadata_folders(),
        cutoff_ms,
        found: Orphans { plan: Plan::default(), scanned: Tally::default(), next_due_ms, left_out },
        needed_seen: 0,
        link_targets: Vec::new(),
        flink_manifests: Vec::new(),
        staging_folders: BTreeSet::new(),
        refusal: Refusal::default(),
    };
    job.report.begin("listing files", 0);
    let searched = match Some(guarded.settings.text(&names::INVENTORY)?).filter(|location| !location.is_empty()) {
        Some(location) => search.read_inventory(&scope::absolute(&names::INVENTORY, &location)?).await,
        None => search.list().await,
    };
    let left_out = live.scope.left_out.iter().chain(&search.found.left_out).chain(&search.staging_folders);
    job.report.note_list("folders-left-out", left_out.collect::<BTreeSet<_>>());
    if !search.found.left_out.is_empty() {
        job.report.note("next-step", whole_location_advice(&table.location));
    }
    searched?;
    std::mem::take(&mut search.refusal).into_result(&guarded.settings)?;
    search.spare_what_others_name().await?;
    search.spare_what_is_tagged().await?;
    Ok(search.found)
}

pub(crate) fn whole_location_advice(location: &Place) -> String {
    format!("if all files in {location} are this table's, {}=true sweeps them too", names::WHOLE_LOCATION.name)
}

impl Search<'_> {
    async fn list(&mut self) -> Result<()> {
        let is_hidden = self.live.scope.is_hidden.clone();
        let skip: Skip = Arc::new(move |name| is_hidden(name) && !owners::is_log_folder(name));
        for root in &self.live.scope.roots {
            let mut chunks = self.job.storage.walk(root, skip.clone());
            while let Some(chunk) = chunks.try_next().await? {
                self.job.report.advance(chunk.len());
                for found in chunk {
                    self.look_at(found).await?;
                }
            }
        }
        if self.needed_seen < self.live.listable { Err(self.explain_shortfall().await?) } else { Ok(()) }
    }

    /// Only what the store itself says of a file can make it an orphan, so each suspect is looked up.
    async fn read_inventory(&mut self, location: &Place) -> Result<()> {
        let (job, live) = (self.job, self.live);
        let inventory = Inventory::open(job.storage.clone(), location).await?;
        job.report.note("inventory", &inventory.manifest);
        if let Some(root) = live.scope.roots.iter().find(|root| !inventory.covers(root)) {
            return Err(Error::Refused(format!("the inventory {} is not of the bucket of {root}", inventory.manifest)));
        }
        let (mut suspected, mut stale) = (PathSet::default(), 0);
        let mut searched: HashSet<Place> = self.metadata_folders.iter().cloned().collect();
        let mut chunks = inventory.entries(&live.scope.roots);
        while let Some(chunk) = chunks.try_next().await? {
            job.report.advance(chunk.len());
            let mut suspects = Vec::new();
            for inventory::Entry { mut readings, stat } in chunk {
                for hidden in readings.extract_if(.., |place| !live.scope.shows(place)).collect::<Vec<_>>() {
                    self.look_at_hidden(&hidden).await?;
                }
                match (readings.iter().find(|place| live.hold_on(place).is_some()), readings.first()) {
                    (Some(held), _) => self.look_at_file(held.clone(), stat).await?,
                    (None, Some(_)) => suspects.push(readings),
                    (None, None) => {}
                }
            }
            let mut stats = job.storage.stat(suspects.concat()).await?.into_iter();
            for readings in suspects {
                // Another table's metadata may have been replaced since the report, so its folder is looked into.
                for folder in readings.iter().filter(|place| is_metadata_name(place.name())).map(Place::parent) {
                    if searched.insert(folder.clone()) {
                        self.guarded.check_stray_folder(job, &folder, &mut self.refusal).await?;
                    }
                }
                let there: Vec<_> =
                    readings.into_iter().zip(&mut stats).filter_map(|(place, stat)| Some((place, stat?))).collect();
                stale += u64::from(there.is_empty());
                for (place, stat) in there.into_iter().filter(|(place, _)| suspected.insert(place.as_str())) {
                    self.look_at_file(place, stat).await?;
                }
            }
        }
        job.report.note("inventory-entries-stale", stale);
        // The newest live files are in no report yet, so a sample stands in for the check that all are listed.
        let sample: Vec<Place> = live.sample.values().filter(|_| self.needed_seen < live.listable).cloned().collect();
        self.first_missing(sample).await?.map_or(Ok(()), |place| Err(Error::LiveFileMissing(place)))
    }

    async fn first_missing(&self, files: Vec<Place>) -> Result<Option<Place>> {
        let stats = self.job.storage.stat(files.clone()).await?;
        Ok(files.into_iter().zip(stats).find(|(_, stat)| stat.is_none()).map(|(place, _)| place))
    }

    async fn look_at(&mut self, found: Found) -> Result<()> {
        match found {
            Found::File(place, _) if self.is_in_log_folder(&place) => self.look_at_hidden(&place).await?,
            Found::File(place, stat) => self.look_at_file(place, stat).await?,
            Found::Symlink { link, target } => {
                self.needed_seen += u64::from(self.live.needs(&link));
                self.link_targets.push(target);
                self.found.plan.keep(KeepReason::NotPlain, 0);
            }
            Found::Other => self.found.plan.keep(KeepReason::NotPlain, 0),
        }
        Ok(())
    }

    fn is_in_log_folder(&self, file: &Place) -> bool {
        owners::is_in_log_folder(file) && !self.live.scope.shows(file)
    }

    /// A hidden file is never swept, but it may show that its neighbours are another table's.
    async fn look_at_hidden(&mut self, file: &Place) -> Result<()> {
        if owners::is_in_log_folder(file) && self.live.scope.roots.iter().any(|root| file.below(root).is_some()) {
            self.guarded.is_anothers(file, false, &mut self.refusal).await?;
        }
        Ok(())
    }

    async fn look_at_file(&mut self, place: Place, stat: FileStat) -> Result<()> {
        self.found.scanned.add(stat.size);
        if let Some(hold) = self.live.hold_on(&place) {
            self.needed_seen += u64::from(self.live.needs(&place));
            self.found.plan.keep(hold, stat.size);
            return Ok(());
        }
        let is_metadata = self.metadata_folders.iter().any(|folder| place.below(folder).is_some());
        if self.guarded.is_anothers(&place, is_metadata, &mut self.refusal).await? {
            self.found.plan.keep(KeepReason::OtherOwner, stat.size);
            self.staging_folders.extend(owners::staging_folder(&self.guarded.table, &place).and_then(Place::parse));
        } else if is_metadata && self.flink.holds_file(place.name(), stat.modified_ms) {
            self.found.plan.keep(KeepReason::Flink, stat.size);
            self.flink_manifests.push(place);
        } else if let Some(hold) = self.hold_by_age(stat) {
            self.found.plan.keep(hold, stat.size);
            if let Some(time) = stat.modified_ms.filter(|_| hold == KeepReason::Young) {
                let due_ms = self.job.now_ms.saturating_add(time.saturating_sub(self.cutoff_ms));
                self.found.next_due_ms = self.found.next_due_ms.min(due_ms);
            }
        } else {
            let kind = if is_metadata { Kind::OrphanMetadata } else { Kind::OrphanData };
            self.found.plan.files.push(Entry { modified_ms: stat.modified_ms, ..Entry::new(place, stat.size, kind) });
        }
        Ok(())
    }

    fn hold_by_age(&self, stat: FileStat) -> Option<KeepReason> {
        // A file written while the job runs is young, not from the future.
        let latest_ms = self.job.now_ms.saturating_add(duration::millis(duration::HOUR));
        match stat.modified_ms.filter(|time| (EARLIEST_REAL_TIME_MS..=latest_ms).contains(time)) {
            None => Some(KeepReason::UnknownAge),
            Some(time) => (time >= self.cutoff_ms).then_some(KeepReason::Young),
        }
    }

    /// Spares what a symlink leads to, and what Flink has written for a checkpoint that it has yet to commit.
    async fn spare_what_others_name(&mut self) -> Result<()> {
        let mut uncommitted = PathSet::default();
        for manifest in self.flink_manifests.drain(..) {
            match self.guarded.table.read_manifest(ManifestRef::unlisted(manifest)).await {
                Ok(manifest) => manifest.live_files.iter().for_each(|file| _ = uncommitted.insert(file.place.as_str())),
                // Flink could not restore from it either.
                Err(error) if matches!(error, lake::Error::Corrupt { .. }) || error.missing_file().is_some() => {}
                Err(error) => return Err(error.into()),
            }
        }
        // A link to a folder above the swept ones leads to no file in particular.
        self.link_targets.retain(|target| self.live.scope.roots.iter().any(|root| target.is_at_or_below(root)));
        if self.link_targets.is_empty() && uncommitted.is_empty() {
            return Ok(());
        }
        self.found.plan.spare(|file| {
            let is_linked = self.link_targets.iter().any(|target| file.place.is_at_or_below(target));
            is_linked
                .then_some(KeepReason::NotPlain)
                .or(uncommitted.contains(file.place.as_str()).then_some(KeepReason::Flink))
        });
        Ok(())
    }

    /// A file that was tagged for a lifecycle rule is listed until that rule runs, and must not be counted again.
    async fn spare_what_is_tagged(&mut self) -> Result<()> {
        let (storage, report) = (&self.job.storage, &self.job.report);
        let mut is_tagging = false;
        for root in self.live.scope.roots.iter().filter(|_| self.found.plan.files.len() > 0) {
            is_tagging |= storage.disposal(root).await? == Disposal::Tag;
        }
        if !is_tagging {
            return Ok(());
        }
        report.begin("reading tags", self.found.plan.files.len());
        let reads = self.found.plan.files.iter().map(async |file| (storage.has_delete_tags(&file.place).await, file));
        let mut reads = futures::stream::iter(reads).buffer_unordered(4 * READS_AT_ONCE);
        let mut tagged = PathSet::default();
        while let Some((has_tags, file)) = reads.next().await {
            report.advance(1);
            if has_tags? {
                tagged.insert(file.place.as_str());
            }
        }
        drop(reads);
        self.found.plan.spare(|file| tagged.contains(file.place.as_str()).then_some(KeepReason::Tagged));
        Ok(())
    }

    /// The live set holds only hashes, so naming a missing file takes a second walk.
    async fn explain_shortfall(&self) -> Result<Error> {
        let table = &self.guarded.table;
        let mut expected = Vec::new();
        let mut walker = Walker::of(self.job);
        // The heads first, since a file that one of them lacks matters most.
        for snapshots in [damage::branch_heads(table), table.metadata.snapshots.iter().collect()] {
            let collect = |file: Entry| expected.extend(Some(file.place).filter(|place| self.live.needs(place)));
            walker.walk(table, snapshots, self.live.strictness, &self.job.report, collect).await?;
        }
        expected.retain(|place| self.live.scope.shows(place));
        Ok(match self.first_missing(expected).await? {
            Some(place) => Error::LiveFileMissing(place),
            None => Error::ListingIncomplete { listed: self.needed_seen, expected: self.live.listable },
        })
    }
}
