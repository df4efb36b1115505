//! A row group most of whose chunks go into a new file as they are.

use std::sync::Arc;

use arrow_array::ArrayRef;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, compute_leaves};
use parquet::basic::Type as Physical;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;

use super::format::{Format, Leaf};
use super::metrics::{self, Mode, Tally};
use crate::read::chunks::{extremes, id_of};
use crate::read::file::ParquetFile;
use crate::table::types::Primitive;
use crate::{Result, Schema};

pub(crate) struct CopiedRowGroup {
    pub(super) file: Arc<ParquetFile>,
    pub(super) index: usize,
    /// One for each leaf.
    pub(super) chunks: Vec<Chunk>,
    pub(super) tallies: Vec<Tally>,
    /// The ids of the top-level fields that are encoded.
    pub encoded: Vec<i32>,
}

pub(super) enum Chunk {
    Stored(Box<ColumnCloseResult>),
    Encoded(Box<ArrowColumnWriter>),
}

impl CopiedRowGroup {
    /// Also returns the positions of the top-level fields whose values [`Self::add`] must be given.
    pub(crate) fn new(
        (schema, format): (&Schema, &Format),
        (file, index): (Arc<ParquetFile>, usize),
        stored: Vec<Option<ColumnCloseResult>>,
    ) -> Result<(Self, Vec<usize>)> {
        let (mut tallies, mut wanted, mut encoded) = (Vec::new(), Vec::new(), Vec::new());
        for (position, field) in format.fields.iter().enumerate() {
            let leaves = tallies.len()..tallies.len() + metrics::leaf_count(field);
            encoded.extend(stored[leaves.start].is_none().then_some(field.id));
            let of_leaf = |leaf: usize| tally_of_footer(schema, &format.leaves[leaf], &stored[leaf].as_ref()?.metadata);
            match leaves.clone().map(of_leaf).collect::<Option<Vec<_>>>() {
                Some(known) => tallies.extend(known),
                None => {
                    tallies.extend(leaves.map(|_| Tally::default()));
                    wanted.push(position);
                }
            }
        }
        // The input's writer has seen whether a column suits a dictionary.
        let has_dictionary = |leaf: &Leaf| {
            let chunks = file.row_groups()[index].columns();
            chunks.iter().any(|chunk| id_of(chunk) == Some(leaf.id) && chunk.dictionary_page_offset().is_some())
        };
        let properties = format.writer_properties(&Vec::from_iter(format.leaves.iter().map(has_dictionary)));
        let chunk = |(stored, writer): (Option<_>, _)| {
            stored.map_or_else(|| Chunk::Encoded(Box::new(writer)), |own| Chunk::Stored(Box::new(own)))
        };
        let chunks = stored.into_iter().zip(format.column_writers(properties.into())?).map(chunk).collect();
        Ok((CopiedRowGroup { file, index, chunks, tallies, encoded }, wanted))
    }

    /// Takes the next rows of the top-level field at `position`.
    pub(crate) fn add(&mut self, format: &Format, position: usize, values: &ArrayRef) -> Result<()> {
        let first: usize = format.fields[..position].iter().map(metrics::leaf_count).sum();
        metrics::count(&format.fields[position], values, None, &mut self.tallies[first..]);
        if self.encoded.contains(&format.fields[position].id) {
            for (chunk, leaf) in
                self.chunks[first..].iter_mut().zip(compute_leaves(&format.arrow.fields[position], values)?)
            {
                if let Chunk::Encoded(writer) = chunk {
                    writer.write(&leaf)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn has_page_indexes(&self) -> bool {
        self.chunks.iter().any(|chunk| matches!(chunk, Chunk::Stored(own) if own.offset_index.is_some()))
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
