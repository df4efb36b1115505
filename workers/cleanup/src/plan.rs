//! What an action means to remove, and plans that were saved for review.

use std::collections::{BTreeMap, HashMap};

use icesweep_lake::metadata::{Removal, Unused};
use icesweep_lake::{Place, Table};

use crate::files::Files;
use crate::journal::{Batch, Entry, Selection, Trash};
use crate::live::Hold;
use crate::{Error, Job, Mode, Result};

/// A move may take several requests, and the checks before a batch should stay fresh.
const MOVES_PER_BATCH: usize = 1_000;

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Tally {
    pub files: u64,
    pub bytes: u64,
}

impl Tally {
    pub(crate) fn add(&mut self, size: u64) {
        self.files += 1;
        self.bytes = self.bytes.saturating_add(size);
    }
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub files: Files,
    /// For an expiry, what its commit takes out of the table.
    pub removal: Removal,
    pub unused: Unused,
    /// A tag to make, and its snapshot.
    pub tag: Option<(String, i64)>,
    pub kept: BTreeMap<Hold, Tally>,
}

impl Plan {
    pub(crate) fn keep(&mut self, hold: Hold, size: u64) {
        self.kept.entry(hold).or_default().add(size);
    }

    /// Takes the files on which `hold_on` finds a hold out of the plan.
    pub(crate) fn spare(&mut self, hold_on: impl Fn(&Entry) -> Option<Hold>) {
        let kept = &mut self.kept;
        self.files.retain(|file| hold_on(file).map(|hold| kept.entry(hold).or_default().add(file.size)).is_none());
    }

    pub(crate) fn tally(&self) -> Tally {
        self.files.tally()
    }

    pub(crate) fn describe(&self, job: &Job) {
        job.report.note("files-planned", self.files.len());
        job.report.note("bytes-planned", self.tally().bytes);
        for (hold, tally) in &self.kept {
            job.report.note(&format!("files-kept-{}", hold.name()), tally.files);
        }
    }

    /// The first batch carries the removal, and exists whenever there is one.
    pub(crate) fn into_batches(self, table: &Table, trash: Option<Trash>) -> impl Iterator<Item = Batch> {
        let (mut files, mut removal) = (self.files.drain(), self.removal);
        let size =
            table.storage.batch_size(&table.location).min(if trash.is_some() { MOVES_PER_BATCH } else { usize::MAX });
        std::iter::from_fn(move || {
            let entries: Vec<Entry> = files.by_ref().take(size).collect();
            let is_expiry = entries.first().is_none_or(|entry| entry.kind.is_of_expired_snapshots());
            (!entries.is_empty() || !removal.is_empty()).then(|| Batch {
                base_metadata: is_expiry.then(|| table.metadata_file.clone()),
                removal: std::mem::take(&mut removal),
                trash: trash.clone(),
                ..Batch::of(table, entries)
            })
        })
    }

    /// Stores the plan, for `process files` to show and `process apply` to carry out.
    pub(crate) async fn save(mut self, job: &Job, table: &Table) -> Result<()> {
        job.report.begin("saving the plan", self.files.len());
        let rest =
            Batch { unused: std::mem::take(&mut self.unused), tag: self.tag.take(), ..Batch::of(table, Vec::new()) };
        let rest = Some(rest).filter(|rest| !rest.unused.is_empty() || rest.tag.is_some());
        for batch in self.into_batches(table, None).chain(rest) {
            job.journal.record(&batch, true).await?;
            job.report.advance(batch.entries.len());
        }
        job.report.note("plan", "saved");
        Ok(())
    }
}

/// A saved plan, as the limit on what a job may remove.
#[derive(Debug, Default)]
pub(crate) struct SavedPlan {
    pub removal: Removal,
    pub unused: Unused,
    pub tag: Option<(String, i64)>,
    files: HashMap<(Place, i64), (u64, Option<i64>)>,
}

impl SavedPlan {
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
            plan.files.extend(batch.entries.into_iter().map(|file| (file.identity(), (file.size, file.modified_ms))));
        }
        Ok(Some(plan))
    }

    /// True if the plan has this file, at this size and time.
    pub(crate) fn covers(&self, file: &Entry) -> bool {
        self.files.get(&file.identity()) == Some(&(file.size, file.modified_ms))
    }

    /// Cuts a fresh plan down to this one.
    pub(crate) fn limit(&self, job: &Job, plan: &mut Plan) {
        plan.spare(|file| (!self.covers(file)).then_some(Hold::Unplanned));
        self.describe_shortfall(job, plan);
    }

    pub(crate) fn describe_shortfall(&self, job: &Job, plan: &Plan) {
        job.report.note("files-dropped-from-plan", self.files.len().saturating_sub(plan.files.len()));
    }
}
