//! The values of a stored leaf.

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type, Int32Type, Int64Type};
use arrow_buffer::NullBuffer;
use arrow_schema::DataType;

use crate::read::columns::Meaning;
use crate::table::types::Primitive;
use crate::table::value::Value;

const DAY: i128 = 86_400 * 1_000_000_000;

/// Takes a value for every row, with anything at all for a null. A loop for each kind is far quicker than one for all.
pub(super) trait Visitor {
    /// A time is given in nanoseconds, whatever its type.
    fn ints(self, values: impl Iterator<Item = i128>);

    fn floats(self, values: impl Iterator<Item = f64>);

    fn bytes<'a>(self, values: impl Iterator<Item = &'a [u8]>);
}

/// The leaf that has these positions at each depth of structs, and where it or one of them is null.
pub(super) fn leaf_at<'a>(
    columns: &'a [Option<ArrayRef>],
    path: &[usize],
) -> Option<(&'a ArrayRef, Option<NullBuffer>)> {
    let mut array = columns[path[0]].as_ref()?;
    let mut nulls = array.nulls().cloned();
    for index in &path[1..] {
        array = array.as_struct().column(*index);
        nulls = NullBuffer::union(nulls.as_ref(), array.nulls());
    }
    Some((array, nulls))
}

pub(super) fn visit(array: &ArrayRef, meaning: Meaning, kind: Primitive, visitor: impl Visitor) {
    let nanos = match meaning {
        Meaning::Ticks(tick) => tick.into(),
        Meaning::Date => DAY,
        _ => nanos_in(kind),
    };
    let mask = |bits: u32| if meaning == Meaning::Unsigned { (1 << bits) - 1 } else { -1 };
    match array.data_type() {
        DataType::Boolean => visitor.ints(array.as_boolean().values().iter().map(i128::from)),
        DataType::Int32 => {
            let (numbers, mask) = (array.as_primitive::<Int32Type>().values(), mask(32));
            visitor.ints(numbers.iter().map(move |number| (i128::from(*number) & mask) * nanos));
        }
        DataType::Int64 => {
            let (numbers, mask) = (array.as_primitive::<Int64Type>().values(), mask(64));
            visitor.ints(numbers.iter().map(move |number| (i128::from(*number) & mask) * nanos));
        }
        DataType::Float32 => {
            visitor.floats(array.as_primitive::<Float32Type>().values().iter().map(|number| (*number).into()));
        }
        DataType::Float64 => visitor.floats(array.as_primitive::<Float64Type>().values().iter().copied()),
        DataType::BinaryView => visit_bytes(array.as_binary_view().bytes_iter(), meaning, visitor),
        DataType::FixedSizeBinary(_) => {
            let all = array.as_fixed_size_binary();
            visit_bytes((0..array.len()).map(|row| all.value(row)), meaning, visitor);
        }
        _ => {}
    }
}

fn visit_bytes<'a>(values: impl Iterator<Item = &'a [u8]>, meaning: Meaning, visitor: impl Visitor) {
    match meaning {
        Meaning::Decimal { .. } => visitor.ints(values.map(|bytes| {
            let sign = if bytes.first() >= Some(&0x80) { -1 } else { 0 };
            bytes.iter().fold(sign, |number, byte| (number << 8) | i128::from(*byte))
        })),
        Meaning::Int96 => visitor.ints(values.map(|bytes| {
            let little = |bytes: &[u8]| bytes.iter().rfold(0, |number: u64, byte| (number << 8) | u64::from(*byte));
            let days = i128::from(little(&bytes[8..]) as i32) - 2_440_588;
            days * DAY + i128::from(little(&bytes[..8]) as i64)
        })),
        _ => visitor.bytes(values),
    }
}

/// What a bound, a default or a partition value must be multiplied by, to compare with what [`visit`] gives.
pub(super) fn nanos_in(kind: Primitive) -> i128 {
    kind.tick().map_or(1, i128::from)
}

pub(super) fn in_nanos(value: Value<'_>, kind: Primitive) -> Value<'_> {
    if let Value::Int(number) = value { Value::Int(number * nanos_in(kind)) } else { value }
}
