//! Writes and verifies the new files of each group, a few groups at a time.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use icesweep_lake as lake;
use icesweep_lake::manifest::Content;
use icesweep_lake::manifest::replace::{LiveFile, NewFile, Statistics};
use icesweep_rows::{self as rows, ColumnMetrics, Limits, Rewriter, Store, Written};
use icesweep_settings::cause_chain;

use super::basis::Basis;
use super::group::{Group, rows_of};
use super::memory;
use super::store::GroupStore;
use crate::execute::outputs::Outputs;
use crate::journal::JournalError;
use crate::journal::keep_reason::KeepReason;
use crate::journal::plan::Plan;
use crate::{Error, Job, Phase, Result};

/// A group begins again for each file that it has to leave out, up to this often.
const MOST_LEFT_OUT: usize = 32;
/// Below this, a file would be mostly its footer.
const LEAST_FILE_BYTES: u64 = 4 << 10;

pub(super) struct Writer<'a> {
    pub job: &'a Job,
    pub basis: &'a Arc<Basis>,
    pub rewriter: &'a Arc<Rewriter>,
    pub outputs: &'a Arc<Outputs>,
    /// The data sequence number of new data files.
    pub sequence: i64,
    pub verifies: bool,
    /// Whether other groups go on after an error.
    pub commits_some: bool,
}

#[derive(Default)]
pub(super) struct Outcome {
    /// With their outputs.
    pub finished: Vec<Group>,
    /// Each failed only its own group.
    pub faults: Vec<Error>,
    /// The first of any other kind, or a mismatch.
    pub error: Option<Error>,
}

/// The files that a group has left out, and why.
type LeftOut = Vec<(Vec<Arc<LiveFile>>, String)>;

/// Ends the threads of a job that is cut short.
struct StopOnDrop(Arc<AtomicBool>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Writer<'_> {
    /// Returns once nothing writes any more. What stays as it is goes into `plan`.
    pub(super) async fn write(&self, groups: Vec<Group>, plan: &mut Plan) -> Result<Outcome> {
        let (job, must_stop) = (self.job, &StopOnDrop(Arc::default()));
        let rows = groups.iter().flat_map(Group::inputs).fold(0, |sum: u64, file| sum.saturating_add(rows_of(file)));
        job.report.begin_in(Phase::Rewrite, "rewriting rows", rows as usize);
        job.journal.permit().await?;
        let paths: Vec<String> = groups.iter().map(|group| self.path_maker(group)()).collect();
        let places = paths.iter().map(|path| self.basis.table.locate(path)).collect::<lake::Result<Vec<_>>>()?;
        self.outputs.reserve(&places).await?;

        let writes = groups.into_iter().zip(paths).map(async |(mut group, path)| {
            let mut left_out = LeftOut::new();
            let outcome = self.write_group(&mut group, path, &must_stop.0, &mut left_out).await;
            (group, left_out, outcome)
        });
        // More than there are cores, since a small group mostly waits for storage.
        let at_once = std::thread::available_parallelism().map_or(1, usize::from) * 4;
        let (mut writes, mut outcome) = (futures::stream::iter(writes).buffer_unordered(at_once), Outcome::default());
        let mut reasons = Vec::new();
        while let Some((group, left_out, written)) = writes.next().await {
            for (files, reason) in left_out {
                files.iter().for_each(|file| plan.keep(KeepReason::Inexact, file.entry.size));
                reasons.push(reason);
            }
            match written {
                Ok(true) => outcome.finished.push(group),
                Ok(false) => {}
                Err(fault) if fault.damaged_file().is_some() => {
                    group.inputs().iter().for_each(|file| plan.keep(KeepReason::Failed, file.entry.size));
                    outcome.faults.push(fault);
                }
                Err(error) => {
                    let is_worse = matches!(error, Error::Mismatch(_));
                    must_stop.0.fetch_or(is_worse || !self.commits_some, Ordering::Relaxed);
                    outcome.error = outcome.error.take().filter(|_| !is_worse).or(Some(error));
                }
            }
        }
        job.report.note_list("not-rewritten", reasons);
        job.report.note_list("failed-files", outcome.faults.iter().map(|fault| cause_chain(fault)));
        Ok(outcome)
    }

    /// False if too little of the group can be rewritten exactly.
    async fn write_group(
        &self,
        group: &mut Group,
        first_path: String,
        must_stop: &Arc<AtomicBool>,
        left_out: &mut LeftOut,
    ) -> Result<bool> {
        let job = self.job;
        let store: Arc<dyn Store> = Arc::new(GroupStore {
            table: self.basis.table.clone(),
            journal: job.journal.clone(),
            report: job.report.clone(),
            outputs: self.outputs.clone(),
            runtime: tokio::runtime::Handle::current(),
            must_stop: must_stop.clone(),
            first_path: Mutex::new(Some(first_path)),
            new_path: Box::new(self.path_maker(group)),
        });
        loop {
            if must_stop.load(Ordering::Relaxed) {
                return Err(JournalError::Stopped.into());
            }
            let problem = match self.try_once(group, &store).await? {
                Ok(written) => {
                    group.outputs =
                        written.into_iter().map(|file| self.describe(group, file)).collect::<Result<_>>()?;
                    return Ok(true);
                }
                Err(problem @ (rows::Error::Inexact { .. } | rows::Error::Unknown(_) | rows::Error::Misplaced(_))) => {
                    problem
                }
                Err(other) => return Err(self.error_of(other)),
            };
            let is_at_fault =
                |file: &Arc<LiveFile>| matches!(&problem, rows::Error::Inexact { path, .. } if *path == file.path);
            let Some(file) =
                group.data.iter().find(|file| is_at_fault(file)).filter(|_| left_out.len() < MOST_LEFT_OUT).cloned()
            else {
                let label = group.types.label(&group.partition);
                let place = if label.is_empty() { label } else { format!("in {label}, ") };
                left_out.push((group.inputs().to_vec(), format!("{place}{problem}")));
                return Ok(false);
            };
            left_out.push((vec![file.clone()], problem.to_string()));
            if !group.leave_out(&file) {
                return Ok(false);
            }
        }
    }

    async fn try_once(&self, group: &Group, store: &Arc<dyn Store>) -> Result<rows::Result<Vec<Written>>> {
        let files = match group.for_reading(&self.basis.schema) {
            Ok(files) => files,
            Err(problem) => return Ok(Err(problem)),
        };
        let (rewriter, store, form, bytes) = (self.rewriter.clone(), store.clone(), group.form, group.input_bytes());
        let share = memory::reserve(self.job, bytes, rewriter.memory_wanted(&files, bytes)).await?;
        let limits = Limits {
            target_bytes: group.origin.target_bytes.max(LEAST_FILE_BYTES),
            memory_bytes: share.bytes,
            verifies: self.verifies,
            copies: false,
        };
        let thread = tokio::task::spawn_blocking(move || {
            let _share = share;
            match form {
                Some(form) => rewriter.merge_deletes(&store, &files, form, limits),
                None => rewriter.merge(&store, &files, limits),
            }
        });
        match thread.await.map_err(tokio::task::JoinError::try_into_panic) {
            Ok(written) => Ok(written),
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            Err(Err(_)) => Err(JournalError::Stopped.into()),
        }
    }

    fn path_maker(&self, group: &Group) -> impl Fn() -> String + Send + Sync + use<> {
        let (basis, types, partition) = (self.basis.clone(), group.types.clone(), group.partition.clone());
        let (origin, extension) = (group.origin, group.extension());
        move || basis.path(&types, &partition, &origin.new_name(extension))
    }

    fn describe(&self, group: &Group, file: Written) -> Result<Arc<LiveFile>> {
        let statistics = |ColumnMetrics { id, size, values, nulls, nans, lower, upper }| {
            (id, Statistics { counts: [size, values, nulls, nans], bounds: [lower, upper] })
        };
        let newest_delete = group.deletes.iter().map(|file| file.entry.sequence).max();
        let new = NewFile {
            path: file.path,
            content: if group.form.is_some() { Content::PositionDeletes } else { Content::Data },
            partition: group.partition.clone(),
            sequence: group.form.and(newest_delete).unwrap_or(self.sequence),
            size: file.size,
            rows: file.rows as i64,
            columns: file.columns.into_iter().map(statistics).collect(),
            split_offsets: file.split_offsets,
            referenced: file.target,
            vector: file.vector,
        };
        Ok(Arc::new(self.basis.table.describe(new)?))
    }

    fn error_of(&self, error: rows::Error) -> Error {
        match error {
            rows::Error::Store(cause) => {
                cause.downcast().map_or_else(|other| Error::Refused(other.to_string()), |own| *own)
            }
            rows::Error::Corrupt { path, problem } => self
                .basis
                .table
                .locate(&path)
                .map_or_else(|error| error, |place| lake::Error::Corrupt { place, problem })
                .into(),
            rows::Error::Mismatch(problem) => Error::Mismatch(problem),
            other => Error::Refused(other.to_string()),
        }
    }
}
