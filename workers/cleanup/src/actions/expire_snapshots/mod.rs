//! `expire-snapshots`: removes old snapshots, and deletes the files that only they reach.
//!
//! The files go on record first, then comes the commit, and then those that the new head lacks are deleted.

mod unused;

use icesweep_lake::Table;
use icesweep_lake::metadata::{Change, Removal, Snapshot, Unused};

use super::maintenance::{Context, Maintenance};
use crate::execute::{Committer, Deleter, Proposal, old_versions, trash};
use crate::journal::keep_reason::KeepReason;
use crate::journal::plan::Plan;
use crate::journal::{Entry, Trash};
use crate::reachability::live::LiveSet;
use crate::reachability::path_set::PathSet;
use crate::reachability::retention::{self, Retention};
use crate::reachability::walker::Strictness;
use crate::safety::Guarded;
use crate::{Error, Job, Mode, Phase, Result};

pub(super) struct ExpireSnapshots {
    change: Change,
    plan: Plan,
    /// Of the retained snapshots.
    live: LiveSet,
    trash: Option<Trash>,
}

impl Maintenance for ExpireSnapshots {
    async fn plan(job: &Job, Context { guarded, saved }: &Context) -> Result<Option<Self>> {
        let table = &guarded.table;
        let trash = trash::for_job(job, guarded).await?;
        let limit = saved.as_ref().map(|saved| &saved.removal);
        let mut retention = Retention::decide(&table.metadata, &guarded.settings, job.now_ms, limit)?;
        retention.hold_for_rewrites(&table.metadata, &guarded.held_snapshot_ids);
        let mut change = change_for(job, table, &retention, saved.as_ref().map(|saved| &saved.unused)).await?;
        let is_idle = change.is_empty();
        if let Some(reason) = guarded.reason_not_to_commit().filter(|_| !is_idle) {
            job.report.skip(reason);
            retention = Retention::decide(&table.metadata, &guarded.settings, job.now_ms, Some(&Removal::default()))?;
            change = Change::default();
        }
        if let Some(reason) = guarded.damage_hold()?.filter(|_| !change.is_empty()) {
            return Err(Error::Refused(reason));
        }
        describe(job, &retention, &change.unused);
        if change.is_empty() && job.mode != Mode::DryRun && !Deleter::has_work(job, table).await? {
            Plan::default().describe(&job.report);
            if is_idle && guarded.held_snapshot_ids.is_empty() {
                job.idle_until(table, retention::next_change_ms(&table.metadata, &guarded.settings, job.now_ms)?);
            }
            return Ok(None);
        }

        let Garbage { mut plan, live, has_gaps } = find_garbage(job, guarded, &retention).await?;
        if has_gaps && let Some(reason) = guarded.damage_hold_afresh(job).await? {
            return Err(Error::Refused(reason));
        }
        if let Some(saved) = saved {
            saved.limit(job, &mut plan);
        }
        plan.describe(&job.report);
        Ok(Some(ExpireSnapshots { change, plan, live, trash }))
    }

    fn into_plan(self) -> Plan {
        Plan { unused: self.change.unused, ..self.plan }
    }

    async fn apply(self, job: &Job, Context { guarded, saved }: &Context) -> Result<()> {
        let (ExpireSnapshots { change, mut plan, live, trash }, table) = (self, &guarded.table);
        let committer = if change.is_empty() { None } else { Some(Committer::open(job, table.clone()).await?) };
        let mut deleter = Deleter::open(job, guarded, live, saved.as_deref()).await?;
        deleter.leave_out_what_is_on_record(&mut plan);
        for batch in plan.into_batches(table, trash) {
            deleter.record(batch).await?;
        }
        if !change.removal.is_empty() {
            trash::keep_metadata(job, table, deleter.open_batches()).await?;
        }

        let mut expiry = Expiry(change);
        let base = match committer {
            Some(committer) => committer.commit(&mut expiry).await?,
            None => None,
        };
        let unused = &expiry.0.unused;
        if !unused.is_empty() {
            job.report.note("schemas-removed", unused.schema_ids.len());
            job.report.note("partition-specs-removed", unused.spec_ids.len());
        }

        job.report.begin_in(Phase::Delete, "deleting files", deleter.backlog());
        let outcome = deleter.finish_batches().await;
        deleter.close(outcome).await?;
        match base {
            Some(base) => old_versions::delete(job, guarded, &base).await,
            None => Ok(()),
        }
    }
}

struct Expiry(Change);

impl Proposal for Expiry {
    async fn draft(&mut self, _: &Job, _: &Table) -> Result<Change> {
        Ok(Change { removal: self.0.removal.clone(), unused: self.0.unused.clone(), ..Change::default() })
    }

    /// The removal can only shrink, so the journal still covers it and no manifest is read again.
    async fn rebase(&mut self, job: &Job, head: &Table) -> Result<bool> {
        let retention = Retention::decide(&head.metadata, &job.settings(head), job.now_ms, Some(&self.0.removal))?;
        self.0 = change_for(job, head, &retention, Some(&self.0.unused)).await?;
        Ok(!self.0.is_empty())
    }
}

async fn change_for(job: &Job, table: &Table, retention: &Retention, limit: Option<&Unused>) -> Result<Change> {
    let unused = unused::find(job, table, &retention.removal, limit).await?;
    Ok(Change { removal: retention.removal.clone(), unused, ..Change::default() })
}

pub(crate) struct Garbage {
    /// Of the files that only the removed snapshots reach.
    pub plan: Plan,
    /// Of the retained snapshots.
    pub live: LiveSet,
    /// True if a removed snapshot has lost a manifest or its list.
    has_gaps: bool,
}

pub(crate) async fn find_garbage(job: &Job, guarded: &Guarded, retention: &Retention) -> Result<Garbage> {
    let table = &guarded.table;
    let (doomed, retained): (Vec<&Snapshot>, Vec<&Snapshot>) = table
        .metadata
        .snapshots
        .iter()
        .partition(|snapshot| retention.removal.snapshot_ids.contains(&snapshot.snapshot_id));
    let mut live = LiveSet::empty(job, table)?;
    live.add_snapshots(table, retained, &job.report).await?;
    live.add_divergent(guarded.divergent(), &job.report).await?;

    let mut plan = Plan { removal: retention.removal.clone(), ..Plan::default() };
    let mut seen = PathSet::default();
    let judge = |file: Entry| {
        let is_outside = !live.scope.owns(&file.place);
        match live.hold_on(&file.place).or(is_outside.then_some(KeepReason::Outside)) {
            Some(KeepReason::Live) => {}
            _ if !seen.insert(file.place.as_str()) => {}
            Some(hold) => plan.keep(hold, file.size),
            None => plan.files.push(file),
        }
    };
    let mut walker = live.walker.clone();
    walker.walk(table, doomed, Strictness::AllowDamage, &job.report, judge).await?;
    job.report.note_list("gaps", walker.gaps.values());
    Ok(Garbage { plan, live, has_gaps: !walker.gaps.is_empty() })
}

fn describe(job: &Job, retention: &Retention, unused: &Unused) {
    job.report.note("snapshots-planned", retention.removal.snapshot_ids.len());
    job.report.note("snapshots-retained", retention.retained.len());
    job.report.note_list("refs-planned", &retention.removal.ref_names);
    job.report.note_list("schemas-planned", &unused.schema_ids);
    job.report.note_list("partition-specs-planned", &unused.spec_ids);
    job.report.note_list("holds", retention.holds());
}
