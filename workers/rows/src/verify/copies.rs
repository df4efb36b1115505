//! Reduces a row group that is copied to one number, from its bytes and from all that says how to read them.

use std::io::{self, Read};

use parquet::file::reader::ChunkReader;
use xxhash_rust::xxh3::Xxh3;

use super::cells::{Cell, Reader};
use crate::read::chunks::id_of;
use crate::read::columns::{field_id, meaning_of};
use crate::read::file::Batch;
use crate::table::types::Field;
use crate::{Error, Result};

/// The top-level fields with the ids `encoded` go in by their values, which `cells` gives for a batch.
pub(super) fn fingerprint(
    reader: Reader<'_>,
    (row_group, encoded): (usize, &[i32]),
    fields: &[Field],
    cells: impl Fn(&[Field], &Batch) -> Result<Vec<Cell>>,
) -> Result<Cell> {
    let (by_value, by_bytes): (Vec<Field>, Vec<Field>) =
        fields.iter().cloned().partition(|field| encoded.contains(&field.id));
    let (file, mut hasher) = (reader.file, Xxh3::new());
    file.with_chunks(row_group, |source| {
        for (position, chunk) in file.row_groups()[row_group].columns().iter().enumerate() {
            if !by_bytes.iter().any(|field| Some(field.id) == field_id(file.schema().get_column_root(position))) {
                continue;
            }
            let (leaf, (start, length)) = (chunk.column_descr(), chunk.byte_range());
            let kind = (id_of(chunk), leaf.physical_type(), leaf.type_length().max(0), meaning_of(leaf));
            let layout = (leaf.max_def_level(), leaf.max_rep_level(), chunk.data_page_offset() - start as i64);
            hasher.update(format!("{:?}", (kind, layout, chunk.compression(), chunk.num_values())).as_bytes());
            if io::copy(&mut source.get_read(start)?.take(length), &mut hasher).ok() != Some(length) {
                return Err(Error::corrupt(file.path(), "it ends within a chunk"));
            }
        }
        Ok(())
    })?;
    if !by_value.is_empty() {
        let mut stored: Vec<usize> = by_value.iter().filter_map(|field| reader.position_of(field)).collect();
        stored.sort_unstable();
        file.read_row_group(row_group, Some(&stored), |batch| {
            cells(&by_value, &batch).map(|cells| hasher.update(cells.as_flattened()))
        })?;
    }
    Ok(hasher.digest128().to_le_bytes())
}
