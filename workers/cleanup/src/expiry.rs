//! `expire-snapshots`: journal what only the doomed snapshots reach, commit, then delete what the true head lacks.

use std::collections::HashSet;
use std::sync::Arc;

use icesweep_lake::Table;
use icesweep_lake::metadata::{Change, Removal, Snapshot};

use crate::commit::{self, Sent};
use crate::delete::Deleter;
use crate::guards::Guarded;
use crate::journal::Entry;
use crate::live::{Hold, LiveSet};
use crate::plan::{Plan, SavedPlan};
use crate::retention::Retention;
use crate::{Error, Job, Mode, Result, trash};

pub(crate) async fn run(job: &Job, guarded: &Guarded) -> Result<()> {
    let table = &guarded.table;
    let trash = trash::for_job(job, guarded)?;
    let saved = SavedPlan::load(job, table).await?;
    let limit = saved.as_ref().map(|saved| &saved.removal);
    let mut retention = Retention::decide(&table.metadata, &guarded.settings, job.now_ms, limit)?;
    if let Some(reason) = reason_not_to_commit(guarded).filter(|_| !retention.removal.is_empty()) {
        job.report.skip(reason);
        retention = Retention::decide(&table.metadata, &guarded.settings, job.now_ms, Some(&Removal::default()))?;
    }
    describe(job, &retention);
    if retention.removal.is_empty() && job.mode != Mode::DryRun && !Deleter::has_work(job, table).await? {
        Plan::default().describe(job);
        return Ok(());
    }

    let (mut plan, live) = plan(job, guarded, &retention).await?;
    if let Some(saved) = &saved {
        saved.limit(job, &mut plan);
    }
    plan.describe(job);
    if job.mode == Mode::DryRun {
        return plan.save(job, table).await;
    }

    if !retention.removal.is_empty() {
        job.catalog.check_can_commit(table).await?;
    }
    let mut deleter = Deleter::open(job, guarded, live, saved.as_ref()).await?;
    deleter.leave_out_what_is_on_record(&mut plan);
    for batch in plan.into_batches(table, trash) {
        deleter.record(batch).await?;
    }
    if !retention.removal.is_empty() {
        trash::keep_metadata(job, table, deleter.open_batches()).await?;
        commit(job, table.clone(), retention.removal).await?;
    }
    job.report.begin("deleting files", deleter.backlog());
    let outcome = deleter.finish_batches().await;
    deleter.close(outcome).await
}

/// The files that only the removed snapshots reach, and the live set of the retained ones.
pub(crate) async fn plan(job: &Job, guarded: &Guarded, retention: &Retention) -> Result<(Plan, LiveSet)> {
    let table = &guarded.table;
    let (doomed, retained): (Vec<&Snapshot>, Vec<&Snapshot>) = table
        .metadata
        .snapshots
        .iter()
        .partition(|snapshot| retention.removal.snapshot_ids.contains(&snapshot.snapshot_id));
    let mut live = LiveSet::empty(table, &guarded.settings)?;
    live.add_snapshots(table, retained, &job.report).await?;
    live.add_rivals(guarded, &job.report).await?;

    let mut plan = Plan { removal: retention.removal.clone(), ..Plan::default() };
    let mut seen = HashSet::new();
    let judge = |file: Entry| {
        let is_outside = !live.scope.owns(&file.place);
        match live.hold_on(&file.place).or(is_outside.then_some(Hold::Outside)) {
            Some(Hold::Live) => {}
            _ if !seen.insert(file.place.clone()) => {}
            Some(hold) => plan.keep(hold, file.size),
            None => plan.files.push(file),
        }
    };
    live.reach.clone().walk(table, doomed, live.rigour, &job.report, judge).await?;
    Ok((plan, live))
}

/// A commit would fork the table away from a version that descends from the head, and hide it from later guards.
pub(crate) fn reason_not_to_commit(guarded: &Guarded) -> Option<String> {
    // The leftover of our own commit that never landed must not block the next one.
    let rival =
        guarded.rivals.iter().find(|rival| rival.descends_from_head && !rival.table.is_written_by_icesweep())?;
    Some(format!(
        "{} descends from this catalog's head, so another catalog may be writing the table; clean it through that \
         catalog, or remove that file if it is left from a failed commit",
        rival.table.metadata_file
    ))
}

fn describe(job: &Job, retention: &Retention) {
    job.report.note("snapshots-planned", retention.removal.snapshot_ids.len());
    job.report.note("snapshots-retained", retention.retained.len());
    job.report.note_list("refs-planned", &retention.removal.ref_names);
    job.report.note_list("holds", retention.holds());
}

/// Returns once every commit that it sent is known to have landed or never to land.
async fn commit(job: &Job, mut base: Arc<Table>, mut removal: Removal) -> Result<()> {
    for tries in 0..commit::TRIES {
        match commit::send(job, &base, &Change { removal: removal.clone() }, tries).await? {
            Sent::Landed => return Ok(()),
            Sent::Overtaken(head) => base = head,
        }
        // The removal can only shrink, so the journal still covers it and no manifest is read again.
        removal = Retention::decide(&base.metadata, &job.settings(&base), job.now_ms, Some(&removal))?.removal;
        if removal.is_empty() {
            return Ok(());
        }
    }
    Err(Error::TooManyConflicts(commit::TRIES))
}
