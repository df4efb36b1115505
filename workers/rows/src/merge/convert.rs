//! Gives a stored leaf the type that the table has now. It refuses what would change a value.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type, Int32Type, Int64Type};
use arrow_array::{
    ArrayRef, BinaryViewArray, BooleanArray, FixedSizeBinaryArray, Float32Array, Float64Array, Int32Array, Int64Array,
};
use arrow_schema::DataType;

use crate::read::columns::Meaning;
use crate::table::types::{NANOS_PER_DAY, Primitive};
use crate::table::value::{Value, from_twos_complement};
use crate::write::layout::arrow_type;

const JULIAN_DAY_OF_EPOCH: i128 = 2_440_588;

/// `None` if the type, or one of the values, does not carry over exactly.
pub(super) fn convert(array: &ArrayRef, meaning: Meaning, kind: Primitive) -> Option<ArrayRef> {
    let (stored, wanted) = (array.data_type(), arrow_type(kind));
    let is_integer = matches!(stored, DataType::Int32 | DataType::Int64);
    // What each stored number is multiplied by, and then divided by.
    let (times, over) = match (meaning, kind) {
        (Meaning::Decimal { scale }, Primitive::Decimal { scale: own, .. }) if scale == i32::from(own) => (1, 1),
        (Meaning::Ticks(tick), Primitive::Time | Primitive::Timestamp { .. }) => (tick, kind.tick()?),
        (Meaning::Date, Primitive::Date | Primitive::Timestamp { .. }) => (NANOS_PER_DAY, kind.tick()?),
        (Meaning::Int96, Primitive::Timestamp { .. }) => (1, kind.tick()?),
        (Meaning::Plain | Meaning::Unsigned, Primitive::Int | Primitive::Long | Primitive::Date) if is_integer => {
            (1, 1)
        }
        (Meaning::Plain, Primitive::Time | Primitive::Timestamp { .. }) if *stored == DataType::Int64 => (1, 1),
        (Meaning::Plain, Primitive::Double) if *stored == DataType::Float32 => {
            return Some(Arc::new(array.as_primitive::<Float32Type>().unary::<_, Float64Type>(f64::from)));
        }
        (Meaning::Plain, Primitive::Binary | Primitive::String) if matches!(stored, DataType::FixedSizeBinary(_)) => {
            return Some(Arc::new(BinaryViewArray::from_iter(array.as_fixed_size_binary())));
        }
        (Meaning::Plain, Primitive::Fixed(length)) if *stored == DataType::BinaryView => {
            let fixed =
                FixedSizeBinaryArray::try_from_sparse_iter_with_size(array.as_binary_view().iter(), length.into());
            return Some(Arc::new(fixed.ok()?));
        }
        (_, Primitive::Decimal { .. }) => return None,
        (Meaning::Plain, _) => return (*stored == wanted).then(|| array.clone()),
        _ => return None,
    };
    if *stored == wanted && times == over && meaning != Meaning::Unsigned {
        return Some(array.clone());
    }
    let (times, over) = (i128::from(times), i128::from(over));
    let scaled = |number: i128| match times == over {
        true => Some(number),
        false => number.checked_mul(times).filter(|product| product % over == 0).map(|product| product / over),
    };
    let numbers = numbers(array, meaning)?.into_iter().map(|number| number.map_or(Some(None), |n| scaled(n).map(Some)));
    from_numbers(&numbers.collect::<Option<Vec<_>>>()?, &wanted)
}

fn numbers(array: &ArrayRef, meaning: Meaning) -> Option<Vec<Option<i128>>> {
    let is_unsigned = meaning == Meaning::Unsigned;
    let of_bytes = |bytes: Option<&[u8]>| match (bytes, meaning) {
        (None, _) => Some(None),
        (Some(bytes), Meaning::Int96) => {
            let (nanos, day) = (i64::from_le_bytes(*bytes.first_chunk()?), i32::from_le_bytes(*bytes.last_chunk()?));
            Some(Some((i128::from(day) - JULIAN_DAY_OF_EPOCH) * i128::from(NANOS_PER_DAY) + i128::from(nanos)))
        }
        (Some(bytes), _) => from_twos_complement(bytes).map(Some),
    };
    match array.data_type() {
        DataType::Int32 => {
            let widen = |number: i32| if is_unsigned { (number as u32).into() } else { number.into() };
            Some(array.as_primitive::<Int32Type>().iter().map(|number| number.map(widen)).collect())
        }
        DataType::Int64 => {
            let widen = |number: i64| if is_unsigned { (number as u64).into() } else { number.into() };
            Some(array.as_primitive::<Int64Type>().iter().map(|number| number.map(widen)).collect())
        }
        DataType::FixedSizeBinary(_) => array.as_fixed_size_binary().iter().map(of_bytes).collect(),
        DataType::BinaryView => array.as_binary_view().iter().map(of_bytes).collect(),
        _ => None,
    }
}

fn from_numbers(numbers: &[Option<i128>], wanted: &DataType) -> Option<ArrayRef> {
    let bytes =
        if let DataType::FixedSizeBinary(length) = wanted { *length as usize } else { wanted.primitive_width()? };
    if numbers.iter().flatten().any(|number| !matches!(number >> (bytes * 8 - 1), 0 | -1)) {
        return None;
    }
    Some(match wanted {
        DataType::Int32 => Arc::new(Int32Array::from_iter(numbers.iter().map(|number| number.map(|n| n as i32)))),
        DataType::Int64 => Arc::new(Int64Array::from_iter(numbers.iter().map(|number| number.map(|n| n as i64)))),
        _ => {
            let values = numbers.iter().map(|number| number.map(|n| n.to_be_bytes()[16 - bytes..].to_vec()));
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(values, bytes as i32).ok()?)
        }
    })
}

/// The same value in every row.
pub(super) fn constant(value: &Value<'_>, kind: Primitive, rows: usize) -> Option<ArrayRef> {
    Some(match (value, arrow_type(kind)) {
        (Value::Int(flag), DataType::Boolean) => Arc::new(BooleanArray::from(vec![*flag != 0; rows])),
        (Value::Int(number), wanted) => return from_numbers(&vec![Some(*number); rows], &wanted),
        (Value::Float(number), DataType::Float32) => Arc::new(Float32Array::from_value(*number as f32, rows)),
        (Value::Float(number), _) => Arc::new(Float64Array::from_value(*number, rows)),
        (Value::Bytes(bytes), DataType::FixedSizeBinary(length)) => {
            let values = std::iter::repeat_n(Some(bytes), rows);
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(values, length).ok()?)
        }
        (Value::Bytes(bytes), _) => {
            let one = BinaryViewArray::from_iter_values([bytes]);
            Arc::new(
                BinaryViewArray::try_new(vec![one.views()[0]; rows].into(), one.data_buffers().to_vec(), None).ok()?,
            )
        }
    })
}
