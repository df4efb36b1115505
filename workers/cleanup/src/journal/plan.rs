//! What an action means to do.

use std::collections::BTreeMap;

use icesweep_lake::Table;
use icesweep_lake::metadata::{Removal, Unused};

use super::files::{Files, Tally};
use super::keep_reason::KeepReason;
use super::record::{Batch, Entry, Trash};
use super::report::Report;

/// A move may take several requests, and the checks before a batch should stay fresh.
const MOVES_PER_BATCH: usize = 1_000;

#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub files: Files,
    /// For an expiry, what its commit takes out of the table.
    pub removal: Removal,
    pub unused: Unused,
    /// A tag to make, and its snapshot.
    pub tag: Option<(String, i64)>,
    pub kept: BTreeMap<KeepReason, Tally>,
}

impl Plan {
    pub(crate) fn keep(&mut self, hold: KeepReason, size: u64) {
        self.kept.entry(hold).or_default().add(size);
    }

    /// Takes the files on which `hold_on` finds a hold out of the plan.
    pub(crate) fn spare(&mut self, hold_on: impl Fn(&Entry) -> Option<KeepReason>) {
        let kept = &mut self.kept;
        self.files.retain(|file| hold_on(file).map(|hold| kept.entry(hold).or_default().add(file.size)).is_none());
    }

    pub(crate) fn tally(&self) -> Tally {
        self.files.tally()
    }

    pub(crate) fn describe(&self, report: &Report) {
        report.note("files-planned", self.files.len());
        report.note("bytes-planned", self.tally().bytes);
        self.describe_kept(report);
    }

    pub(crate) fn describe_kept(&self, report: &Report) {
        for (hold, tally) in &self.kept {
            report.note(&format!("files-kept-{}", hold.name()), tally.files);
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
}
