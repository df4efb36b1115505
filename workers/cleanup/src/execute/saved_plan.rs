//! Plans that are saved for review, and applied later.

use std::collections::HashMap;

use icesweep_lake::metadata::{Removal, Unused};
use icesweep_lake::{Place, Table};

use crate::journal::keep_reason::KeepReason;
use crate::journal::plan::Plan;
use crate::journal::{Batch, Entry, Selection};
use crate::{Error, Job, Mode, Result};

/// A saved plan, as the limit on what a job may remove.
#[derive(Debug, Default)]
pub(crate) struct SavedPlan {
    pub removal: Removal,
    pub unused: Unused,
    pub tag: Option<(String, i64)>,
    files: HashMap<(Place, i64), (u64, Option<i64>)>,
}

impl SavedPlan {
    /// Stores a plan, for `process files` to show and `process apply` to carry out.
    pub(crate) async fn store(job: &Job, table: &Table, mut plan: Plan) -> Result<()> {
        job.report.begin("saving the plan", plan.files.len());
        let (unused, tag) = (std::mem::take(&mut plan.unused), plan.tag.take());
        let has_more = !unused.is_empty() || tag.is_some();
        let more = has_more.then(|| Batch { unused, tag, ..Batch::of(table, Vec::new()) });
        for batch in plan.into_batches(table, None).chain(more) {
            job.journal.record(&batch, true).await?;
            job.report.advance(batch.entries.len());
        }
        job.report.note("plan", "saved");
        Ok(())
    }

    /// `None` unless the job applies a plan.
    pub(crate) async fn load(job: &Job, table: &Table) -> Result<Option<Self>> {
        if job.mode != Mode::ApplyPlan {
            return Ok(None);
        }
        let mut plan = SavedPlan::default();
        for (_, batch) in job.journal.read(Selection::SourceProcess).await? {
            if !batch.is_of(table) {
                return Err(Error::Refused(format!(
                    "the plan is for the table with UUID {} at {}, but this one has UUID {} and is at {}; make a new plan",
                    batch.table_uuid, batch.table_location, table.metadata.table_uuid, table.location
                )));
            }
            plan.removal.snapshot_ids.extend(batch.removal.snapshot_ids);
            plan.removal.ref_names.extend(batch.removal.ref_names);
            plan.unused.schema_ids.extend(batch.unused.schema_ids);
            plan.unused.spec_ids.extend(batch.unused.spec_ids);
            plan.tag = plan.tag.or(batch.tag);
            let files = batch.entries.into_iter().filter(|file| !file.kind.is_new());
            plan.files.extend(files.map(|file| (file.identity(), (file.size, file.modified_ms))));
        }
        Ok(Some(plan))
    }

    /// True if the plan has this file, at this size and time.
    pub(crate) fn covers(&self, file: &Entry) -> bool {
        self.files.get(&file.identity()) == Some(&(file.size, file.modified_ms))
    }

    /// Cuts a fresh plan down to this one.
    pub(crate) fn limit(&self, job: &Job, plan: &mut Plan) {
        plan.spare(|file| (!self.covers(file)).then_some(KeepReason::Unplanned));
        self.describe_shortfall(job, plan);
    }

    pub(crate) fn describe_shortfall(&self, job: &Job, plan: &Plan) {
        job.report.note("files-dropped-from-plan", self.files.len().saturating_sub(plan.files.len()));
    }
}
