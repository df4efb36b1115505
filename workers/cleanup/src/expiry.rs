//! `expire-snapshots`: journal what only the doomed snapshots reach, commit, then delete what the true head lacks.

use std::sync::Arc;

use icesweep_lake::Table;
use icesweep_lake::metadata::{Change, Removal, Snapshot, Unused};

use crate::commit::{self, Sent};
use crate::delete::{Deleter, old_versions};
use crate::journal::Entry;
use crate::live::{Hold, LiveSet};
use crate::path_set::PathSet;
use crate::plan::{Plan, SavedPlan};
use crate::reach::Rigour;
use crate::retention::{self, Retention};
use crate::safety::Guarded;
use crate::{Error, Job, Mode, Result, trash, unused};

pub(crate) async fn run(job: &Job, guarded: &Guarded) -> Result<()> {
    let table = &guarded.table;
    let trash = trash::for_job(job, guarded).await?;
    let saved = SavedPlan::load(job, table).await?;
    let limit = saved.as_ref().map(|saved| &saved.removal);
    let mut retention = Retention::decide(&table.metadata, &guarded.settings, job.now_ms, limit)?;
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
        Plan::default().describe(job);
        if is_idle {
            job.rest(table, retention::next_change_ms(&table.metadata, &guarded.settings, job.now_ms)?);
        }
        return Ok(());
    }

    let (mut plan, live) = plan(job, guarded, &retention).await?;
    if let Some(saved) = &saved {
        saved.limit(job, &mut plan);
    }
    plan.describe(job);
    if job.mode == Mode::DryRun {
        return Plan { unused: change.unused, ..plan }.save(job, table).await;
    }

    if !change.is_empty() {
        job.catalog.check_can_commit(table).await?;
    }
    let mut deleter = Deleter::open(job, guarded, live, saved.as_ref()).await?;
    deleter.leave_out_what_is_on_record(&mut plan);
    for batch in plan.into_batches(table, trash) {
        deleter.record(batch).await?;
    }
    if !change.removal.is_empty() {
        trash::keep_metadata(job, table, deleter.open_batches()).await?;
    }
    let base = commit(job, table.clone(), change).await?;
    job.report.begin("deleting files", deleter.backlog());
    let outcome = deleter.finish_batches().await;
    deleter.close(outcome).await?;
    match base {
        Some(base) => old_versions::delete(job, guarded, &base).await,
        None => Ok(()),
    }
}

async fn change_for(job: &Job, table: &Table, retention: &Retention, limit: Option<&Unused>) -> Result<Change> {
    let unused = unused::find(job, table, &retention.removal, limit).await?;
    Ok(Change { removal: retention.removal.clone(), unused, ..Change::default() })
}

/// The files that only the removed snapshots reach, and the live set of the retained ones.
pub(crate) async fn plan(job: &Job, guarded: &Guarded, retention: &Retention) -> Result<(Plan, LiveSet)> {
    let table = &guarded.table;
    let (doomed, retained): (Vec<&Snapshot>, Vec<&Snapshot>) = table
        .metadata
        .snapshots
        .iter()
        .partition(|snapshot| retention.removal.snapshot_ids.contains(&snapshot.snapshot_id));
    let mut live = LiveSet::empty(job, table)?;
    live.add_snapshots(table, retained, &job.report).await?;
    live.add_rivals(guarded, &job.report).await?;

    let mut plan = Plan { removal: retention.removal.clone(), ..Plan::default() };
    let mut seen = PathSet::default();
    let judge = |file: Entry| {
        let is_outside = !live.scope.owns(&file.place);
        match live.hold_on(&file.place).or(is_outside.then_some(Hold::Outside)) {
            Some(Hold::Live) => {}
            _ if !seen.insert(file.place.as_str()) => {}
            Some(hold) => plan.keep(hold, file.size),
            None => plan.files.push(file),
        }
    };
    let mut reach = live.reach.clone();
    reach.walk(table, doomed, Rigour::AllowDamage, &job.report, judge).await?;
    job.report.note_list("gaps", reach.gaps.values());
    Ok((plan, live))
}

fn describe(job: &Job, retention: &Retention, unused: &Unused) {
    job.report.note("snapshots-planned", retention.removal.snapshot_ids.len());
    job.report.note("snapshots-retained", retention.retained.len());
    job.report.note_list("refs-planned", &retention.removal.ref_names);
    job.report.note_list("schemas-planned", &unused.schema_ids);
    job.report.note_list("partition-specs-planned", &unused.spec_ids);
    job.report.note_list("holds", retention.holds());
}

/// Returns once every commit that it sent is known to have landed or never to land, with the base of one that did.
async fn commit(job: &Job, mut base: Arc<Table>, mut change: Change) -> Result<Option<Arc<Table>>> {
    for tries in 0..commit::TRIES {
        if change.is_empty() {
            return Ok(None);
        }
        let Sent::Overtaken(head) = commit::send(job, &base, &change, tries).await? else {
            if !change.unused.is_empty() {
                job.report.note("schemas-removed", change.unused.schema_ids.len());
                job.report.note("partition-specs-removed", change.unused.spec_ids.len());
            }
            return Ok(Some(base));
        };
        base = head;
        // The removal can only shrink, so the journal still covers it and no manifest is read again.
        let retention = Retention::decide(&base.metadata, &job.settings(&base), job.now_ms, Some(&change.removal))?;
        change = change_for(job, &base, &retention, Some(&change.unused)).await?;
    }
    if change.is_empty() { Ok(None) } else { Err(Error::TooManyConflicts(commit::TRIES)) }
}
