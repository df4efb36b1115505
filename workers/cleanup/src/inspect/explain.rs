//! `table explain`: where a table's bytes are, and what holds them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::TryStreamExt;
use icesweep_lake::metadata::Snapshot;
use icesweep_lake::storage::{Found, Skip};
use icesweep_lake::{self as lake, Place};
use icesweep_settings::cause_chain;

use crate::actions::clean_orphan_files::search;
use crate::actions::expire_snapshots::{self, Garbage};
use crate::execute::trash;
use crate::journal::Entry;
use crate::journal::files::Tally;
use crate::journal::keep_reason::KeepReason;
use crate::journal::report::abridged;
use crate::reachability::live::{self, LiveSet};
use crate::reachability::path_set::PathSet;
use crate::reachability::retention::{Reason, Retention};
use crate::reachability::walker::Walker;
use crate::safety::{GC_DISABLED, Guarded, damage, open_table};
use crate::{Error, Job, Result};

#[derive(Debug, Default)]
pub struct Explanation {
    /// Each file counts once, in the first share that holds it.
    pub shares: Vec<Share>,
    /// Why a cleanup would not run, or not in full.
    pub notes: Vec<String>,
}

#[derive(Debug)]
pub struct Share {
    pub holder: &'static str,
    pub name: String,
    pub files: u64,
    pub bytes: u64,
    pub reclaimable: bool,
}

pub async fn explain(job: &Job) -> Result<Explanation> {
    let mut explanation = Explanation::default();
    let table = job.load().await?;
    let around = open_table(job, &table).await?;
    let mut guarded = Guarded::unchecked(job, table, &around).await?;
    match &guarded.owner {
        Some(owner) => explanation.notes.push(owner.to_string()),
        None => guarded.check_without_discovery(job, around).await.or_else(|error| explanation.note_refusal(error))?,
    }
    if !guarded.settings.gc_enabled()? {
        explanation.notes.push(GC_DISABLED.to_owned());
    }
    match explanation.add_shares(job, &guarded).await {
        Ok(()) => Ok(explanation),
        Err(error) => Err(damage::assess(job, &guarded.table, error).await),
    }
}

impl Explanation {
    async fn add_shares(&mut self, job: &Job, guarded: &Guarded) -> Result<()> {
        let may_clean = self.notes.is_empty();
        let retention = Retention::decide(&guarded.table.metadata, &guarded.settings, job.now_ms, None)?;
        self.add_retained(job, guarded, &retention).await?;
        self.add_metadata(job, guarded).await?;

        let Garbage { plan, mut live, .. } = expire_snapshots::find_garbage(job, guarded, &retention).await?;
        let obstacle = guarded.reason_not_to_commit().or(guarded.damage_hold()?);
        self.add("expirable", "", plan.tally(), may_clean && obstacle.is_none());
        self.notes.extend(obstacle);
        self.add_kept(&plan.kept);

        let searched = match live.add_table(&guarded.table, &job.report).await {
            Ok(()) => search::find(job, guarded, &live).await,
            Err(error) => Err(error),
        };
        match searched {
            Ok(orphans) => {
                self.add("orphans", "", orphans.plan.tally(), may_clean);
                self.add_kept(&orphans.plan.kept);
                self.add_left_out(job, guarded, &live, &orphans.left_out).await?;
            }
            Err(error) => self.note_refusal(damage::assess(job, &guarded.table, error).await)?,
        }
        let trash = tally_below(job, &trash::root(&guarded.table.location), Arc::new(|_| false), |_| true).await?;
        self.add("trash", "", trash, false);
        Ok(())
    }

    /// Counts what nothing names in the parts of the location that a sweep does not look in.
    async fn add_left_out(
        &mut self,
        job: &Job,
        guarded: &Guarded,
        live: &LiveSet,
        within: &BTreeSet<Place>,
    ) -> Result<()> {
        let (location, scope) = (&guarded.table.location, &live.scope);
        let folders = abridged(scope.left_out.iter().chain(within).collect::<BTreeSet<_>>());
        self.notes.extend(folders.map(|folders| format!("a sweep leaves out {folders}")));
        if !within.is_empty() {
            self.notes.push(search::whole_location_advice(location));
            let is_unnamed = |file: &Place| !scope.shows(file) && live.hold_on(file).is_none();
            self.add("left-out", "", tally_below(job, location, scope.is_hidden.clone(), is_unnamed).await?, false);
        }
        Ok(())
    }

    fn add(&mut self, holder: &'static str, name: &str, tally: Tally, reclaimable: bool) {
        if let Some(share) = self.shares.iter_mut().find(|share| share.holder == holder && share.name == name) {
            share.files += tally.files;
            share.bytes = share.bytes.saturating_add(tally.bytes);
        } else if tally.files > 0 {
            self.shares.push(Share {
                holder,
                name: name.to_owned(),
                files: tally.files,
                bytes: tally.bytes,
                reclaimable,
            });
        }
    }

    fn note_refusal(&mut self, error: Error) -> Result<()> {
        match error {
            Error::Refused(_)
            | Error::LiveFileMissing(_)
            | Error::NeighbourUnreadable { .. }
            | Error::Lake(lake::Error::Unsupported(_) | lake::Error::Opaque { .. }) => {
                self.notes.push(cause_chain(&error))
            }
            other => return Err(other),
        }
        Ok(())
    }

    async fn add_retained(&mut self, job: &Job, guarded: &Guarded, retention: &Retention) -> Result<()> {
        let mut groups: BTreeMap<&Reason, Vec<&Snapshot>> = BTreeMap::new();
        for snapshot in &guarded.table.metadata.snapshots {
            if let Some(reason) = retention.retained.get(&snapshot.snapshot_id) {
                groups.entry(reason).or_default().push(snapshot);
            }
        }
        let strictness = LiveSet::empty(job, &guarded.table)?.strictness;
        let (mut walker, mut counted) = (Walker::of(job), PathSet::default());
        for (reason, snapshots) in groups {
            let mut tally = Tally::default();
            let count = |file: Entry| {
                if counted.insert(file.place.as_str()) {
                    tally.add(file.size);
                }
            };
            walker.walk(&guarded.table, snapshots, strictness, &job.report, count).await?;
            let (holder, name) = match reason {
                Reason::Current => ("current", ""),
                Reason::History | Reason::Unplanned => ("history", ""),
                Reason::Branch(name) => ("branch", name.as_str()),
                Reason::Tag(name) => ("tag", name.as_str()),
                Reason::FlinkJob(job) => ("flink-hold", job.as_str()),
                Reason::KafkaConnect(group) => ("commit-hold", group.as_str()),
                Reason::LastCommit | Reason::Rewrite => ("commit-hold", ""),
            };
            self.add(holder, name, tally, false);
        }
        Ok(())
    }

    async fn add_metadata(&mut self, job: &Job, guarded: &Guarded) -> Result<()> {
        let mut tally = Tally::default();
        let stats = job.storage.stat(live::metadata_files(&guarded.table).await?.into_iter().collect()).await?;
        stats.into_iter().flatten().for_each(|stat| tally.add(stat.size));
        self.add("metadata", "", tally, false);
        Ok(())
    }

    fn add_kept(&mut self, kept: &BTreeMap<KeepReason, Tally>) {
        for (hold, tally) in kept {
            let (holder, name) = match hold {
                KeepReason::Live => continue,
                KeepReason::Young => ("young-orphans", ""),
                KeepReason::Flink => ("flink-hold", ""),
                KeepReason::OtherCatalog => ("other-catalog", ""),
                KeepReason::Outside => ("outside", ""),
                other => ("kept", other.name()),
            };
            self.add(holder, name, *tally, false);
        }
    }
}

async fn tally_below(job: &Job, folder: &Place, skip: Skip, counts: impl Fn(&Place) -> bool) -> Result<Tally> {
    let mut tally = Tally::default();
    let mut chunks = job.storage.walk(folder, skip);
    while let Some(chunk) = chunks.try_next().await? {
        job.report.advance(chunk.len());
        for found in chunk {
            if let Found::File(file, stat) = found
                && counts(&file)
            {
                tally.add(stat.size);
            }
        }
    }
    Ok(tally)
}
