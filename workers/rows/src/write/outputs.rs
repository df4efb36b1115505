//! Cuts a stream of rows into row groups and files of the sizes that are asked for.

use std::sync::Arc;

use arrow_array::ArrayRef;
use parquet::file::properties::WriterProperties;

use super::copied::CopiedRowGroup;
use super::dictionary;
use super::file::OpenFile;
use super::format::Format;
use super::metrics::Written;
use crate::sizes::{in_slices, plain_bytes};
use crate::{Limits, Result, Store};

/// The most that is encoded in one step. The encoder looks at a page's size only between steps.
const STEP_BYTES: u64 = 4 << 20;
/// How far a column's unfinished page and dictionary can put the encoder's estimate out.
const SLACK_BYTES: u64 = 3 << 20;

pub(crate) struct Outputs<'a> {
    store: &'a dyn Store,
    format: &'a Format,
    limits: Limits,
    /// An estimate.
    rows_left: u64,
    /// The first batches wait here, with their rows and bytes, until they show which columns suit a dictionary.
    sample: (Vec<Vec<ArrayRef>>, usize, u64),
    properties: Option<Arc<WriterProperties>>,
    open: Option<OpenFile<'a>>,
    has_page_indexes: bool,
    /// Of the latest row group.
    bytes_per_row: Option<f64>,
    written: Vec<Written>,
}

impl<'a> Outputs<'a> {
    pub(crate) fn new(store: &'a dyn Store, format: &'a Format, limits: Limits, rows_left: u64) -> Self {
        let (sample, properties, open, bytes_per_row, written) = Default::default();
        Outputs {
            store,
            format,
            limits,
            rows_left,
            sample,
            properties,
            open,
            has_page_indexes: true,
            bytes_per_row,
            written,
        }
    }

    pub(crate) fn write(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        if let Some(properties) = self.properties.clone() {
            return self.write_in_steps(&columns, &properties);
        }
        let (batches, rows, bytes) = &mut self.sample;
        (*rows, *bytes) = (*rows + row_count(&columns), *bytes + plain_bytes(&columns));
        batches.push(columns);
        if *rows >= dictionary::SAMPLE_ROWS || *bytes >= STEP_BYTES || batches.len() >= 64 {
            self.write_sample()?;
        }
        Ok(())
    }

    /// All that are copied must agree on having page indexes, and those without must not come after other rows.
    pub(crate) fn copy(&mut self, copied: CopiedRowGroup) -> Result<()> {
        self.write_sample()?;
        self.has_page_indexes = copied.has_page_indexes();
        let (mut file, target) = (self.take_open()?, self.limits.target_bytes);
        let (rows, bytes) = copied.size();
        file.end_row_group()?;
        if file.flushed_bytes() >= target / 4 * 3 && file.flushed_bytes() + bytes > target / 4 * 5 {
            self.written.push(file.finish()?);
            file = self.take_open()?;
        }
        file.copy(copied)?;
        self.rows_left = self.rows_left.saturating_sub(rows);
        self.bytes_per_row = Some(bytes as f64 / rows as f64);
        self.finish_if_full(file)
    }

    pub(crate) fn finish(mut self) -> Result<Vec<Written>> {
        self.write_sample()?;
        self.written.extend(self.open.map(OpenFile::finish).transpose()?);
        Ok(self.written)
    }

    fn write_sample(&mut self) -> Result<()> {
        let (batches, ..) = std::mem::take(&mut self.sample);
        if batches.is_empty() {
            return Ok(());
        }
        let properties = Arc::new(self.format.writer_properties(&dictionary::choose(&batches)));
        self.properties = Some(properties.clone());
        batches.iter().try_for_each(|columns| self.write_in_steps(columns, &properties))
    }

    fn write_in_steps(&mut self, columns: &[ArrayRef], properties: &Arc<WriterProperties>) -> Result<()> {
        let step = STEP_BYTES.min(self.limits.target_bytes.min(self.format.row_group_bytes) / 8);
        in_slices(columns, step, &mut |slice| self.write_step(slice, properties))
    }

    fn write_step(&mut self, columns: &[ArrayRef], properties: &Arc<WriterProperties>) -> Result<()> {
        let mut file = self.take_open()?;
        file.write(columns, properties)?;
        self.rows_left = self.rows_left.saturating_sub(row_count(columns) as u64);
        if self.is_row_group_full(&file) {
            let (rows, before) = (file.buffered_rows, file.flushed_bytes());
            file.end_row_group()?;
            self.bytes_per_row = Some((file.flushed_bytes() - before) as f64 / rows as f64);
            return self.finish_if_full(file);
        }
        self.open = Some(file);
        Ok(())
    }

    fn take_open(&mut self) -> Result<OpenFile<'a>> {
        self.open.take().map_or_else(|| OpenFile::create(self.store, self.format, self.has_page_indexes), Ok)
    }

    fn finish_if_full(&mut self, file: OpenFile<'a>) -> Result<()> {
        match file.flushed_bytes() >= self.limits.target_bytes / 10 * 9 && !self.is_nearly_done(&file) {
            true => self.written.push(file.finish()?),
            false => self.open = Some(file),
        }
        Ok(())
    }

    fn is_row_group_full(&self, file: &OpenFile<'_>) -> bool {
        let bytes = self.buffered_bytes(file);
        bytes >= self.format.row_group_bytes
            || file.memory_bytes() >= self.limits.memory_bytes
            || (file.flushed_bytes() + bytes >= self.limits.target_bytes && !self.is_nearly_done(file))
    }

    /// Goes by the last row group where there is one, since the encoder's own estimate is far too high for small files.
    fn buffered_bytes(&self, file: &OpenFile<'_>) -> u64 {
        let most = file.buffered_bytes();
        let least = most.saturating_sub(SLACK_BYTES * self.format.leaves.len() as u64);
        self.bytes_per_row.map_or(most, |each| ((each * file.buffered_rows as f64) as u64).clamp(least, most))
    }

    /// A file takes a short tail too, which would otherwise be one more small file.
    fn is_nearly_done(&self, file: &OpenFile<'_>) -> bool {
        let each = self.bytes_per_row.unwrap_or_else(|| file.buffered_bytes() as f64 / file.buffered_rows as f64);
        let whole = (file.flushed_bytes() + self.buffered_bytes(file)) as f64 + each * self.rows_left as f64;
        whole < self.limits.target_bytes as f64 * 1.25
    }
}

fn row_count(columns: &[ArrayRef]) -> usize {
    columns.first().map_or(0, |column| column.len())
}
