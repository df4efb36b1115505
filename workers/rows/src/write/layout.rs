//! How Iceberg's types are kept in Parquet. In memory they have the same physical types, so nothing is converted twice.

use std::sync::Arc;

use arrow_schema::{DataType, Field as ArrowField, FieldRef, Fields};
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::Result;
use parquet::schema::types::{Type, TypePtr};

use crate::table::types::{Field, Kind, Primitive};

pub(crate) fn arrow_field(field: &Field) -> FieldRef {
    let kind = match &field.kind {
        Kind::Primitive(primitive) => arrow_type(*primitive),
        Kind::Struct(fields) => DataType::Struct(arrow_fields(fields)),
        Kind::List(element) => DataType::List(arrow_field(element)),
        Kind::Map(pair) => DataType::Map(arrow_entries(pair), false),
        Kind::Other(_) => DataType::Null,
    };
    Arc::new(ArrowField::new(&field.name, kind, !field.is_required))
}

pub(crate) fn arrow_fields(fields: &[Field]) -> Fields {
    fields.iter().map(arrow_field).collect()
}

pub(crate) fn arrow_entries(pair: &[Field; 2]) -> FieldRef {
    Arc::new(ArrowField::new("key_value", DataType::Struct(arrow_fields(pair)), false))
}

pub(crate) fn arrow_type(primitive: Primitive) -> DataType {
    match primitive {
        Primitive::Boolean => DataType::Boolean,
        Primitive::Int | Primitive::Date | Primitive::Decimal { precision: ..=9, .. } => DataType::Int32,
        Primitive::Long | Primitive::Time | Primitive::Timestamp { .. } => DataType::Int64,
        Primitive::Decimal { precision: ..=18, .. } => DataType::Int64,
        Primitive::Decimal { precision, .. } => {
            // The digits' bits, and one for the sign.
            DataType::FixedSizeBinary((10u128.pow(precision.into()).ilog2() + 2).div_ceil(8) as i32)
        }
        Primitive::Float => DataType::Float32,
        Primitive::Double => DataType::Float64,
        Primitive::String | Primitive::Binary => DataType::BinaryView,
        Primitive::Uuid => DataType::FixedSizeBinary(16),
        Primitive::Fixed(length) => DataType::FixedSizeBinary(length.into()),
    }
}

pub(super) fn parquet_schema(fields: &[Field]) -> Result<TypePtr> {
    Type::group_type_builder("table").with_fields(parquet_types(fields)?).build().map(Arc::new)
}

fn parquet_types(fields: &[Field]) -> Result<Vec<TypePtr>> {
    fields.iter().map(|field| parquet_type(field).map(Arc::new)).collect()
}

fn parquet_type(field: &Field) -> Result<Type> {
    let repetition = if field.is_required { Repetition::REQUIRED } else { Repetition::OPTIONAL };
    let group = Type::group_type_builder(&field.name).with_repetition(repetition).with_id(Some(field.id));
    let (name, logical) = match field.kind {
        Kind::Primitive(primitive) => return parquet_leaf(field, primitive, repetition),
        Kind::List(_) => ("list", LogicalType::List),
        Kind::Map(_) => ("key_value", LogicalType::Map),
        Kind::Struct(_) | Kind::Other(_) => return group.with_fields(parquet_types(field.children())?).build(),
    };
    let repeated = Type::group_type_builder(name).with_repetition(Repetition::REPEATED);
    let repeated = repeated.with_fields(parquet_types(field.children())?).build()?;
    group.with_logical_type(Some(logical)).with_fields(vec![Arc::new(repeated)]).build()
}

fn parquet_leaf(field: &Field, primitive: Primitive, repetition: Repetition) -> Result<Type> {
    let (physical, length) = match arrow_type(primitive) {
        DataType::Boolean => (Physical::BOOLEAN, -1),
        DataType::Int32 => (Physical::INT32, -1),
        DataType::Int64 => (Physical::INT64, -1),
        DataType::Float32 => (Physical::FLOAT, -1),
        DataType::Float64 => (Physical::DOUBLE, -1),
        DataType::FixedSizeBinary(length) => (Physical::FIXED_LEN_BYTE_ARRAY, length),
        _ => (Physical::BYTE_ARRAY, -1),
    };
    let mut leaf = Type::primitive_type_builder(&field.name, physical).with_length(length);
    let logical = match primitive {
        Primitive::Decimal { precision, scale } => {
            let (precision, scale) = (precision.into(), scale.into());
            leaf = leaf.with_precision(precision).with_scale(scale);
            Some(LogicalType::Decimal { precision, scale })
        }
        Primitive::Date => Some(LogicalType::Date),
        Primitive::Time => Some(LogicalType::Time { is_adjusted_to_u_t_c: false, unit: TimeUnit::MICROS }),
        Primitive::Timestamp { in_nanos, is_utc } => {
            let unit = if in_nanos { TimeUnit::NANOS } else { TimeUnit::MICROS };
            Some(LogicalType::Timestamp { is_adjusted_to_u_t_c: is_utc, unit })
        }
        Primitive::String => Some(LogicalType::String),
        Primitive::Uuid => Some(LogicalType::Uuid),
        _ => None,
    };
    leaf.with_logical_type(logical).with_repetition(repetition).with_id(Some(field.id)).build()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wide_decimal_has_the_fewest_bytes_that_hold_it() {
        for (precision, bytes) in [(19, 9), (21, 9), (22, 10), (26, 11), (27, 12), (35, 15), (36, 16), (38, 16)] {
            assert_eq!(arrow_type(Primitive::Decimal { precision, scale: 0 }), DataType::FixedSizeBinary(bytes));
        }
    }
}
