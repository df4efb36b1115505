//! Lets the blocking code that rewrites rows reach a table's storage.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use futures::StreamExt;
use icesweep_lake::storage::PART_BYTES;
use icesweep_lake::{self as lake, Table};
use icesweep_rows::{self as rows, Fetch, Store, Upload};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::execute::outputs::Outputs;
use crate::journal::JournalError;
use crate::{Error, Journal, Report};

/// For one group.
pub(super) struct GroupStore {
    pub table: Arc<Table>,
    pub journal: Arc<dyn Journal>,
    pub report: Arc<Report>,
    pub outputs: Arc<Outputs>,
    pub runtime: Handle,
    pub must_stop: Arc<AtomicBool>,
    /// A path that is reserved already, which spares most groups a call to the coordinator.
    pub first_path: Mutex<Option<String>>,
    pub new_path: Box<dyn Fn() -> String + Send + Sync>,
}

fn passed_on(error: impl Into<Error>) -> rows::Error {
    rows::Error::Store(Box::new(error.into()))
}

fn wait_for<T>(runtime: &Handle, task: JoinHandle<lake::Result<T>>) -> rows::Result<T> {
    match runtime.block_on(task).map_err(tokio::task::JoinError::try_into_panic) {
        Ok(outcome) => outcome.map_err(passed_on),
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_)) => Err(passed_on(JournalError::Stopped)),
    }
}

impl Store for GroupStore {
    fn fetch(&self, path: &str, range: Range<u64>) -> Fetch {
        let (table, path, runtime) = (self.table.clone(), path.to_owned(), self.runtime.clone());
        let read = runtime.spawn(async move { table.storage.read_range(&table.locate(&path)?, range).await });
        Box::new(move || wait_for(&runtime, read).map(Bytes::from))
    }

    fn create(&self) -> rows::Result<(String, Box<dyn Upload>)> {
        let reserved = self.first_path.lock().unwrap_or_else(PoisonError::into_inner).take();
        let path = reserved.clone().unwrap_or_else(&self.new_path);
        let place = self.table.locate(&path).map_err(passed_on)?;
        if reserved.is_none() {
            self.runtime.block_on(self.outputs.reserve(std::slice::from_ref(&place))).map_err(passed_on)?;
        }
        let (sender, receiver) = mpsc::channel(1);
        let parts = futures::stream::unfold(receiver, async |mut receiver| {
            let part = receiver.recv().await.ok_or_else(|| io::Error::other("the file was given up"));
            part.transpose().map(|part| (part, receiver))
        });
        let storage = self.table.storage.clone();
        let write = self.runtime.spawn(async move { storage.write_parts(&place, parts.fuse().boxed()).await });
        Ok((
            path,
            Box::new(PartUpload { runtime: self.runtime.clone(), part: Vec::new(), open: Some((sender, write)) }),
        ))
    }

    fn advance(&self, rows: usize) -> rows::Result<()> {
        self.report.advance(rows);
        if self.must_stop.load(Ordering::Relaxed) {
            return Err(passed_on(JournalError::Stopped));
        }
        match self.journal.lease_term() {
            Some(_) => Ok(()),
            None => self.runtime.block_on(self.journal.permit()).map_err(passed_on),
        }
    }
}

/// `None` ends the file.
type Parts = mpsc::Sender<Option<Bytes>>;

struct PartUpload {
    runtime: Handle,
    part: Vec<u8>,
    open: Option<(Parts, JoinHandle<lake::Result<()>>)>,
}

impl PartUpload {
    fn send(&mut self, part: Option<Bytes>) -> rows::Result<()> {
        let is_last = part.is_none();
        let is_sent = self.open.as_ref().is_some_and(|(parts, _)| self.runtime.block_on(parts.send(part)).is_ok());
        if is_sent && !is_last { Ok(()) } else { self.end() }
    }

    /// Gives the write's own outcome.
    fn end(&mut self) -> rows::Result<()> {
        let (parts, write) = self.open.take().ok_or_else(|| rows::Error::Encoding("the file has ended".to_owned()))?;
        drop(parts);
        wait_for(&self.runtime, write)
    }
}

impl Upload for PartUpload {
    fn write(&mut self, mut bytes: &[u8]) -> rows::Result<()> {
        while self.part.len() + bytes.len() >= PART_BYTES {
            let fitting;
            (fitting, bytes) = bytes.split_at(PART_BYTES - self.part.len());
            self.part.reserve_exact(fitting.len());
            self.part.extend_from_slice(fitting);
            let full = std::mem::replace(&mut self.part, Vec::with_capacity(PART_BYTES));
            self.send(Some(full.into()))?;
        }
        self.part.extend_from_slice(bytes);
        Ok(())
    }

    fn finish(&mut self) -> rows::Result<()> {
        let last = std::mem::take(&mut self.part);
        if !last.is_empty() {
            self.send(Some(last.into()))?;
        }
        self.send(None)
    }
}

/// A write that went on could make the file again after it had been deleted.
impl Drop for PartUpload {
    fn drop(&mut self) {
        let _ = self.end();
    }
}
