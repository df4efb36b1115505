//! A file's column chunks as they are stored, with what its footer and its indexes say of them.

use std::ops::Range;
use std::sync::{Arc, PoisonError};

use arrow_array::{
    ArrayRef, BinaryViewArray, BooleanArray, FixedSizeBinaryArray, Int32Array, Int64Array, new_empty_array,
};
use arrow_schema::DataType;
use bytes::{Buf, Bytes};
use parquet::bloom_filter::Sbbf;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::statistics::Statistics;
use parquet::schema::types::SchemaDescriptor;

use super::columns::field_id;
use super::file::{ParquetFile, decoding};
use super::windows::Windows;
use crate::{Error, Result};

const WINDOW_BYTES: u64 = 8 << 20;
/// Of a bloom filter, or of a file's page indexes.
const LARGEST_INDEX: usize = 64 << 20;

impl ParquetFile {
    pub(crate) fn schema(&self) -> &SchemaDescriptor {
        self.metadata.file_metadata().schema_descr()
    }

    /// False for an old writer's file, whose statistics readers know to distrust.
    pub(crate) fn has_column_orders(&self) -> bool {
        self.metadata.file_metadata().column_orders().is_some()
    }

    /// `None` unless every chunk has its index of pages.
    pub(crate) fn page_indexes(&self) -> Result<Option<ParquetMetaData>> {
        let reader = ParquetMetaDataReader::new_with_metadata(self.metadata.clone());
        let mut reader = reader.with_page_index_policy(PageIndexPolicy::Optional);
        let indexed =
            decoding(&self.source, || reader.read_page_indexes(&Indexes(self)).and_then(|()| reader.finish()))?;
        Ok(Some(indexed).filter(|indexed| indexed.offset_index().is_some_and(|all| !all.is_empty())))
    }

    pub(crate) fn bloom_filter(&self, chunk: &ColumnChunkMetaData) -> Result<Option<Sbbf>> {
        decoding(&self.source, || Sbbf::read_from_column_chunk(chunk, &Indexes(self)))
    }

    /// Where a row group's chunks lie. `None` unless they come in order, and within the file.
    pub(crate) fn extent(&self, row_group: usize) -> Option<Range<u64>> {
        let mut extent: Option<Range<u64>> = None;
        for chunk in self.row_groups()[row_group].columns() {
            let start = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())).ok()?;
            let end = start.checked_add(chunk.compressed_size().try_into().ok()?)?;
            let so_far = extent.unwrap_or(4..4);
            if start < so_far.end || end > self.size || !(start..end).contains(&(chunk.data_page_offset() as u64)) {
                return None;
            }
            extent = Some(if so_far.is_empty() { start } else { so_far.start }..end);
        }
        extent
    }

    /// Lets `work` read a row group's chunks, in order.
    pub(crate) fn with_chunks<T>(&self, row_group: usize, work: impl FnOnce(&Windows) -> Result<T>) -> Result<T> {
        let extent = self.extent(row_group).ok_or_else(|| Error::corrupt(self.path(), "its chunks overlap"))?;
        work(&Windows::new(self.source.clone(), extent, WINDOW_BYTES))
            .map_err(|error| self.source.failure.lock().unwrap_or_else(PoisonError::into_inner).take().unwrap_or(error))
    }
}

pub(crate) fn id_of(chunk: &ColumnChunkMetaData) -> Option<i32> {
    field_id(chunk.column_descr().self_type())
}

/// A chunk's count of nulls, and its least and greatest value if it has any, or bounds for those. `None` if the footer
/// does not say, and for floats, whose NaNs it does not count.
pub(crate) fn extremes(chunk: &ColumnChunkMetaData) -> Option<(i64, ArrayRef)> {
    let statistics = chunk.statistics()?;
    let nulls = statistics.null_count_opt()?.try_into().ok()?;
    let both = || statistics.min_bytes_opt().zip(statistics.max_bytes_opt()).map(<[&[u8]; 2]>::from);
    let range: ArrayRef = match statistics {
        Statistics::Float(_) | Statistics::Double(_) | Statistics::Int96(_) => return None,
        _ if nulls == chunk.num_values() => new_empty_array(&DataType::Int32),
        Statistics::Boolean(own) => Arc::new(BooleanArray::from(vec![*own.min_opt()?, *own.max_opt()?])),
        Statistics::Int32(own) => Arc::new(Int32Array::from(vec![*own.min_opt()?, *own.max_opt()?])),
        Statistics::Int64(own) => Arc::new(Int64Array::from(vec![*own.min_opt()?, *own.max_opt()?])),
        Statistics::ByteArray(_) => Arc::new(BinaryViewArray::from_iter_values(both()?)),
        Statistics::FixedLenByteArray(_) => {
            let (both, length) = (both()?.into_iter().map(Some), chunk.column_descr().type_length());
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(both, length).ok()?)
        }
    };
    Some((nulls, range))
}

/// Reads each range with a request of its own.
struct Indexes<'a>(&'a ParquetFile);

impl Length for Indexes<'_> {
    fn len(&self) -> u64 {
        self.0.size
    }
}

impl ChunkReader for Indexes<'_> {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.get_bytes(start, self.len().saturating_sub(start) as usize).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let source = &self.0.source;
        if length > LARGEST_INDEX {
            return Err(ParquetError::General(format!("an index claims {length} bytes")));
        }
        Ok(source.wait_for(source.store.fetch(&source.path, start..start.saturating_add(length as u64)))?)
    }
}
