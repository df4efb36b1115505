//! Sorted runs on a disk, and their merge. A run's file has no name, so it is gone however its process ends.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{BufReader, BufWriter, Seek};
use std::path::Path;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryArray, RecordBatch};
use arrow_ipc::CompressionType;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow_schema::ArrowError;

use super::gather::{Keyed, Place, columns_at, keys_at, with_own_strings};
use crate::read::scan::pipe;
use crate::sizes::{in_slices, plain_bytes};
use crate::{Error, Result, Store};

/// A merge holds one batch of each run, and the ones that its next rows come from.
pub(super) const BATCH_BYTES: u64 = 1 << 20;
pub(super) const BATCH_ROWS: usize = 8_192;

/// Takes the next rows in order, which are at some places in some batches.
pub(super) type Sink<'a> = dyn Fn(&[Keyed], &[Place]) -> Result<()> + 'a;

#[derive(Clone, Copy)]
pub(super) struct Disk<'a> {
    pub store: &'a dyn Store,
    pub folder: &'a Path,
}

impl Disk<'_> {
    pub(super) fn write(self, rows: impl FnOnce(&Sink<'_>) -> Result<()> + Send) -> Result<File> {
        // If that fails, the next error says better why.
        let _ = std::fs::create_dir_all(self.folder);
        let mut file = tempfile::tempfile_in(self.folder).map_err(|cause| self.failed(cause))?;
        let gather = |send: &dyn Fn(_) -> Result<()>| {
            rows(&|batches, places| {
                let mut start = 0;
                in_slices(&columns_at(batches, places)?, BATCH_BYTES, &mut |slice| {
                    let own = &places[start..start + slice[0].len()];
                    start += own.len();
                    // A slice of a list would still hold the elements of all.
                    let columns = if own.len() < places.len() { &columns_at(batches, own)? } else { slice };
                    let keys = [Ok(Arc::new(keys_at(batches, own)) as ArrayRef)].into_iter();
                    let columns: Vec<ArrayRef> =
                        keys.chain(columns.iter().map(with_own_strings)).collect::<Result<_>>()?;
                    send(RecordBatch::try_from_iter_with_nullable(
                        columns.into_iter().map(|column| ("", column, true)),
                    )?)
                })
            })
        };
        let options = IpcWriteOptions::default().try_with_compression(Some(CompressionType::LZ4_FRAME))?;
        let mut writer = None;
        pipe(gather, |batch: RecordBatch| {
            let begin = || StreamWriter::try_new_with_options(BufWriter::new(&file), &batch.schema(), options.clone());
            let mut open = writer.take().map_or_else(begin, Ok).map_err(|cause| self.failed(cause))?;
            open.write(&batch).map_err(|cause| self.failed(cause))?;
            writer = Some(open);
            self.store.advance(0)
        })?;
        writer.map_or(Ok(()), |mut writer| writer.finish()).map_err(|cause| self.failed(cause))?;
        file.rewind().map_err(|cause| self.failed(cause))?;
        Ok(file)
    }

    /// Of rows with equal keys, those of an earlier run come first.
    pub(super) fn merge(self, runs: Vec<File>, sink: &Sink<'_>) -> Result<()> {
        let (mut heap, mut batches, mut places) = (BinaryHeap::new(), Vec::new(), Vec::new());
        for (run, file) in runs.into_iter().enumerate() {
            let mut reader = StreamReader::try_new_buffered(file, None).map_err(|cause| self.failed(cause))?;
            if let Some(batch) = self.next_batch(&mut reader)? {
                heap.push(Reverse(Box::new(Cursor {
                    keys: batch.keys.clone(),
                    run,
                    place: (batches.len(), 0),
                    reader,
                })));
                batches.push(batch);
            }
        }
        let mut bytes_begun = 0;
        loop {
            let Some(mut least) = heap.peek_mut() else { return Ok(()) };
            let cursor = &mut least.0;
            places.push(cursor.place);
            cursor.place.1 += 1;
            if cursor.place.1 < cursor.keys.len() {
                drop(least);
            } else if let Some(batch) = self.next_batch(&mut cursor.reader)? {
                bytes_begun += plain_bytes(&batch.columns);
                (cursor.keys, cursor.place) = (batch.keys.clone(), (batches.len(), 0));
                batches.push(batch);
                drop(least);
            } else {
                PeekMut::pop(least);
            }
            if places.len() == BATCH_ROWS || bytes_begun >= 4 * BATCH_BYTES || heap.is_empty() {
                sink(&batches, &places)?;
                self.store.advance(0)?;
                places.clear();
                let (mut cursors, all) = (heap.into_vec(), std::mem::take(&mut batches));
                for Reverse(cursor) in &mut cursors {
                    batches.push(all[std::mem::replace(&mut cursor.place.0, batches.len())].clone());
                }
                (heap, bytes_begun) = (cursors.into(), 0);
            }
        }
    }

    fn next_batch(self, reader: &mut Reader) -> Result<Option<Keyed>> {
        let batch = reader.next().transpose().map_err(|cause| self.failed(cause))?;
        Ok(batch.map(|batch| Keyed { keys: batch.column(0).as_binary().clone(), columns: batch.columns()[1..].into() }))
    }

    fn failed(self, cause: impl Into<ArrowError>) -> Error {
        let problem = match cause.into() {
            ArrowError::IoError(_, cause) => cause.to_string(),
            other => other.to_string(),
        };
        Error::Spill { folder: self.folder.to_owned(), problem }
    }
}

type Reader = StreamReader<BufReader<File>>;

/// The next row of a run.
struct Cursor {
    keys: BinaryArray,
    run: usize,
    place: Place,
    reader: Reader,
}

impl Ord for Cursor {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        (self.keys.value(self.place.1), self.run).cmp(&(other.keys.value(other.place.1), other.run))
    }
}

impl PartialOrd for Cursor {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cursor {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Cursor {}
