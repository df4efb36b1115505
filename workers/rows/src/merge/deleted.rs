//! Which rows the rewrite leaves out.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, BooleanArray};
use arrow_buffer::{BooleanBufferBuilder, NullBuffer};
use arrow_schema::DataType;
use arrow_select::filter::FilterBuilder;
use foldhash::HashMap;
use roaring::RoaringTreemap;
use xxhash_rust::xxh3::xxh3_128;

use super::project::Projection;
use crate::deletes::Deletes;
use crate::read::file::{Batch, ParquetFile};
use crate::table::schema::{position_fields, position_mapping};
use crate::table::types::Field;
use crate::write::puffin;
use crate::{DeleteFile, Error, Group, Result, Schema};

pub(crate) struct Deleted<'a> {
    schema: &'a Schema,
    group: &'a Group,
    /// For each of the group's data files.
    pub positions: Vec<RoaringTreemap>,
    /// The data files that have no vector. A vector already holds its file's position deletes.
    open_to_positions: HashMap<&'a [u8], usize>,
    /// The hash of each key, and the highest sequence number that deletes it.
    keys: HashMap<[u64; 2], i64>,
}

impl<'a> Deleted<'a> {
    pub(crate) fn new(schema: &'a Schema, group: &'a Group) -> Self {
        let open_to_positions = group.data.iter().map(|data| data.file.path.as_bytes()).zip(0..).collect();
        let positions = vec![RoaringTreemap::new(); group.data.len()];
        Deleted { schema, group, positions, open_to_positions, keys: HashMap::default() }
    }

    /// An estimate.
    pub(crate) fn rows_left(&self) -> u64 {
        let files = self.group.data.iter().zip(&self.positions);
        files.map(|(data, gone)| data.file.rows.saturating_sub(gone.len())).fold(0, u64::saturating_add)
    }

    pub(crate) fn has_any(&self, index: usize, span: Range<u64>) -> bool {
        let mut deleted = self.positions[index].iter();
        deleted.advance_to(span.start);
        deleted.next().is_some_and(|position| position < span.end)
    }

    /// Takes the deleted rows out of a batch of the group's data file `index`.
    pub(crate) fn filter(&self, index: usize, batch: &Batch, columns: Vec<ArrayRef>) -> Result<Vec<ArrayRef>> {
        let mut deleted = self.positions[index].iter();
        deleted.advance_to(batch.start);
        let mut rows =
            deleted.map(|position| (position - batch.start) as usize).take_while(|row| *row < batch.rows).peekable();
        if rows.peek().is_none() {
            return Ok(columns);
        }
        let mut stays = BooleanBufferBuilder::new(batch.rows);
        stays.append_n(batch.rows, true);
        rows.for_each(|row| stays.set_bit(row, false));
        let filter = FilterBuilder::new(&BooleanArray::new(stays.finish(), None)).optimize().build();
        let kept = columns.iter().map(|column| filter.filter(column));
        Ok(kept.collect::<Result<_, _>>()?)
    }

    fn of_data(&self, file: &'a ParquetFile) -> Result<Projection<'a>> {
        Projection::new(file, &self.schema.mapping, Some(&self.group.partition))
    }
}

impl Deletes for Deleted<'_> {
    fn add_vector(&mut self, delete: &DeleteFile, target: &str, blob: &[u8]) -> Result<()> {
        let positions = puffin::decode(blob).map_err(|problem| Error::corrupt(&delete.file.path, problem))?;
        let index = self.open_to_positions.get(target.as_bytes()).copied();
        if let Some(index) = index.filter(|index| self.group.data[*index].file.sequence <= delete.file.sequence) {
            self.positions[index] = positions;
            self.open_to_positions.remove(target.as_bytes());
        }
        Ok(())
    }

    fn add_positions(&mut self, delete: &DeleteFile, file: &ParquetFile, batch: &Batch) -> Result<()> {
        let columns = Projection::new(file, &position_mapping(), None)?.columns(&position_fields(), batch)?;
        let (paths, positions) = (columns[0].as_binary_view(), columns[1].as_primitive::<Int64Type>().values());
        let mut latest: Option<(&[u8], Option<usize>)> = None;
        for (path, position) in paths.bytes_iter().zip(positions) {
            if latest.is_none_or(|(known, _)| known != path) {
                let index = self.open_to_positions.get(path).copied();
                latest =
                    Some((path, index.filter(|index| self.group.data[*index].file.sequence <= delete.file.sequence)));
            }
            if let (Some((_, Some(index))), Ok(position)) = (latest, u64::try_from(*position)) {
                self.positions[index].insert(position);
            }
        }
        Ok(())
    }

    fn add_keys(&mut self, key: &[Field], delete: &DeleteFile, file: &ParquetFile, batch: &Batch) -> Result<()> {
        let columns = Projection::new(file, &self.schema.mapping, None)?.columns(key, batch)?;
        let is_null_inside = |column: &ArrayRef| {
            column.as_struct_opt().and(only_leaf(column).1).is_some_and(|nulls| nulls.null_count() > 0)
        };
        if columns.iter().any(is_null_inside) {
            return Err(Error::inexact(
                &delete.file.path,
                "readers differ on whether a null in a struct equals a null struct",
            ));
        }
        for hash in hash_keys(&columns, batch.rows) {
            let newest = self.keys.entry(hash).or_insert(delete.file.sequence);
            *newest = delete.file.sequence.max(*newest);
        }
        Ok(())
    }

    fn match_keys(&mut self, key: &[Field], index: usize, file: &ParquetFile, batch: &Batch) -> Result<()> {
        let (columns, own) = (self.of_data(file)?.columns(key, batch)?, self.group.data[index].file.sequence);
        let hashes = hash_keys(&columns, batch.rows).into_iter().zip(batch.start..);
        let matches = hashes.filter(|(hash, _)| self.keys.get(hash).is_some_and(|newest| *newest > own));
        self.positions[index].extend(matches.map(|(_, position)| position));
        Ok(())
    }

    fn forget_keys(&mut self) {
        self.keys = HashMap::default();
    }

    fn key_columns(&self, key: &[Field], file: &ParquetFile) -> Result<Vec<usize>> {
        Ok(self.of_data(file)?.positions(key))
    }
}

/// Null equals null, and NaN equals NaN.
fn hash_keys(columns: &[ArrayRef], rows: usize) -> Vec<[u64; 2]> {
    let leaves: Vec<_> = columns.iter().map(only_leaf).map(|(leaf, nulls)| (leaf, leaf.to_data(), nulls)).collect();
    let mut key = Vec::new();
    let hash = |row: usize| {
        key.clear();
        for (leaf, data, nulls) in &leaves {
            let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
            key.push(is_null.into());
            let at = data.offset() + row;
            match data.data_type() {
                _ if is_null => {}
                DataType::Int32 => key.extend(data.buffers()[0].typed_data::<i32>()[at].to_le_bytes()),
                DataType::Int64 => key.extend(data.buffers()[0].typed_data::<i64>()[at].to_le_bytes()),
                DataType::Float32 => key.extend(bits(data.buffers()[0].typed_data::<f32>()[at].into())),
                DataType::Float64 => key.extend(bits(data.buffers()[0].typed_data::<f64>()[at])),
                DataType::Boolean => key.push(leaf.as_boolean().value(row).into()),
                DataType::BinaryView => {
                    let bytes = leaf.as_binary_view().value(row);
                    key.extend(bytes.len().to_le_bytes());
                    key.extend(bytes);
                }
                _ => key.extend(leaf.as_fixed_size_binary().value(row)),
            }
        }
        let hash = xxh3_128(&key);
        [hash as u64, (hash >> 64) as u64]
    };
    (0..rows).map(hash).collect()
}

fn bits(number: f64) -> [u8; 8] {
    if number.is_nan() { f64::NAN } else { number }.to_le_bytes()
}

/// A key's column may be inside structs. It is null wherever one of them is.
fn only_leaf(column: &ArrayRef) -> (&ArrayRef, Option<NullBuffer>) {
    let (leaf, below) = column.as_struct_opt().map_or((column, None), |outer| only_leaf(outer.column(0)));
    (leaf, NullBuffer::union(column.nulls(), below.as_ref()))
}
