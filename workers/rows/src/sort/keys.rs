//! Gives each row a key whose bytes compare as the row does.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef, BinaryArray, BinaryViewArray, Decimal128Array, Int32Array, make_array};
use arrow_buffer::NullBuffer;
use arrow_row::{RowConverter, SortField as KeyField};
use arrow_schema::{DataType, SortOptions};

use super::z_order::{Ranks, Sample, interleave};
use crate::merge::project::Projection;
use crate::read::scan::scan;
use crate::table::order::SortField;
use crate::table::partition::Transform;
use crate::table::types::{Field, Primitive};
use crate::table::value::{Value, from_twos_complement};
use crate::{Error, Group, Result, Schema, SortOrder, Store};

pub(super) struct Keys<'a> {
    order: &'a SortOrder,
    /// For each column of a z-order.
    ranks: Vec<Ranks>,
}

impl<'a> Keys<'a> {
    /// A z-order reads its columns first, to learn how their values are spread.
    pub(super) fn new(store: &Arc<dyn Store>, schema: &Schema, group: &Group, order: &'a SortOrder) -> Result<Self> {
        if !order.is_z_order {
            return Ok(Keys { order, ranks: Vec::new() });
        }
        let columns: Vec<Field> = order.column_ids().filter_map(|id| Some(schema.column(id)?.1)).collect();
        let mut samples: Vec<Sample> = columns.iter().map(|_| Sample::default()).collect();
        for file in scan(store, group.data.iter().map(|data| &data.file).collect()) {
            let file = file?;
            let projection = Projection::new(&file, &schema.mapping, Some(&group.partition))?;
            let mut wanted = projection.positions(&columns);
            wanted.sort_unstable();
            wanted.dedup();
            file.read(Some(&wanted), |batch| {
                for (index, values) in projection.columns(&columns, &batch)?.into_iter().enumerate() {
                    let own = index..=index;
                    samples[index].add(&values, |some| encode(&order.fields[own], &columns[index..=index], &[some]))?;
                }
                Ok(())
            })?;
        }
        Ok(Keys { order, ranks: samples.into_iter().map(Sample::into_ranks).collect() })
    }

    /// No key is the start of another.
    pub(super) fn of(&self, fields: &[Field], columns: &[ArrayRef]) -> Result<BinaryArray> {
        if !self.order.is_z_order {
            return encode(&self.order.fields, fields, columns);
        }
        let each = self.order.fields.chunks(1).zip(&self.ranks);
        let ranks = each.map(|(own, ranks)| encode(own, fields, columns).map(|keys| ranks.of(&keys)));
        Ok(interleave(&ranks.collect::<Result<Vec<_>>>()?))
    }
}

fn encode(order: &[SortField], fields: &[Field], columns: &[ArrayRef]) -> Result<BinaryArray> {
    let missing = || Error::Encoding("a column of the sort order is missing".to_owned());
    let values =
        order.iter().map(|own| leaf(fields, columns, own.id).map(|leaf| comparable(own, leaf)).ok_or_else(missing));
    let values: Vec<ArrayRef> = values.collect::<Result<_>>()?;
    let describe = |(own, values): (&SortField, &ArrayRef)| {
        let options = SortOptions { descending: own.is_descending, nulls_first: own.has_nulls_first };
        KeyField::new_with_options(values.data_type().clone(), options)
    };
    Ok(RowConverter::new(order.iter().zip(&values).map(describe).collect())?
        .convert_columns(&values)?
        .try_into_binary()?)
}

/// It is null wherever a struct around it is.
fn leaf(fields: &[Field], columns: &[ArrayRef], id: i32) -> Option<ArrayRef> {
    fields.iter().zip(columns).find_map(|(field, column)| {
        if field.id == id {
            return Some(column.clone());
        }
        let inner = leaf(field.children(), column.as_struct_opt()?.columns(), id)?;
        let nulls = NullBuffer::union(column.nulls(), inner.nulls());
        inner.into_data().into_builder().nulls(nulls).build().ok().map(make_array)
    })
}

/// The transformed values, in a type that the library orders as Iceberg does: every NaN comes after every number.
fn comparable(field: &SortField, values: ArrayRef) -> ArrayRef {
    let SortField { kind, transform, .. } = *field;
    let is_wide_decimal =
        matches!((kind, values.data_type()), (Primitive::Decimal { .. }, DataType::FixedSizeBinary(_)));
    let values: ArrayRef = match values.data_type() {
        _ if is_wide_decimal => {
            let unscaled = values.as_fixed_size_binary().iter().map(|bytes| from_twos_complement(bytes?));
            Arc::new(Decimal128Array::from_iter(unscaled))
        }
        DataType::Float32 => {
            let numbers = values.as_primitive::<Float32Type>();
            Arc::new(numbers.unary::<_, Float32Type>(|one| if one.is_nan() { f32::NAN.abs() } else { one }))
        }
        DataType::Float64 => {
            let numbers = values.as_primitive::<Float64Type>();
            Arc::new(numbers.unary::<_, Float64Type>(|one| if one.is_nan() { f64::NAN.abs() } else { one }))
        }
        _ => values,
    };
    if transform == Transform::Identity {
        return values;
    }
    let value_at = |row: usize| {
        values.is_valid(row).then(|| match values.data_type() {
            DataType::Int32 => Value::Int(values.as_primitive::<Int32Type>().value(row).into()),
            DataType::Int64 => Value::Int(values.as_primitive::<Int64Type>().value(row).into()),
            DataType::Decimal128(..) => Value::Int(values.as_primitive::<Decimal128Type>().value(row)),
            DataType::BinaryView => Value::Bytes(values.as_binary_view().value(row).into()),
            _ => Value::Bytes(values.as_fixed_size_binary().value(row).into()),
        })
    };
    let sources: Vec<Option<Value<'_>>> = (0..values.len()).map(value_at).collect();
    let made = sources.iter().map(|source| transform.apply(kind, source.as_ref()?));
    let number = |value: Option<Value<'_>>| if let Value::Int(number) = value? { Some(number) } else { None };
    match (transform, kind) {
        (Transform::Truncate(_), Primitive::String | Primitive::Binary) => {
            Arc::new(BinaryViewArray::from_iter(made.map(|value| Some(value?.to_bytes(kind)))))
        }
        (Transform::Truncate(_) | Transform::Hour, _) => Arc::new(Decimal128Array::from_iter(made.map(number))),
        _ => Arc::new(Int32Array::from_iter(made.map(|value| number(value).map(|number| number as i32)))),
    }
}
