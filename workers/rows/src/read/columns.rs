//! A Parquet file's columns.
//!
//! The decoder is given a schema without annotations. It then converts nothing: no INT96 overflows in it, and a string
//! that is not UTF-8 comes through. Bytes are read as views, so no offset can overflow either.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields};
use parquet::arrow::{PARQUET_FIELD_ID_META_KEY, parquet_to_arrow_schema};
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as Physical};
use parquet::errors::Result;
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor, SchemaDescriptor, Type, TypePtr};

#[derive(Debug, Clone)]
pub(crate) struct Node {
    pub name: String,
    /// `element`, `key` or `value`, whatever name the file gives it.
    pub role: Option<&'static str>,
    pub id: Option<i32>,
    /// Only a leaf has one.
    pub meaning: Option<Meaning>,
    /// A struct's fields, a list's element, or a map's key and value.
    pub children: Vec<Node>,
}

/// What a leaf's annotation says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Meaning {
    Plain,
    Unsigned,
    Decimal {
        scale: i32,
    },
    Date,
    /// A time or a timestamp, with the nanoseconds in each step.
    Ticks(i64),
    /// Twelve bytes: the nanosecond of the day, and the Julian day.
    Int96,
    Other,
}

pub(crate) struct Columns {
    pub nodes: Vec<Node>,
    pub(super) bare: SchemaDescriptor,
    pub(super) hint: Fields,
}

impl Columns {
    pub(super) fn of(schema: &SchemaDescriptor) -> Result<Self> {
        let bare = SchemaDescriptor::new(without_annotations(&schema.root_schema_ptr())?);
        let hint: Fields = parquet_to_arrow_schema(&bare, None)?.fields.iter().map(with_views).collect();
        let mut leaves = schema.columns().iter();
        Ok(Columns { nodes: hint.iter().map(|field| node(field, &mut leaves)).collect(), bare, hint })
    }
}

impl Node {
    pub(crate) fn has_any_id(&self) -> bool {
        self.id.is_some() || self.children.iter().any(Node::has_any_id)
    }
}

pub(crate) fn field_id(kind: &Type) -> Option<i32> {
    kind.get_basic_info().has_id().then(|| kind.get_basic_info().id())
}

fn without_annotations(kind: &TypePtr) -> Result<TypePtr> {
    let (info, id) = (kind.get_basic_info(), field_id(kind));
    let bare = match &**kind {
        Type::PrimitiveType { physical_type, type_length, .. } => {
            let (physical, length) = match physical_type {
                Physical::INT96 => (Physical::FIXED_LEN_BYTE_ARRAY, 12),
                other => (*other, *type_length),
            };
            let leaf = Type::primitive_type_builder(info.name(), physical).with_length(length);
            leaf.with_repetition(info.repetition()).with_id(id).build()?
        }
        Type::GroupType { fields, .. } => {
            let fields = fields.iter().map(without_annotations).collect::<Result<_>>()?;
            Type::GroupType { basic_info: info.clone(), fields }
        }
    };
    Ok(Arc::new(bare))
}

fn with_views(field: &FieldRef) -> FieldRef {
    let kind = match field.data_type() {
        DataType::Binary => DataType::BinaryView,
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(with_views).collect()),
        DataType::List(element) => DataType::List(with_views(element)),
        DataType::Map(entries, is_sorted) => DataType::Map(with_views(entries), *is_sorted),
        other => other.clone(),
    };
    Arc::new(Field::clone(field).with_data_type(kind))
}

fn node<'a>(field: &Field, leaves: &mut impl Iterator<Item = &'a ColumnDescPtr>) -> Node {
    let (meaning, children) = match field.data_type() {
        DataType::Struct(fields) => (None, fields.iter().map(|field| node(field, leaves)).collect()),
        DataType::List(element) => (None, vec![Node { role: Some("element"), ..node(element, leaves) }]),
        DataType::Map(entries, _) => {
            let pair = node(entries, leaves).children.into_iter().zip(["key", "value"]);
            (None, pair.map(|(node, role)| Node { role: Some(role), ..node }).collect())
        }
        _ => (leaves.next().map(|leaf| meaning_of(leaf)), Vec::new()),
    };
    let id = field.metadata().get(PARQUET_FIELD_ID_META_KEY).and_then(|id| id.parse().ok());
    Node { name: field.name().clone(), role: None, id, meaning, children }
}

pub(crate) fn meaning_of(leaf: &ColumnDescriptor) -> Meaning {
    use ConvertedType::*;
    match (leaf.logical_type_ref(), leaf.converted_type()) {
        _ if leaf.physical_type() == Physical::INT96 => Meaning::Int96,
        (Some(LogicalType::Time { unit, .. } | LogicalType::Timestamp { unit, .. }), _) => Meaning::Ticks(match unit {
            TimeUnit::MILLIS => 1_000_000,
            TimeUnit::MICROS => 1_000,
            TimeUnit::NANOS => 1,
        }),
        (_, TIME_MILLIS | TIMESTAMP_MILLIS) => Meaning::Ticks(1_000_000),
        (_, TIME_MICROS | TIMESTAMP_MICROS) => Meaning::Ticks(1_000),
        (_, DATE) => Meaning::Date,
        (_, DECIMAL) => Meaning::Decimal { scale: leaf.type_scale() },
        (_, UINT_8 | UINT_16 | UINT_32 | UINT_64) => Meaning::Unsigned,
        (Some(LogicalType::Float16 | LogicalType::_Unknown { .. }), _) | (_, INTERVAL) => Meaning::Other,
        _ => Meaning::Plain,
    }
}
