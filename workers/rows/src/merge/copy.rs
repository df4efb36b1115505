//! Which row groups are, in most of their columns, already as a rewrite would write them, and so need not be decoded.

use std::mem::discriminant;
use std::ops::RangeInclusive;
use std::sync::Arc;

use parquet::basic::{Encoding, Repetition};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, TypePtr};

use super::project::Projection;
use crate::read::columns::{field_id, meaning_of};
use crate::read::file::ParquetFile;
use crate::table::schema::{LAST_UPDATED, ROW_ID};
use crate::write::copied::CopiedRowGroup;
use crate::write::format::Format;
use crate::{DataFile, Limits, Result, Schema};

/// Smaller row groups compress worse, and cost readers more requests.
const LEAST_BYTES: u64 = 8 << 20;

pub(crate) struct Copier<'a> {
    schema: &'a Schema,
    format: &'a Format,
    parquet: SchemaDescriptor,
    properties: WriterProperties,
    sizes: RangeInclusive<u64>,
    /// Of one row group. Several are in memory on their way to the writer.
    most_encoded_bytes: u64,
    /// Whether the outputs have page indexes. Their first row group decides.
    has_page_indexes: Option<bool>,
    /// The path of the latest file, and its page indexes.
    indexes: Option<(String, Option<ParquetMetaData>)>,
}

impl<'a> Copier<'a> {
    pub(crate) fn new(schema: &'a Schema, format: &'a Format, limits: Limits) -> Self {
        Copier {
            schema,
            format,
            parquet: SchemaDescriptor::new(format.parquet.clone()),
            properties: format.writer_properties(&[]),
            sizes: sizes(format, limits.target_bytes),
            most_encoded_bytes: limits.memory_bytes / 5,
            has_page_indexes: None,
            indexes: None,
        }
    }

    /// Must be asked of every row group in turn. `None` if it has to be decoded whole.
    pub(crate) fn prepare(
        &mut self,
        (data, projection): (&DataFile, &Projection<'_>),
        (file, index): (&Arc<ParquetFile>, usize),
        has_deletes: bool,
    ) -> Result<Option<CopiedRowGroup>> {
        let sources = if has_deletes { None } else { self.sources(file, index) };
        let chunks = sources.map(|sources| self.chunks(file, index, &sources)).transpose()?.flatten();
        self.has_page_indexes.get_or_insert(true);
        let Some(chunks) = chunks else { return Ok(None) };
        let (mut copied, wanted) = CopiedRowGroup::new((self.schema, self.format), (file.clone(), index), chunks)?;
        let fields: Vec<_> = wanted.iter().map(|position| self.format.fields[*position].clone()).collect();
        let mut stored = projection.positions(&fields);
        stored.sort_unstable();
        file.read_row_group(index, Some(&stored), |batch| {
            let mut columns = wanted.iter().zip(projection.rows(&fields, data, &batch)?);
            columns.try_for_each(|(position, values)| copied.add(self.format, *position, &values))
        })?;
        Ok(Some(copied))
    }

    /// For each leaf, the chunk to copy, unless its top-level field has to be encoded. `None` if too few would be copied.
    fn sources(&self, file: &ParquetFile, index: usize) -> Option<Vec<Option<usize>>> {
        let (group, theirs) = (&file.row_groups()[index], file.schema());
        let bytes =
            file.extent(index).map(|extent| extent.end - extent.start).filter(|bytes| self.sizes.contains(bytes))?;
        let leaves_of = |schema: &SchemaDescriptor, root: usize| {
            Vec::from_iter((0..schema.num_columns()).filter(|leaf| schema.get_column_root_idx(*leaf) == root))
        };
        let (mut sources, mut copied_bytes) = (Vec::new(), 0);
        for (position, field) in self.parquet.root_schema().get_fields().iter().enumerate() {
            let stored = theirs
                .root_schema()
                .get_fields()
                .iter()
                .enumerate()
                .filter(|(_, one)| field_id(one) == field_id(field));
            let (own, stored) = (leaves_of(&self.parquet, position), Vec::from_iter(stored.map(|(root, _)| root)));
            let chunks = match stored[..] {
                // Lineage has nulls to fill.
                [root] if !is_lineage(field) && are_nested_alike(field, &theirs.root_schema().get_fields()[root]) => {
                    leaves_of(theirs, root)
                }
                _ => Vec::new(),
            };
            // The chunks are read in one pass.
            let is_next = chunks.first() > sources.iter().flatten().last();
            let mut pairs = own.iter().zip(&chunks);
            if is_next
                && pairs.all(|(leaf, chunk)| self.is_as_wanted(&self.parquet.column(*leaf), group.column(*chunk)))
            {
                copied_bytes += chunks.iter().map(|chunk| group.column(*chunk).compressed_size() as u64).sum::<u64>();
                sources.extend(chunks.into_iter().map(Some));
            } else {
                sources.extend(own.iter().map(|_| None));
            }
        }
        let is_worth_it = bytes - copied_bytes <= (bytes / 4).min(self.most_encoded_bytes);
        (is_worth_it && group.num_rows() > 0 && file.has_column_orders()).then_some(sources)
    }

    fn is_as_wanted(&self, leaf: &ColumnDescPtr, chunk: &ColumnChunkMetaData) -> bool {
        let (path, stored, properties) = (leaf.path(), chunk.column_descr(), &self.properties);
        let is_usual = |encoding| match encoding {
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => properties.dictionary_enabled(path),
            #[expect(deprecated, reason = "Java names it for the levels of a required column")]
            Encoding::PLAIN | Encoding::RLE | Encoding::BIT_PACKED => true,
            _ => false,
        };
        let has_sound_statistics = chunk
            .statistics()
            .is_some_and(|statistics| !statistics.is_min_max_deprecated() || statistics.min_bytes_opt().is_none());
        (stored.physical_type(), meaning_of(stored)) == (leaf.physical_type(), meaning_of(leaf))
            && stored.type_length().max(0) == leaf.type_length().max(0)
            && chunk.file_path().is_none()
            && discriminant(&chunk.compression()) == discriminant(&properties.compression(path))
            && chunk.encodings().all(is_usual)
            && (has_sound_statistics || properties.statistics_enabled(path) == EnabledStatistics::None)
            && (chunk.bloom_filter_offset().is_some() || properties.bloom_filter_properties(path).is_none())
    }

    /// `None` if the row group lacks the page indexes that the outputs have.
    fn chunks(
        &mut self,
        file: &ParquetFile,
        index: usize,
        sources: &[Option<usize>],
    ) -> Result<Option<Vec<Option<ColumnCloseResult>>>> {
        if self.indexes.as_ref().is_none_or(|(path, _)| path != file.path()) {
            self.indexes = Some((file.path().to_owned(), file.page_indexes()?));
        }
        let indexes = self.indexes.as_ref().and_then(|(_, indexes)| indexes.as_ref());
        let has_page_indexes = *self.has_page_indexes.get_or_insert(indexes.is_some());
        if has_page_indexes && indexes.is_none() {
            return Ok(None);
        }
        let (group, indexes) = (&file.row_groups()[index], indexes.filter(|_| has_page_indexes));
        let describe = |leaf: &ColumnDescPtr, position: usize| {
            let chunk = group.column(position);
            let has_statistics = self.properties.statistics_enabled(leaf.path()) != EnabledStatistics::None;
            let has_bloom_filter = self.properties.bloom_filter_properties(leaf.path()).is_some();
            let column_index = indexes.and_then(|all| all.column_index()?.get(index)?.get(position));
            let column_index = column_index.filter(|own| has_statistics && !matches!(own, ColumnIndexMetaData::NONE));
            Ok(ColumnCloseResult {
                bytes_written: chunk.compressed_size() as u64,
                rows_written: group.num_rows() as u64,
                metadata: renamed(chunk, leaf, has_statistics)?,
                bloom_filter: if has_bloom_filter { file.bloom_filter(chunk)? } else { None },
                column_index: column_index.cloned(),
                offset_index: indexes.and_then(|all| all.offset_index()?.get(index)?.get(position)).cloned(),
            })
        };
        let leaves = self.parquet.columns().iter().zip(sources);
        leaves
            .map(|(leaf, source)| source.map(|position| describe(leaf, position)).transpose())
            .collect::<Result<_>>()
            .map(Some)
    }
}

/// Of the row groups that are worth copying.
pub(crate) fn sizes(format: &Format, target_bytes: u64) -> RangeInclusive<u64> {
    let usual = format.row_group_bytes.min(target_bytes);
    LEAST_BYTES.min(usual / 2)..=usual.saturating_add(usual / 4)
}

fn is_lineage(field: &TypePtr) -> bool {
    field_id(field).is_some_and(|id| [ROW_ID, LAST_UPDATED].contains(&id))
}

/// True if they have the same ids, and give nulls and lists the same levels. Names make no difference.
fn are_nested_alike(ours: &TypePtr, theirs: &TypePtr) -> bool {
    let shape = |field: &TypePtr| {
        let (info, repetition) = (field.get_basic_info(), field.get_basic_info().repetition());
        let id = field_id(field).filter(|_| repetition != Repetition::REPEATED);
        (id, repetition, field.is_group().then(|| (id.map(|_| info.converted_type()), field.get_fields().len())))
    };
    shape(ours) == shape(theirs)
        && (!ours.is_group()
            || ours.get_fields().iter().zip(theirs.get_fields()).all(|(ours, theirs)| are_nested_alike(ours, theirs)))
}

/// The chunk, as one of `leaf`.
fn renamed(chunk: &ColumnChunkMetaData, leaf: &ColumnDescPtr, has_statistics: bool) -> Result<ColumnChunkMetaData> {
    let mut builder = ColumnChunkMetaData::builder(leaf.clone())
        .set_compression(chunk.compression())
        .set_encodings_mask(*chunk.encodings_mask())
        .set_num_values(chunk.num_values())
        .set_total_compressed_size(chunk.compressed_size())
        .set_total_uncompressed_size(chunk.uncompressed_size())
        .set_data_page_offset(chunk.data_page_offset())
        .set_dictionary_page_offset(chunk.dictionary_page_offset());
    if let Some(statistics) = chunk.statistics().filter(|_| has_statistics) {
        builder = builder.set_statistics(statistics.clone());
    }
    // Readers go by them to tell whether a dictionary has all of a chunk's values.
    if let Some(pages) = chunk.page_encoding_stats() {
        builder = builder.set_page_encoding_stats(pages.clone());
    }
    Ok(builder.build()?)
}
