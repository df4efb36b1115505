//! Which of a snapshot's files to remove: expired data first, then the deletes that apply to nothing that stays.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use icesweep_lake::manifest::{Content, FileEntry};
use icesweep_lake::metadata::{Column, Layout};
use icesweep_lake::{Place, Table};

use super::contents::Contents;
use crate::execute::SavedPlan;
use crate::journal::keep_reason::KeepReason;
use crate::journal::plan::Plan;
use crate::journal::{Entry, Kind};
use crate::reachability::dangling::{Survivors, Targets};
use crate::{Job, Result};

#[derive(Default)]
pub(super) struct Choice {
    /// Each with its manifest.
    pub files: Vec<(Arc<Place>, Arc<FileEntry>)>,
    /// The same files, as the journal has them.
    pub plan: Plan,
}

impl Choice {
    pub(super) async fn make(
        job: &Job,
        table: &Table,
        contents: &Contents,
        targets: &mut Targets,
        saved: Option<&SavedPlan>,
    ) -> Result<Self> {
        let layout = table.layout()?;
        let columns = layout.current_columns();
        let mut choice = Choice::default();
        let entry = |file: &FileEntry, kind: Kind| journal_entry(file, kind, &layout, &columns);

        let by_partition = contents.rule().is_some_and(|rule| rule.by_partition);
        let unexpired = contents.data().filter(|(_, file)| by_partition && file.verdict.is_err());
        let held: HashSet<u64> = unexpired.map(|(_, file)| file.partition).collect();
        let mut survivors = Survivors::new(contents.deletes().map(|(_, file)| &**file));
        for (manifest, file) in contents.data() {
            let hold = match &file.verdict {
                Err(unexpired) => unexpired.hold,
                Ok(_) if held.contains(&file.partition) => KeepReason::PartitionNotExpired,
                Ok(expired) if choice.add(manifest, expired, entry(expired, Kind::ExpiredData), saved) => continue,
                Ok(_) => KeepReason::Unplanned,
            };
            survivors.add(file.path, file.partition, file.sequence);
            if contents.rule().is_some() {
                choice.plan.keep(hold, file.size);
            }
        }

        let touched: HashSet<u64> = choice.files.iter().map(|(_, file)| file.partition.key()).collect();
        let kind = if contents.rule().is_some() { Kind::ExpiredDeletes } else { Kind::DanglingDeletes };
        let suspects = contents
            .deletes()
            .filter(|(_, file)| kind == Kind::DanglingDeletes || touched.contains(&file.partition.key()));
        let suspects: Vec<_> = suspects.collect();
        targets.read(job, table, suspects.iter().map(|(_, file)| &***file)).await?;
        for (manifest, file) in suspects {
            if !survivors.need(file, layout.spec(file.partition.spec_id), targets)
                && !choice.add(manifest, file, entry(file, kind), saved)
            {
                choice.plan.keep(KeepReason::Unplanned, file.size);
            }
        }
        if let Some(saved) = saved {
            saved.describe_shortfall(job, &choice.plan);
        }
        Ok(choice)
    }

    /// False if the saved plan lacks the file.
    fn add(&mut self, manifest: &Arc<Place>, file: &Arc<FileEntry>, entry: Entry, saved: Option<&SavedPlan>) -> bool {
        let is_planned = saved.is_none_or(|saved| saved.covers(&entry));
        if is_planned {
            self.files.push((manifest.clone(), file.clone()));
            self.plan.files.push(entry);
        }
        is_planned
    }

    pub(super) fn describe(&self, job: &Job) {
        self.plan.describe(&job.report);
        let data = self.files.iter().filter(|(_, file)| file.content == Content::Data);
        job.report.note("rows-planned", data.fold(0, |rows: i64, (_, file)| rows.saturating_add(file.rows)));
        let partitions: BTreeSet<String> =
            self.plan.files.iter().filter_map(|file| Some(file.rows?.partition)).collect();
        job.report.note("partitions-planned", partitions.len());
        job.report.note_list("partitions", partitions.iter().filter(|label| !label.is_empty()));
    }
}

fn journal_entry(file: &FileEntry, kind: Kind, layout: &Layout, columns: &[Column]) -> Entry {
    let partition = layout.spec(file.partition.spec_id).map(|spec| file.partition.label(spec, columns));
    let entry = Entry::new(file.place.clone(), file.size, kind);
    entry.with_rows(partition.unwrap_or_default(), file.rows, file.offset.unwrap_or(0))
}
