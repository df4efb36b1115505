//! `clean-orphan-files`.

use bytesize::ByteSize;
use icesweep_settings::names;

use crate::delete::Deleter;
use crate::live::LiveSet;
use crate::orphans::{self, Orphans};
use crate::plan::SavedPlan;
use crate::safety::Guarded;
use crate::{Error, Job, Mode, Result, trash};

pub(crate) async fn run(job: &Job, guarded: &Guarded) -> Result<()> {
    let trash = trash::for_job(job, guarded).await?;
    let saved = SavedPlan::load(job, &guarded.table).await?;
    let live = LiveSet::of(job, guarded).await?;
    let mut orphans = orphans::find(job, guarded, &live).await?;
    if let Some(saved) = &saved {
        saved.limit(job, &mut orphans.plan);
    }
    job.report.note("files-scanned", orphans.scanned.files);
    if orphans.plan.files.len() > 0 {
        job.report.begin("checking neighbours", 0);
        guarded.confirm_neighbours(job, &guarded.table).await?;
    }
    orphans.plan.describe(job);

    if job.mode == Mode::DryRun {
        return orphans.plan.save(job, &guarded.table).await;
    }
    if let Some(refusal) = brake(job, guarded, &orphans)? {
        orphans.plan.save(job, &guarded.table).await?;
        job.report.note("plan", "needs-review");
        return Err(refusal);
    }

    job.rest(&guarded.table, orphans.next_due_ms);
    let mut deleter = Deleter::open(job, guarded, live, saved.as_ref()).await?;
    let mut plan = orphans.plan;
    deleter.leave_out_what_is_on_record(&mut plan);
    let outcome = async {
        job.report.begin("deleting files", plan.files.len() + deleter.backlog());
        deleter.finish_batches().await?;
        // One batch at a time, so that a cancelled sweep leaves its successor one batch to finish, not all.
        for batch in plan.into_batches(&guarded.table, trash) {
            deleter.record(batch).await?;
            deleter.finish_batches().await?;
        }
        Ok(())
    }
    .await;
    deleter.close(outcome).await
}

/// Stops a sweep that nobody is watching if it would take an unusual share of the table's files or bytes.
fn brake(job: &Job, guarded: &Guarded, orphans: &Orphans) -> Result<Option<Error>> {
    if job.mode != Mode::Scheduled {
        return Ok(None);
    }
    let (planned, scanned) = (orphans.plan.tally(), orphans.scanned);
    let percent = guarded.settings.percent(&names::BRAKE_PERCENT)?;
    let is_unusual = |part: u64, whole: u64| u128::from(part) * 100 > u128::from(whole) * u128::from(percent);
    let trips = planned.files >= guarded.settings.count(&names::BRAKE_FILES)?
        && (is_unusual(planned.files, scanned.files) || is_unusual(planned.bytes, scanned.bytes));
    Ok(trips.then(|| {
        Error::Refused(format!(
            "the brake stopped a sweep of {} of {} files ({} of {}), more than {}={percent}; review it with \
             `icesweep process files {id}`, then run `icesweep process apply {id}`",
            planned.files,
            scanned.files,
            ByteSize(planned.bytes),
            ByteSize(scanned.bytes),
            names::BRAKE_PERCENT.name,
            id = job.process_id
        ))
    }))
}
