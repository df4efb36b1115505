//! One Parquet file: its footer, and its rows in batches.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, PoisonError};

use arrow_array::ArrayRef;
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::column::page::{PageIterator, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    FooterTail, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::file::serialized_reader::SerializedPageReader;
use roaring::RoaringTreemap;

use super::columns::{Columns, Node};
use super::windows::{Source, Windows};
use crate::{Error, File, Result, Store};

/// A file up to this size takes one request.
const WHOLE_BYTES: u64 = 8 << 20;
const TAIL_BYTES: u64 = 256 << 10;
const LARGEST_FOOTER: usize = 256 << 20;
/// For all the columns of a row group.
const WINDOW_BYTES: u64 = 12 << 20;
const BATCH_BYTES: i64 = 4 << 20;
const BATCH_ROWS: i64 = 8_192;

pub(crate) struct ParquetFile {
    pub(super) source: Arc<Source>,
    /// Set for a small file.
    whole: Option<Bytes>,
    pub(super) metadata: ParquetMetaData,
    /// The position of each row group's first row, and then the count of rows.
    starts: Vec<u64>,
    columns: Columns,
    pub size: u64,
}

pub(crate) struct Batch {
    /// The position of its first row in the file.
    pub start: u64,
    pub rows: usize,
    /// One for each top-level column, unless that was not asked for.
    pub columns: Vec<Option<ArrayRef>>,
}

/// What [`ParquetFile::open`] needs. The recorded size of a small file need not be right.
pub(super) fn first_range(file: &File) -> Range<u64> {
    if file.size < WHOLE_BYTES { 0..WHOLE_BYTES } else { file.size - TAIL_BYTES..file.size }
}

impl ParquetFile {
    pub(super) fn open(store: &Arc<dyn Store>, file: &File, first: Bytes) -> Result<Self> {
        let path = &file.path;
        let tail = first.last_chunk().and_then(|tail| FooterTail::try_new(tail).ok());
        let tail = tail.ok_or_else(|| Error::corrupt(path, "it does not end as a Parquet file does"))?;
        if tail.is_encrypted_footer() {
            return Err(Error::inexact(path, "it is encrypted"));
        }
        let (length, size) = (tail.metadata_length() + 8, first_range(file).start + first.len() as u64);
        let footer = match first.len().checked_sub(length) {
            Some(start) => first.slice(start..),
            None if length as u64 <= size && length <= LARGEST_FOOTER => {
                store.fetch(path, size - length as u64..size)()?
            }
            None => return Err(Error::corrupt(path, format!("its footer claims {length} bytes"))),
        };
        let source = Arc::new(Source { store: store.clone(), path: path.clone(), failure: Default::default() });
        let (metadata, columns) = decoding(&source, || {
            // A copied chunk needs them whole.
            let options = ParquetMetaDataOptions::new().with_encoding_stats_as_mask(false);
            let metadata = ParquetMetaDataReader::decode_metadata_with_options(&footer[..length - 8], Some(&options))?;
            Columns::of(metadata.file_metadata().schema_descr()).map(|columns| (metadata, columns))
        })?;
        let ends = metadata.row_groups().iter().scan(0, |end: &mut u64, group| {
            *end = end.saturating_add(group.num_rows() as u64);
            Some(*end)
        });
        let starts: Vec<u64> = std::iter::once(0).chain(ends).collect();
        if starts.last().and_then(|rows| i64::try_from(*rows).ok()) != Some(metadata.file_metadata().num_rows()) {
            return Err(Error::corrupt(path, "its row groups do not add up to its count of rows"));
        }
        Ok(ParquetFile { source, whole: (file.size < WHOLE_BYTES).then_some(first), metadata, starts, columns, size })
    }

    pub(crate) fn path(&self) -> &str {
        &self.source.path
    }

    pub(crate) fn nodes(&self) -> &[Node] {
        &self.columns.nodes
    }

    pub(crate) fn rows(&self) -> u64 {
        self.metadata.file_metadata().num_rows() as u64
    }

    pub(crate) fn row_groups(&self) -> &[RowGroupMetaData] {
        self.metadata.row_groups()
    }

    /// The positions of a row group's rows.
    pub(crate) fn span(&self, row_group: usize) -> Range<u64> {
        let start = self.starts[row_group];
        start..self.starts.get(row_group + 1).copied().unwrap_or(start)
    }

    /// Decodes the top-level columns at the positions `wanted`, which must rise, or else all.
    pub(crate) fn read(&self, wanted: Option<&[usize]>, each: impl FnMut(Batch) -> Result<()>) -> Result<()> {
        self.read_some(wanted, 0..usize::MAX, None, each)
    }

    pub(crate) fn read_row_group(
        &self,
        index: usize,
        wanted: Option<&[usize]>,
        each: impl FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        self.read_some(wanted, index..index + 1, None, each)
    }

    /// Decodes only the rows at `positions`. A batch's `start` then counts only those.
    pub(crate) fn read_at(&self, positions: &RoaringTreemap, each: impl FnMut(Batch) -> Result<()>) -> Result<()> {
        self.read_some(None, 0..usize::MAX, Some(positions), each)
    }

    fn read_some(
        &self,
        wanted: Option<&[usize]>,
        row_groups: Range<usize>,
        positions: Option<&RoaringTreemap>,
        mut each: impl FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        let all: Vec<usize> = (0..self.nodes().len()).collect();
        let (wanted, Columns { bare, hint, .. }) = (wanted.unwrap_or(&all), &self.columns);
        let mask = ProjectionMask::roots(bare, wanted.iter().copied());
        let levels = decoding(&self.source, || parquet_to_arrow_field_levels(bare, mask, Some(hint)))?;
        let mut start = self.span(row_groups.start).start;
        for (index, group) in self.row_groups().iter().enumerate().take(row_groups.end).skip(row_groups.start) {
            let span = self.span(index);
            let selection = positions.map(|positions| selection(positions, &span));
            let end = start + selection.as_ref().map_or(span.end - span.start, |some| some.row_count() as u64);
            if start == end {
                continue;
            }
            let mut batches = decoding(&self.source, || {
                let pages = RowGroup { file: self, group };
                ParquetRecordBatchReader::try_new_with_row_groups(&levels, &pages, batch_rows(group), selection)
            })?;
            while let Some(batch) = decoding(&self.source, || Ok(batches.next().transpose()?))? {
                let mut columns = vec![None; all.len()];
                wanted.iter().zip(batch.columns()).for_each(|(index, array)| columns[*index] = Some(array.clone()));
                self.source.store.advance(0)?;
                each(Batch { start, rows: batch.num_rows(), columns })?;
                start += batch.num_rows() as u64;
            }
            if start != end {
                return Err(Error::corrupt(self.path(), "a row group does not hold as many rows as it records"));
            }
        }
        Ok(())
    }
}

/// Those of `positions` that are in the row group which holds the rows `span`.
fn selection(positions: &RoaringTreemap, span: &Range<u64>) -> RowSelection {
    let mut positions = positions.iter();
    positions.advance_to(span.start);
    let rows = positions.take_while(|position| *position < span.end).map(|position| (position - span.start) as usize);
    RowSelection::from_consecutive_ranges(rows.map(|row| row..row + 1), (span.end - span.start) as usize)
}

/// The decoder may panic on a corrupt file.
pub(super) fn decoding<T>(source: &Source, work: impl FnOnce() -> Result<T, ParquetError>) -> Result<T> {
    let problem = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it cannot be decoded".to_owned(),
    };
    let failure = source.failure.lock().unwrap_or_else(PoisonError::into_inner).take();
    Err(failure.unwrap_or_else(|| Error::corrupt(&source.path, problem)))
}

/// Fewer where rows are wide. A value takes up to 16 bytes in memory, however few it takes in the file.
fn batch_rows(group: &RowGroupMetaData) -> usize {
    let sizes =
        group.columns().iter().map(|chunk| chunk.uncompressed_size().max(chunk.num_values().saturating_mul(16)));
    let row_bytes = sizes.fold(0, i64::saturating_add) / group.num_rows();
    (BATCH_BYTES / row_bytes.max(1)).min(group.num_rows()).clamp(1, BATCH_ROWS) as usize
}

struct RowGroup<'a> {
    file: &'a ParquetFile,
    group: &'a RowGroupMetaData,
}

impl RowGroups for RowGroup<'_> {
    fn num_rows(&self) -> usize {
        self.group.num_rows() as usize
    }

    fn column_chunks(&self, index: usize) -> Result<Box<dyn PageIterator>, ParquetError> {
        let (chunk, rows) = (self.group.column(index), self.num_rows());
        let pages: Box<dyn PageReader> = match &self.file.whole {
            Some(whole) => Box::new(SerializedPageReader::new(Arc::new(whole.clone()), chunk, rows, None)?),
            None => {
                let (start, length) = chunk.byte_range();
                // Each column gets its share, so that all need about as many requests.
                let share = length as f64 / self.group.compressed_size().max(1) as f64;
                let width = ((WINDOW_BYTES as f64 * share) as u64).clamp(32 << 10, WINDOW_BYTES);
                let windows = Windows::new(self.file.source.clone(), start..start.saturating_add(length), width);
                Box::new(SerializedPageReader::new(Arc::new(windows), chunk, rows, None)?)
            }
        };
        Ok(Box::new(Pages(Some(pages))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.group))
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.file.metadata
    }
}

struct Pages(Option<Box<dyn PageReader>>);

impl Iterator for Pages {
    type Item = Result<Box<dyn PageReader>, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for Pages {}
