//! Picks the table's fields out of a file's columns, by field id at every depth.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, Int64Array, ListArray, MapArray, StructArray, new_null_array};

use super::convert::{constant, convert};
use crate::read::columns::Node;
use crate::read::file::{Batch, ParquetFile};
use crate::table::partition::{PartitionValue, Transform};
use crate::table::schema::{LAST_UPDATED, Mapped, ROW_ID};
use crate::table::types::{Field, Kind};
use crate::table::value::Value;
use crate::write::layout::{arrow_entries, arrow_field, arrow_fields};
use crate::{DataFile, Error, Result};

pub(crate) struct Projection<'a> {
    path: &'a str,
    /// With ids, from the file or from the name mapping.
    nodes: Vec<Node>,
    /// `None` for a delete file, which must store every field that is asked of it.
    partition: Option<&'a [PartitionValue]>,
}

impl<'a> Projection<'a> {
    pub(crate) fn new(
        file: &'a ParquetFile,
        mapping: &[Mapped],
        partition: Option<&'a [PartitionValue]>,
    ) -> Result<Self> {
        let (path, mut nodes) = (file.path(), file.nodes().to_vec());
        if !nodes.iter().any(Node::has_any_id) {
            apply_mapping(&mut nodes, mapping).map_err(|reason| Error::inexact(path, reason))?;
            if !nodes.iter().any(Node::has_any_id) {
                return Err(Error::inexact(path, "it has no field ids, and the table's name mapping gives it none"));
            }
        } else if let Some(node) = nodes.iter().find_map(unnumbered) {
            return Err(Error::inexact(path, format!("its column {:?} has no field id, though others do", node.name)));
        }
        Ok(Projection { path, nodes, partition })
    }

    /// The positions of the top-level columns that hold these fields.
    pub(crate) fn positions(&self, fields: &[Field]) -> Vec<usize> {
        fields.iter().filter_map(|field| self.nodes.iter().position(|node| node.id == Some(field.id))).collect()
    }

    pub(crate) fn columns(&self, fields: &[Field], batch: &Batch) -> Result<Vec<ArrayRef>> {
        let columns = self.fields(fields, &self.nodes, &|index| batch.columns[index].as_ref(), batch.rows)?;
        match fields.iter().zip(&columns).find(|(field, column)| field.is_required && column.null_count() > 0) {
            Some((field, _)) => Err(self.refuse(field, "is required, and has nulls")),
            None => Ok(columns),
        }
    }

    /// The same, with the row lineage that each row would inherit written out.
    pub(crate) fn rows(&self, fields: &[Field], data: &DataFile, batch: &Batch) -> Result<Vec<ArrayRef>> {
        if let Some(field) = emptied_struct(fields, &self.nodes) {
            return Err(
                self.refuse(field, "has none of its present fields, and readers differ on whether it is null then")
            );
        }
        let mut columns = self.columns(fields, batch)?;
        for (field, column) in fields.iter().zip(&mut columns) {
            let (first, step) = match (field.id, data.first_row_id) {
                (ROW_ID, Some(first)) => (first.wrapping_add(batch.start as i64), 1),
                (LAST_UPDATED, _) => (data.file.sequence, 0),
                _ => continue,
            };
            let stored = column.as_primitive::<Int64Type>().iter().zip(0..);
            let filled = stored.map(|(own, row): (_, i64)| own.unwrap_or(first.wrapping_add(row * step)));
            *column = Arc::new(Int64Array::from_iter_values(filled));
        }
        Ok(columns)
    }

    fn fields<'b>(
        &self,
        fields: &[Field],
        nodes: &[Node],
        array_at: &dyn Fn(usize) -> Option<&'b ArrayRef>,
        rows: usize,
    ) -> Result<Vec<ArrayRef>> {
        let column = |field: &Field| {
            let mut found = nodes.iter().enumerate().filter(|(_, node)| node.id == Some(field.id));
            match (found.next(), found.next()) {
                (None, _) => self.absent(field, rows),
                (Some((index, node)), None) => {
                    self.stored(field, node, array_at(index).ok_or_else(|| self.refuse(field, "was not read"))?)
                }
                _ => Err(self.refuse(field, "is stored twice")),
            }
        };
        fields.iter().map(column).collect()
    }

    fn stored(&self, field: &Field, node: &Node, array: &ArrayRef) -> Result<ArrayRef> {
        let unlike = || self.refuse(field, "is stored as another type, or has a value that its type cannot hold");
        let nulls = array.nulls().cloned();
        let made: Result<ArrayRef, _> = match (&field.kind, &node.children[..]) {
            (Kind::Primitive(kind), _) => {
                return node.meaning.and_then(|meaning| convert(array, meaning, *kind)).ok_or_else(unlike);
            }
            (Kind::Struct(fields), nodes) => {
                let stored = array.as_struct_opt().ok_or_else(unlike)?;
                let columns = self.fields(fields, nodes, &|index| stored.columns().get(index), array.len())?;
                StructArray::try_new(arrow_fields(fields), columns, nulls).map(|made| Arc::new(made) as _)
            }
            (Kind::List(element), [node]) => {
                let stored = array.as_list_opt::<i32>().ok_or_else(unlike)?;
                let values = self.stored(element, node, stored.values())?;
                ListArray::try_new(arrow_field(element), stored.offsets().clone(), values, nulls)
                    .map(|made| Arc::new(made) as _)
            }
            (Kind::Map(pair), [key, value]) => {
                let stored = array.as_map_opt().ok_or_else(unlike)?;
                let columns =
                    vec![self.stored(&pair[0], key, stored.keys())?, self.stored(&pair[1], value, stored.values())?];
                let offsets = stored.offsets().clone();
                StructArray::try_new(arrow_fields(&pair[..]), columns, None)
                    .and_then(|entries| MapArray::try_new(arrow_entries(pair), offsets, entries, nulls, false))
                    .map(|made| Arc::new(made) as _)
            }
            _ => return Err(unlike()),
        };
        made.map_err(|_| self.refuse(field, "has nulls where the table requires a value"))
    }

    /// A field that the file lacks has its partition's value, or else its default, or else null.
    fn absent(&self, field: &Field, rows: usize) -> Result<ArrayRef> {
        let partition = self.partition.ok_or_else(|| self.refuse(field, "is missing"))?;
        let identity = |id| partition.iter().find(|part| part.source_id == id && part.transform == Transform::Identity);
        let unusable = || self.refuse(field, "is missing, and its default or partition value cannot be used");
        let value = match (&field.kind, identity(field.id), field.default.as_deref()) {
            (Kind::Primitive(kind), Some(part), _) => part.value.clone().map(|value| (value, *kind)),
            (Kind::Primitive(kind), None, Some(json)) => {
                Some((Value::from_json(*kind, json).ok_or_else(unusable)?, *kind))
            }
            (Kind::Struct(fields), _, Some(json)) if json.split_whitespace().collect::<String>() == "{}" => {
                let made = StructArray::try_new(arrow_fields(fields), self.fields(fields, &[], &|_| None, rows)?, None);
                return Ok(Arc::new(made.map_err(|_| unusable())?));
            }
            (_, _, Some(_)) => return Err(unusable()),
            // Readers disagree on whether a partition's value makes the struct around it exist.
            _ if holds(field, &|id| identity(id).is_some_and(|part| part.value.is_some())) => return Err(unusable()),
            _ => None,
        };
        match value {
            Some((value, kind)) => constant(&value, kind, rows).ok_or_else(unusable),
            None => Ok(new_null_array(arrow_field(field).data_type(), rows)),
        }
    }

    fn refuse(&self, field: &Field, reason: &str) -> Error {
        Error::inexact(self.path, format!("column {:?} {reason}", field.name))
    }
}

fn holds(field: &Field, is_it: &dyn Fn(i32) -> bool) -> bool {
    is_it(field.id) || field.children().iter().any(|child| holds(child, is_it))
}

/// A stored struct all of whose fields have been dropped since.
fn emptied_struct<'a>(fields: &'a [Field], nodes: &[Node]) -> Option<&'a Field> {
    fields.iter().find_map(|field| {
        let stores = |node: &Node, field: &Field| node.id == Some(field.id) || node.role == Some(&field.name);
        let inner = &nodes.iter().find(|node| stores(node, field))?.children;
        let is_emptied = matches!(field.kind, Kind::Struct(_))
            && !inner.iter().any(|node| field.children().iter().any(|own| stores(node, own)));
        if is_emptied { Some(field) } else { emptied_struct(field.children(), inner) }
    })
}

/// A column or a struct's field that has no id. An element, a key or a value is known by its place.
fn unnumbered(node: &Node) -> Option<&Node> {
    if node.id.is_none() && node.role.is_none() { Some(node) } else { node.children.iter().find_map(unnumbered) }
}

fn apply_mapping(nodes: &mut [Node], mapping: &[Mapped]) -> Result<(), String> {
    for node in nodes {
        let name = node.role.unwrap_or(&node.name);
        let named = |is_it: &dyn Fn(&String) -> bool| mapping.iter().find(|mapped| mapped.names.iter().any(is_it));
        match named(&|known| known == name) {
            Some(mapped) => {
                node.id = mapped.field_id;
                apply_mapping(&mut node.children, mapped.fields())?;
            }
            // Some readers would find it, and some would not.
            None if named(&|known| known.to_lowercase() == name.to_lowercase()).is_some() => {
                return Err(format!("the name mapping has its column {name:?} only in another letter case"));
            }
            None => {}
        }
    }
    Ok(())
}
