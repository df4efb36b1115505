//! Reduces each value of each row to one number, a cell, which is the same however a file stores the value.

use std::iter::once;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use xxhash_rust::xxh3::xxh3_128;

use super::scalars::{self, Visitor, in_nanos};
use crate::read::columns::Node;
use crate::read::file::{Batch, ParquetFile};
use crate::table::partition::{PartitionValue, Transform};
use crate::table::schema::Mapped;
use crate::table::types::{Field, Kind};
use crate::table::value::Value;
use crate::{Error, Result};

pub(super) type Cell = [u8; 16];

/// No decimal is so low.
pub(super) const NULL: Cell = i128::MIN.to_le_bytes();

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Digest {
    pub rows: u64,
    sum: u128,
}

impl Digest {
    pub(super) fn add(&mut self, row: Cell) {
        self.add_many(1, row);
    }

    /// One cell stands for them all.
    pub(super) fn add_many(&mut self, rows: u64, cell: Cell) {
        self.rows += rows;
        self.sum = self.sum.wrapping_add(u128::from_le_bytes(cell));
    }
}

#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub file: &'a ParquetFile,
    pub mapping: &'a [Mapped],
    pub partition: &'a [PartitionValue],
    /// A struct then stands for its one leaf, and all NaNs are alike.
    pub is_key: bool,
}

/// `None` for a file that has field ids.
type Names<'a> = Option<&'a [Mapped]>;

impl<'a> Reader<'a> {
    /// For a file that stores every field under its id.
    pub(super) fn plain(file: &'a ParquetFile) -> Self {
        Reader { file, mapping: &[], partition: &[], is_key: false }
    }

    pub(super) fn position_of(&self, field: &Field) -> Option<usize> {
        find(field, self.file.nodes(), self.names()).map(|(index, _)| index)
    }

    /// The cells of each field.
    pub(super) fn columns(&self, fields: &[Field], batch: &Batch) -> Result<Vec<Vec<Cell>>> {
        let arrays: Vec<_> = batch.columns.iter().map(Option::as_ref).collect();
        self.fields(fields, self.file.nodes(), self.names(), &arrays, batch.rows)
    }

    fn names(&self) -> Names<'a> {
        self.file.nodes().iter().all(|node| !node.has_any_id()).then_some(self.mapping)
    }

    fn fields(
        &self,
        fields: &[Field],
        nodes: &[Node],
        names: Names<'_>,
        arrays: &[Option<&ArrayRef>],
        rows: usize,
    ) -> Result<Vec<Vec<Cell>>> {
        let column = |field: &Field| match find(field, nodes, names) {
            Some((index, names)) => {
                self.stored(field, &nodes[index], names, arrays[index].ok_or_else(|| self.unreadable(field))?)
            }
            None => Ok(vec![self.absent(field)?; rows]),
        };
        fields.iter().map(column).collect()
    }

    fn stored(&self, field: &Field, node: &Node, names: Names<'_>, array: &ArrayRef) -> Result<Vec<Cell>> {
        let part = |index: usize, array: &ArrayRef| {
            let (field, node) =
                (&field.children()[index], node.children.get(index).ok_or_else(|| self.unreadable(field))?);
            let mapped = |names: &'_ [Mapped]| names.iter().position(|mapped| mapped.field_id == Some(field.id));
            let inner = names.map(|names| mapped(names).map_or(&[][..], |index| names[index].fields()));
            self.stored(field, node, inner, array)
        };
        let (group, list, map) = (array.as_struct_opt(), array.as_list_opt::<i32>(), array.as_map_opt());
        let mut cells = Vec::new();
        if let (Kind::Primitive(kind), Some(meaning)) = (&field.kind, node.meaning) {
            cells.reserve_exact(array.len());
            scalars::visit(array, meaning, *kind, Cells { cells: &mut cells, is_key: self.is_key });
        } else if let (Kind::Struct(fields), Some(group)) = (&field.kind, group) {
            let arrays: Vec<_> = group.columns().iter().map(Some).collect();
            cells = self.of_struct(self.fields(fields, &node.children, names, &arrays, array.len())?);
        } else if let (Kind::List(_), Some(list)) = (&field.kind, list) {
            cells = runs(&part(0, list.values())?, list.offsets());
        } else if let (Kind::Map(_), Some(map)) = (&field.kind, map) {
            cells = runs(&rows_of(&[part(0, map.keys())?, part(1, map.values())?]), map.offsets());
        }
        if cells.len() != array.len() {
            return Err(self.unreadable(field));
        }
        if let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) {
            (!nulls.inner()).set_indices().for_each(|row| cells[row] = NULL);
        }
        Ok(cells)
    }

    fn absent(&self, field: &Field) -> Result<Cell> {
        let mut identities = self.partition.iter().filter(|part| part.transform == Transform::Identity);
        if let Some(part) = identities.find(|part| part.source_id == field.id) {
            return Ok(part.value.clone().map_or(NULL, |value| self.cell(&in_nanos(value, part.source))));
        }
        match (&field.default, &field.kind) {
            (None, _) => Ok(NULL),
            (Some(json), Kind::Primitive(kind)) => {
                Ok(self.cell(&in_nanos(Value::from_json(*kind, json).ok_or_else(|| self.unreadable(field))?, *kind)))
            }
            (Some(_), Kind::Struct(fields)) => Ok(self.of_struct(self.fields(fields, &[], None, &[], 1)?)[0]),
            _ => Err(self.unreadable(field)),
        }
    }

    fn of_struct(&self, mut columns: Vec<Vec<Cell>>) -> Vec<Cell> {
        if self.is_key { columns.swap_remove(0) } else { rows_of(&columns) }
    }

    fn cell(&self, value: &Value<'_>) -> Cell {
        let mut cells = Vec::new();
        let visitor = Cells { cells: &mut cells, is_key: self.is_key };
        match value {
            Value::Int(number) => visitor.ints(once(*number)),
            Value::Float(number) => visitor.floats(once(*number)),
            Value::Bytes(bytes) => visitor.bytes(once(&bytes[..])),
        }
        cells[0]
    }

    fn unreadable(&self, field: &Field) -> Error {
        Error::inexact(self.file.path(), format!("column {:?} cannot be read as its type", field.name))
    }
}

struct Cells<'a> {
    cells: &'a mut Vec<Cell>,
    is_key: bool,
}

impl Visitor for Cells<'_> {
    fn ints(self, values: impl Iterator<Item = i128>) {
        self.cells.extend(values.map(i128::to_le_bytes));
    }

    fn floats(self, values: impl Iterator<Item = f64>) {
        let bits = |number: f64| if self.is_key && number.is_nan() { u128::MAX } else { number.to_bits().into() };
        self.cells.extend(values.map(|number| bits(number).to_le_bytes()));
    }

    fn bytes<'a>(self, values: impl Iterator<Item = &'a [u8]>) {
        self.cells.extend(values.map(|bytes| xxh3_128(bytes).to_le_bytes()));
    }
}

/// Where a field is among `nodes`, and the names of what it holds.
fn find<'a>(field: &Field, nodes: &[Node], names: Names<'a>) -> Option<(usize, Names<'a>)> {
    let Some(names) = names else { return nodes.iter().position(|node| node.id == Some(field.id)).zip(Some(None)) };
    let mapped = names.iter().find(|mapped| mapped.field_id == Some(field.id))?;
    nodes.iter().position(|node| mapped.names.contains(&node.name)).zip(Some(Some(mapped.fields())))
}

/// One cell for each row, made of all its cells in order.
pub(super) fn rows_of(columns: &[Vec<Cell>]) -> Vec<Cell> {
    // A block of rows at a time: hashing bytes that were only just stored is slow.
    const BLOCK: usize = 64;
    let (rows, width) = (columns.first().map_or(0, Vec::len), columns.len());
    let (mut block, mut hashes) = (vec![NULL; BLOCK.min(rows) * width], Vec::with_capacity(rows));
    for start in (0..rows).step_by(BLOCK) {
        for (index, column) in columns.iter().enumerate() {
            block.chunks_exact_mut(width).zip(&column[start..]).for_each(|(row, cell)| row[index] = *cell);
        }
        hashes.extend(block.chunks_exact(width).take(rows - start).map(hash));
    }
    hashes
}

fn runs(elements: &[Cell], offsets: &[i32]) -> Vec<Cell> {
    offsets.windows(2).map(|run| hash(&elements[run[0] as usize..run[1] as usize])).collect()
}

fn hash(cells: &[Cell]) -> Cell {
    xxh3_128(cells.as_flattened()).to_le_bytes()
}
