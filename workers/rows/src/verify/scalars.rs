//! The values of a stored leaf, one by one.

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type, Int32Type, Int64Type};
use arrow_schema::DataType;

use crate::read::columns::Meaning;
use crate::table::types::Primitive;
use crate::table::value::Value;

const DAY: i128 = 86_400 * 1_000_000_000;

/// Calls `each` for every row, with anything at all for a null. A time is given in nanoseconds, whatever its type.
#[inline]
pub(super) fn for_each<'a>(array: &'a ArrayRef, meaning: Meaning, kind: Primitive, mut each: impl FnMut(Value<'a>)) {
    let nanos = match meaning {
        Meaning::Ticks(tick) => tick.into(),
        Meaning::Date => DAY,
        _ => nanos_in(kind),
    };
    let of_bytes = |bytes: &'a [u8]| match meaning {
        Meaning::Decimal { .. } => {
            let sign = if bytes.first() >= Some(&0x80) { -1 } else { 0 };
            Value::Int(bytes.iter().fold(sign, |number, byte| (number << 8) | i128::from(*byte)))
        }
        Meaning::Int96 => {
            let little = |bytes: &[u8]| bytes.iter().rfold(0, |number: u64, byte| (number << 8) | u64::from(*byte));
            let days = i128::from(little(&bytes[8..]) as i32) - 2_440_588;
            Value::Int(days * DAY + i128::from(little(&bytes[..8]) as i64))
        }
        _ => Value::Bytes(bytes.into()),
    };
    let mask = |bits: u32| if meaning == Meaning::Unsigned { (1 << bits) - 1 } else { -1 };
    match array.data_type() {
        DataType::Boolean => array.as_boolean().values().iter().for_each(|flag| each(Value::Int(flag.into()))),
        DataType::Int32 => {
            let (numbers, mask) = (array.as_primitive::<Int32Type>().values(), mask(32));
            numbers.iter().for_each(|number| each(Value::Int((i128::from(*number) & mask) * nanos)));
        }
        DataType::Int64 => {
            let (numbers, mask) = (array.as_primitive::<Int64Type>().values(), mask(64));
            numbers.iter().for_each(|number| each(Value::Int((i128::from(*number) & mask) * nanos)));
        }
        DataType::Float32 => {
            array.as_primitive::<Float32Type>().values().iter().for_each(|number| each(Value::Float((*number).into())));
        }
        DataType::Float64 => {
            array.as_primitive::<Float64Type>().values().iter().for_each(|number| each(Value::Float(*number)));
        }
        DataType::BinaryView => array.as_binary_view().bytes_iter().for_each(|bytes| each(of_bytes(bytes))),
        DataType::FixedSizeBinary(_) => {
            let all = array.as_fixed_size_binary();
            (0..array.len()).for_each(|row| each(of_bytes(all.value(row))));
        }
        _ => {}
    }
}

/// What a bound, a default or a partition value must be multiplied by, to compare with what [`for_each`] gives.
pub(super) fn nanos_in(kind: Primitive) -> i128 {
    kind.tick().map_or(1, i128::from)
}

pub(super) fn in_nanos(value: Value<'_>, kind: Primitive) -> Value<'_> {
    if let Value::Int(number) = value { Value::Int(number * nanos_in(kind)) } else { value }
}
