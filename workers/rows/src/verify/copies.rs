//! Reduces a row group that is not decoded to one number, from its bytes and from all that says how to read them.

use std::io::{self, Read};

use parquet::file::reader::ChunkReader;
use xxhash_rust::xxh3::Xxh3;

use super::cells::Cell;
use crate::read::columns::meaning_of;
use crate::read::file::{Batch, ParquetFile};
use crate::table::schema::{LAST_UPDATED, ROW_ID};
use crate::table::types::Field;
use crate::{Error, Result};

/// A copy gets its row lineage written out, so that goes in by its values. `cells` gives those of a batch.
pub(super) fn fingerprint(
    file: &ParquetFile,
    row_group: usize,
    fields: &[Field],
    cells: impl Fn(&[Field], &Batch) -> Result<Vec<Cell>>,
) -> Result<Cell> {
    let is_lineage = |id: i32| [ROW_ID, LAST_UPDATED].contains(&id);
    let mut hasher = Xxh3::new();
    file.with_chunks(row_group, |source| {
        for chunk in file.row_groups()[row_group].columns() {
            let (leaf, (start, length)) = (chunk.column_descr(), chunk.byte_range());
            let id = Some(leaf.self_type().get_basic_info()).filter(|info| info.has_id()).map(|info| info.id());
            if id.is_some_and(is_lineage) {
                continue;
            }
            let kind = (leaf.physical_type(), leaf.type_length().max(0), meaning_of(leaf));
            let (levels, first_page) =
                ((leaf.max_def_level(), leaf.max_rep_level()), chunk.data_page_offset() - start as i64);
            hasher.update(
                format!("{:?}", (id, kind, levels, chunk.compression(), chunk.num_values(), first_page)).as_bytes(),
            );
            if io::copy(&mut source.get_read(start)?.take(length), &mut hasher).ok() != Some(length) {
                return Err(Error::corrupt(file.path(), "it ends within a chunk"));
            }
        }
        Ok(())
    })?;
    let lineage: Vec<Field> = fields.iter().filter(|field| is_lineage(field.id)).cloned().collect();
    if !lineage.is_empty() {
        let stored: Vec<usize> =
            (0..file.nodes().len()).filter(|at| file.nodes()[*at].id.is_some_and(is_lineage)).collect();
        file.read_row_group(row_group, Some(&stored), |batch| {
            cells(&lineage, &batch).map(|cells| hasher.update(cells.as_flattened()))
        })?;
    }
    Ok(hasher.digest128().to_le_bytes())
}
