//! One Parquet file that is being written. Its columns are encoded side by side.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use arrow_array::ArrayRef;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, compute_leaves};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use rayon::prelude::*;

use super::copied::{Chunk, CopiedRowGroup};
use super::format::Format;
use super::metrics::{self, Tally, Written};
use crate::{Result, Store, Upload};

pub(super) struct OpenFile<'a> {
    format: &'a Format,
    path: String,
    file: SerializedFileWriter<Sink>,
    /// The library cannot write them for only some row groups.
    has_page_indexes: bool,
    copied: BTreeMap<usize, Vec<i32>>,
    /// Of the row group in memory, one for each leaf.
    writers: Vec<ArrowColumnWriter>,
    tallies: Vec<Tally>,
    /// Of the row group in memory.
    buffered_tallies: Vec<Tally>,
    pub buffered_rows: u64,
}

struct Sink(Box<dyn Upload>);

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<'a> OpenFile<'a> {
    pub(super) fn create(store: &dyn Store, format: &'a Format, has_page_indexes: bool) -> Result<Self> {
        let (path, upload) = store.create()?;
        let file =
            SerializedFileWriter::new(Sink(upload), format.parquet.clone(), format.writer_properties(&[]).into())?;
        let (copied, writers, buffered_tallies, buffered_rows) = Default::default();
        let tallies = empty_tallies(format);
        Ok(OpenFile { format, path, file, has_page_indexes, copied, writers, tallies, buffered_tallies, buffered_rows })
    }

    pub(super) fn write(&mut self, columns: &[ArrayRef], properties: &Arc<WriterProperties>) -> Result<()> {
        if self.writers.is_empty() {
            self.writers = self.format.column_writers(properties.clone())?;
            self.buffered_tallies = empty_tallies(self.format);
        }
        let (mut writers, mut tallies, mut tasks) = (&mut self.writers[..], &mut self.buffered_tallies[..], Vec::new());
        for ((field, arrow_field), array) in self.format.fields.iter().zip(self.format.arrow.fields()).zip(columns) {
            let (own_writers, own_tallies);
            (own_writers, writers) = writers.split_at_mut(metrics::leaf_count(field));
            (own_tallies, tallies) = tallies.split_at_mut(own_writers.len());
            tasks.push((field, arrow_field, array, own_writers, own_tallies));
        }
        // The largest first, so that no core waits long for the last.
        tasks.sort_by_cached_key(|(.., writers, _)| Reverse(estimated_bytes(writers)));
        tasks.into_iter().par_bridge().try_for_each(|(field, arrow_field, array, writers, tallies)| {
            metrics::count(field, array, None, tallies);
            let leaves = compute_leaves(arrow_field, array)?;
            writers.par_iter_mut().zip(leaves).try_for_each(|(writer, leaf)| writer.write(&leaf))
        })?;
        self.buffered_rows += columns.first().map_or(0, |column| column.len() as u64);
        Ok(())
    }

    /// Too high, since each column's last page and its dictionary are not compressed yet.
    pub(super) fn buffered_bytes(&self) -> u64 {
        estimated_bytes(&self.writers)
    }

    pub(super) fn memory_bytes(&self) -> u64 {
        self.writers.iter().map(|writer| writer.memory_size() as u64).sum()
    }

    pub(super) fn flushed_bytes(&self) -> u64 {
        self.file.bytes_written() as u64
    }

    pub(super) fn end_row_group(&mut self) -> Result<()> {
        if std::mem::take(&mut self.buffered_rows) == 0 {
            return Ok(());
        }
        let chunks = std::mem::take(&mut self.writers).into_par_iter().map(ArrowColumnWriter::close);
        let chunks: Vec<_> = chunks.collect::<Result<_, ParquetError>>()?;
        let mut group = self.file.next_row_group()?;
        let tallies = std::mem::take(&mut self.buffered_tallies);
        for (chunk, tally) in chunks.into_iter().zip(&tallies) {
            append(chunk, tally, &mut group, self.has_page_indexes)?;
        }
        group.close()?;
        self.absorb(tallies);
        Ok(())
    }

    pub(super) fn copy(&mut self, copied: CopiedRowGroup) -> Result<()> {
        self.end_row_group()?;
        self.copied.insert(self.file.flushed_row_groups().len(), copied.encoded);
        let mut group = self.file.next_row_group()?;
        copied.file.with_chunks(copied.index, |source| {
            Ok(copied.chunks.into_iter().zip(&copied.tallies).try_for_each(|(chunk, tally)| match chunk {
                Chunk::Stored(stored) => group.append_column(source, *stored),
                Chunk::Encoded(writer) => append(writer.close()?, tally, &mut group, self.has_page_indexes),
            })?)
        })?;
        group.close()?;
        self.absorb(copied.tallies);
        Ok(())
    }

    fn absorb(&mut self, of_row_group: Vec<Tally>) {
        self.tallies.iter_mut().zip(of_row_group).for_each(|(tally, more)| tally.absorb(more));
    }

    pub(super) fn finish(mut self) -> Result<Written> {
        self.end_row_group()?;
        let metadata = self.file.finish()?;
        let groups = metadata.row_groups();
        let columns = self.format.leaves.iter().zip(&self.tallies).enumerate().filter_map(|(index, (leaf, tally))| {
            tally.metrics(leaf.id, groups.iter().map(|group| group.column(index).compressed_size()).sum(), leaf.mode)
        });
        let written = Written {
            size: self.flushed_bytes(),
            rows: metadata.file_metadata().num_rows() as u64,
            split_offsets: groups.iter().map(|group| group.column(0).byte_range().0 as i64).collect(),
            columns: columns.collect(),
            path: self.path,
            copied: self.copied,
            ..Written::default()
        };
        self.file.inner_mut().0.finish().map(|()| written)
    }
}

fn append(
    mut chunk: ArrowColumnChunk,
    tally: &Tally,
    group: &mut SerializedRowGroupWriter<'_, Sink>,
    has_page_indexes: bool,
) -> Result<(), ParquetError> {
    let close = chunk.close_mut();
    if !has_page_indexes {
        (close.column_index, close.offset_index) = (None, None);
    }
    // The library's bounds leave NaN out. Engines that take it for the greatest number would pass over such rows.
    if let Some(statistics) = close.metadata.statistics().filter(|_| tally.has_nans()) {
        let unbounded = match statistics {
            Statistics::Float(own) => Statistics::float(None, None, None, own.null_count_opt(), false),
            other => Statistics::double(None, None, None, other.null_count_opt(), false),
        };
        close.metadata = close.metadata.clone().into_builder().set_statistics(unbounded).build()?;
        close.column_index = None;
    }
    chunk.append_to_row_group(group)
}

fn empty_tallies(format: &Format) -> Vec<Tally> {
    format.leaves.iter().map(|_| Tally::default()).collect()
}

fn estimated_bytes(writers: &[ArrowColumnWriter]) -> u64 {
    writers.iter().map(|writer| writer.get_estimated_total_bytes() as u64).sum()
}
