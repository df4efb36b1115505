//! A row group whose chunks go into a new file as they are. Only its row lineage is encoded.

use std::sync::Arc;

use arrow_array::ArrayRef;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, compute_leaves};
use parquet::basic::Type as Physical;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;

use super::format::{Format, Leaf};
use super::metrics::{self, Mode, Tally};
use crate::read::chunks::extremes;
use crate::read::file::ParquetFile;
use crate::table::types::Primitive;
use crate::{Result, Schema};

pub(crate) struct CopiedRowGroup {
    pub(super) file: Arc<ParquetFile>,
    pub(super) index: usize,
    pub(super) chunks: Vec<ColumnCloseResult>,
    /// For the leaves that come after those of `chunks`.
    pub(super) writers: Vec<ArrowColumnWriter>,
    pub(super) tallies: Vec<Tally>,
}

impl CopiedRowGroup {
    /// Also returns the positions of the top-level fields whose values [`Self::add`] must be given.
    pub(crate) fn new(
        (schema, format): (&Schema, &Format),
        (file, index): (Arc<ParquetFile>, usize),
        chunks: Vec<ColumnCloseResult>,
    ) -> Result<(Self, Vec<usize>)> {
        let (mut tallies, mut wanted) = (Vec::new(), Vec::new());
        for (position, field) in format.fields.iter().enumerate() {
            let leaves = tallies.len()..tallies.len() + metrics::leaf_count(field);
            let of_leaf = |leaf: usize| tally_of_footer(schema, &format.leaves[leaf], &chunks.get(leaf)?.metadata);
            match leaves.clone().map(of_leaf).collect::<Option<Vec<_>>>() {
                Some(known) => tallies.extend(known),
                None => {
                    tallies.extend(leaves.map(|_| Tally::default()));
                    wanted.push(position);
                }
            }
        }
        let plain = format.writer_properties(&vec![false; tallies.len()]);
        let writers = format.column_writers(plain.into())?.split_off(chunks.len());
        Ok((CopiedRowGroup { file, index, chunks, writers, tallies }, wanted))
    }

    /// Takes the next rows of the top-level field at `position`.
    pub(crate) fn add(&mut self, format: &Format, position: usize, values: &ArrayRef) -> Result<()> {
        let first: usize = format.fields[..position].iter().map(metrics::leaf_count).sum();
        metrics::count(&format.fields[position], values, None, &mut self.tallies[first..]);
        if let Some(encoded) = first.checked_sub(self.chunks.len()) {
            let leaves = compute_leaves(&format.arrow.fields[position], values)?;
            self.writers[encoded..].iter_mut().zip(leaves).try_for_each(|(writer, leaf)| writer.write(&leaf))?;
        }
        Ok(())
    }

    pub(super) fn has_page_indexes(&self) -> bool {
        self.chunks.iter().all(|chunk| chunk.offset_index.is_some())
    }

    /// Its rows and its bytes.
    pub(super) fn size(&self) -> (u64, u64) {
        let group = &self.file.row_groups()[self.index];
        (group.num_rows() as u64, group.compressed_size() as u64)
    }
}

/// `None` if only the values can tell.
fn tally_of_footer(schema: &Schema, leaf: &Leaf, chunk: &ColumnChunkMetaData) -> Option<Tally> {
    let Some((kind, _)) = schema.column(leaf.id).filter(|_| leaf.mode != Mode::None) else {
        return Some(Tally::default());
    };
    let (statistics, (nulls, range)) = (chunk.statistics()?, extremes(chunk)?);
    let may_be_cut =
        chunk.column_type() == Physical::BYTE_ARRAY && !(statistics.min_is_exact() && statistics.max_is_exact());
    let is_of_use = kind != Primitive::Uuid && !(may_be_cut && leaf.mode == Mode::Full);
    is_of_use.then(|| Tally::of_footer(kind, chunk.num_values(), nulls, &range))
}
