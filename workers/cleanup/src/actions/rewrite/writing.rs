//! Writes and verifies the new files of each group, a few groups at a time.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use icesweep_lake as lake;
use icesweep_lake::manifest::Content;
use icesweep_lake::manifest::replace::{LiveFile, NewFile, Statistics};
use icesweep_rows::{self as rows, ColumnMetrics, DeleteForm, Limits, Store, Written};
use icesweep_settings::{cause_chain, names};

use super::basis::{Basis, Method};
use super::group::{Group, Work, extension, rows_of};
use super::ledger::Ledger;
use super::origin::{Cause, Origin};
use super::resources;
use super::store::GroupStore;
use crate::execute::outputs::Outputs;
use crate::journal::JournalError;
use crate::journal::keep_reason::KeepReason;
use crate::{Error, Job, Phase, Result};

/// A group begins again for each file that it has to leave out, up to this often.
const MOST_LEFT_OUT: usize = 32;
/// Below this, a file would be mostly its footer.
const LEAST_FILE_BYTES: u64 = 4 << 10;

pub(crate) struct Writer<'a> {
    job: &'a Job,
    pub basis: Arc<Basis>,
    pub outputs: Arc<Outputs>,
    must_stop: Arc<AtomicBool>,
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
impl Drop for Writer<'_> {
    fn drop(&mut self) {
        self.must_stop.store(true, Ordering::Relaxed);
    }
}

impl<'a> Writer<'a> {
    pub(super) fn new(job: &'a Job, basis: Arc<Basis>) -> Self {
        Writer { job, outputs: Arc::new(Outputs::new(job, basis.table.clone())), basis, must_stop: Arc::default() }
    }

    /// Returns once nothing writes any more. If it `goes_on`, an error stops no other group.
    pub(super) async fn write(&self, groups: Vec<Group>, goes_on: bool, ledger: &mut Ledger) -> Result<Outcome> {
        let job = self.job;
        let read = groups.iter().flat_map(|group| if group.work == Work::Data { &group.data } else { &group.deletes });
        let rows = read.fold(0, |sum: u64, file| sum.saturating_add(rows_of(file)));
        job.report.begin_in(Phase::Rewrite, "rewriting rows", rows as usize);
        job.journal.permit().await?;
        let paths: Vec<String> = groups.iter().map(|group| self.path_maker(group, group.work.form())()).collect();
        let places = paths.iter().map(|path| self.basis.table.locate(path)).collect::<lake::Result<Vec<_>>>()?;
        self.outputs.reserve(&places).await?;

        let writes = groups.into_iter().zip(paths).map(async |(mut group, path)| {
            let mut left_out = LeftOut::new();
            let outcome = self.write_group(&mut group, path, &mut left_out).await;
            (group, left_out, outcome)
        });
        // More than there are cores, since a small group mostly waits for storage.
        let at_once = std::thread::available_parallelism().map_or(1, usize::from) * 4;
        let (mut writes, mut outcome) = (futures::stream::iter(writes).buffer_unordered(at_once), Outcome::default());
        while let Some((group, left_out, written)) = writes.next().await {
            for (files, reason) in left_out {
                ledger.keep(KeepReason::Inexact, files.iter().map(|file| file.entry.size));
                ledger.not_rewritten.push(reason);
            }
            match written {
                Ok(Some(copied)) => {
                    ledger.count("row-groups-copied", copied);
                    outcome.finished.push(group);
                }
                Ok(None) => {}
                Err(fault) if fault.damaged_file().is_some() => {
                    ledger.keep(KeepReason::Failed, group.inputs().iter().map(|file| file.entry.size));
                    ledger.failed_files.push(cause_chain(&fault));
                    outcome.faults.push(fault);
                }
                Err(error) => {
                    let is_worse = matches!(error, Error::Mismatch(_));
                    self.must_stop.fetch_or(is_worse || !goes_on, Ordering::Relaxed);
                    outcome.error = outcome.error.take().filter(|_| !is_worse).or(Some(error));
                }
            }
        }
        Ok(outcome)
    }

    /// Returns how many row groups it copied, or `None` if too little of the group can be rewritten exactly.
    async fn write_group(&self, group: &mut Group, first_path: String, left_out: &mut LeftOut) -> Result<Option<u64>> {
        let store = self.store(group, group.work.form(), Some(first_path));
        loop {
            if self.must_stop.load(Ordering::Relaxed) {
                return Err(JournalError::Stopped.into());
            }
            let problem = match self.try_once(group, &store).await? {
                Ok(written) => {
                    let copied = written.iter().map(|file| file.copied.len() as u64).sum();
                    group.outputs = match group.deletes.iter().map(|file| file.entry.sequence).max() {
                        Some(newest) if group.work != Work::Data => {
                            self.describe(group, written, Content::PositionDeletes, newest)
                        }
                        _ => self.describe(group, written, Content::Data, group.sequence),
                    }?;
                    return Ok(Some(copied));
                }
                Err(problem @ (rows::Error::Inexact { .. } | rows::Error::Unknown(_) | rows::Error::Misplaced(_))) => {
                    problem
                }
                Err(other) => return Err(self.error_of(other)),
            };
            let is_at_fault =
                |file: &Arc<LiveFile>| matches!(&problem, rows::Error::Inexact { path, .. } if *path == file.path);
            let can_go_without = group.work == Work::Data && left_out.len() < MOST_LEFT_OUT;
            let Some(file) = group.data.iter().find(|file| can_go_without && is_at_fault(file)).cloned() else {
                let label = group.types.label(&group.partition);
                let place = if label.is_empty() { label } else { format!("in {label}, ") };
                left_out.push((group.inputs().to_vec(), format!("{place}{problem}")));
                return Ok(None);
            };
            left_out.push((vec![file.clone()], problem.to_string()));
            if !group.leave_out(&file) {
                return Ok(None);
            }
        }
    }

    async fn try_once(&self, group: &Group, store: &Arc<dyn Store>) -> Result<rows::Result<Vec<Written>>> {
        let files = match group.for_reading(&self.basis.schema) {
            Ok(files) => files,
            Err(problem) => return Ok(Err(problem)),
        };
        let (basis, store, work, bytes) = (self.basis.clone(), store.clone(), group.work, group.input_bytes());
        let wanted = match (work, &basis.order) {
            (Work::Data, Some(_)) => basis.data.memory_wanted_to_sort(&files, bytes),
            (Work::Data, None) => basis.data.memory_wanted(&files, bytes),
            (Work::Deletes(_), _) => basis.deletes.memory_wanted(&files, bytes),
            (Work::Fold(_), _) => basis.deletes.memory_wanted(&files, group.estimate.bytes),
        };
        let share = resources::reserve(self.job, bytes, wanted).await?;
        let limits = Limits {
            target_bytes: group.origin.target_bytes.max(LEAST_FILE_BYTES),
            memory_bytes: share.bytes,
            verifies: basis.terms.verifies,
            copies: basis.terms.method == Some(Method::Merge { copies: true }),
        };
        on_a_thread(move || {
            let _share = share;
            match (work.form(), &basis.order) {
                (Some(form), _) => basis.deletes.merge_deletes(&store, &files, form, limits),
                (None, Some(order)) => basis.data.sort(&store, &files, (order, resources::spill_folder()), limits),
                (None, None) => basis.data.merge(&store, &files, limits),
            }
        })
        .await
    }

    /// Its new files are deletes of this `form`, or else data. The first may have a path that is reserved already.
    pub(super) fn store(&self, group: &Group, form: Option<DeleteForm>, first_path: Option<String>) -> Arc<dyn Store> {
        Arc::new(GroupStore {
            table: self.basis.table.clone(),
            journal: self.job.journal.clone(),
            report: self.job.report.clone(),
            outputs: self.outputs.clone(),
            runtime: tokio::runtime::Handle::current(),
            must_stop: self.must_stop.clone(),
            first_path: Mutex::new(first_path),
            new_path: Box::new(self.path_maker(group, form)),
        })
    }

    fn path_maker(&self, group: &Group, form: Option<DeleteForm>) -> impl Fn() -> String + Send + Sync + use<> {
        let (basis, types, partition) = (self.basis.clone(), group.types.clone(), group.partition.clone());
        let origin = form.map_or(group.origin, |_| Origin { cause: Cause::Deletes, order: None, ..group.origin });
        move || basis.path(&types, &partition, &origin.new_name(extension(form)))
    }

    pub(super) fn describe(
        &self,
        group: &Group,
        written: Vec<Written>,
        content: Content,
        sequence: i64,
    ) -> Result<Vec<Arc<LiveFile>>> {
        let statistics = |ColumnMetrics { id, size, values, nulls, nans, lower, upper }| {
            (id, Statistics { counts: [size, values, nulls, nans], bounds: [lower, upper] })
        };
        let new = |file: Written| NewFile {
            path: file.path,
            content,
            partition: group.partition.clone(),
            sequence,
            size: file.size,
            rows: file.rows as i64,
            columns: file.columns.into_iter().map(statistics).collect(),
            split_offsets: file.split_offsets,
            sort_order_id: self.basis.order_id.filter(|_| content == Content::Data),
            referenced: file.target,
            vector: file.vector,
        };
        written.into_iter().map(|file| Ok(Arc::new(self.basis.table.describe(new(file).into())?))).collect()
    }

    pub(super) fn error_of(&self, error: rows::Error) -> Error {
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
            spill @ rows::Error::Spill { .. } => Error::Refused(format!(
                "{spill}; give the worker a --spill-dir that it can write to and that has room, or sort less at once with {}",
                names::TASK_SIZE.name
            )),
            other => Error::Refused(other.to_string()),
        }
    }
}

/// Keeps blocking work off the threads that send heartbeats.
pub(super) async fn on_a_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(done) => Ok(done),
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_)) => Err(JournalError::Stopped.into()),
    }
}
