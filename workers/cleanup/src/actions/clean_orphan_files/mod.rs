//! `clean-orphan-files`, or a sweep: deletes the old files in a table's folders that nothing names.

pub(crate) mod search;

use std::collections::HashSet;

use bytesize::ByteSize;
use icesweep_lake::Place;
use icesweep_settings::names;

use self::search::Orphans;
use super::maintenance::{Context, Maintenance};
use crate::execute::{Deleter, SavedPlan, trash};
use crate::journal::Trash;
use crate::journal::keep_reason::KeepReason;
use crate::journal::plan::Plan;
use crate::reachability::live::LiveSet;
use crate::safety::Guarded;
use crate::{Error, Job, Mode, Phase, Result};

pub(super) struct CleanOrphanFiles {
    orphans: Orphans,
    live: LiveSet,
    trash: Option<Trash>,
}

impl Maintenance for CleanOrphanFiles {
    async fn plan(job: &Job, Context { guarded, saved }: &Context) -> Result<Option<Self>> {
        let trash = trash::for_job(job, guarded).await?;
        let live = guarded.live_set(job).await?;
        let mut orphans = search::find(job, guarded, &live).await?;
        // After the listing: a name is reserved before its file exists.
        if !guarded.held_snapshot_ids.is_empty() {
            let in_use: HashSet<Place> = job.journal.names_in_use(&guarded.table).await?.into_iter().collect();
            orphans.plan.spare(|file| in_use.contains(&file.place).then_some(KeepReason::Uncommitted));
        }
        if let Some(saved) = saved {
            saved.limit(job, &mut orphans.plan);
        }
        job.report.note("files-scanned", orphans.scanned.files);
        if orphans.plan.files.len() > 0 {
            job.report.begin("checking neighbours", 0);
            guarded.confirm_neighbours(job, &guarded.table).await?;
        }
        orphans.plan.describe(&job.report);
        Ok(Some(CleanOrphanFiles { orphans, live, trash }))
    }

    fn into_plan(self) -> Plan {
        self.orphans.plan
    }

    async fn apply(self, job: &Job, Context { guarded, saved }: &Context) -> Result<()> {
        let CleanOrphanFiles { orphans, live, trash } = self;
        if let Some(refusal) = brake(job, guarded, &orphans)? {
            SavedPlan::store(job, &guarded.table, orphans.plan).await?;
            job.report.note("plan", "needs-review");
            return Err(refusal);
        }

        job.idle_until(&guarded.table, orphans.next_due_ms);
        let mut deleter = Deleter::open(job, guarded, live, saved.as_deref()).await?;
        let mut plan = orphans.plan;
        deleter.leave_out_what_is_on_record(&mut plan);
        let outcome = async {
            job.report.begin_in(Phase::Delete, "deleting files", plan.files.len() + deleter.backlog());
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
