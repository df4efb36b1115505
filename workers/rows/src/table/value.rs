//! Single values, and the bytes that Iceberg's spec gives them in bounds.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::types::{NANOS_PER_DAY, Primitive};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Value<'a> {
    /// Also a flag, a date, a time, and a decimal without its point.
    Int(i128),
    Float(f64),
    /// Also a text.
    Bytes(Cow<'a, [u8]>),
}

impl<'a> Value<'a> {
    /// The bytes may be from before the column's type was widened.
    pub(crate) fn from_bytes(kind: Primitive, bytes: &'a [u8]) -> Option<Self> {
        let (four, eight) = (<[u8; 4]>::try_from(bytes).ok(), <[u8; 8]>::try_from(bytes).ok());
        Some(match kind {
            Primitive::String | Primitive::Uuid | Primitive::Fixed(_) | Primitive::Binary => Value::Bytes(bytes.into()),
            Primitive::Boolean => Value::Int((*bytes.first()? != 0).into()),
            Primitive::Decimal { .. } => Value::Int(from_twos_complement(bytes)?),
            Primitive::Float | Primitive::Double => {
                Value::Float(eight.map(f64::from_le_bytes).or(four.map(|four| f32::from_le_bytes(four).into()))?)
            }
            Primitive::Timestamp { .. } if four.is_some() => {
                Value::Int(i128::from(i32::from_le_bytes(four?)) * i128::from(NANOS_PER_DAY / kind.tick()?))
            }
            _ => Value::Int(eight.map(i64::from_le_bytes).or(four.map(|four| i32::from_le_bytes(four).into()))?.into()),
        })
    }

    pub(crate) fn to_bytes(&self, kind: Primitive) -> Vec<u8> {
        match (self, kind) {
            (Value::Int(number), Primitive::Boolean) => vec![*number as u8],
            (Value::Int(number), Primitive::Int | Primitive::Date) => (*number as i32).to_le_bytes().into(),
            (Value::Int(number), Primitive::Decimal { .. }) => {
                let bits = 129 - if *number < 0 { number.leading_ones() } else { number.leading_zeros() };
                number.to_be_bytes()[16 - bits.div_ceil(8) as usize..].into()
            }
            (Value::Int(number), _) => (*number as i64).to_le_bytes().into(),
            (Value::Float(number), Primitive::Float) => (*number as f32).to_le_bytes().into(),
            (Value::Float(number), _) => number.to_le_bytes().into(),
            (Value::Bytes(bytes), _) => bytes.to_vec(),
        }
    }

    /// `-0.0` comes before `0.0`. Both must be of one type.
    #[inline]
    pub(crate) fn compare(&self, other: &Value<'_>) -> Ordering {
        match (self, other) {
            (Value::Int(own), Value::Int(other)) => own.cmp(other),
            (Value::Float(own), Value::Float(other)) => own.total_cmp(other),
            (Value::Bytes(own), Value::Bytes(other)) => own[..].cmp(other),
            _ => Ordering::Equal,
        }
    }

    pub(crate) fn is_nan(&self) -> bool {
        matches!(self, Value::Float(number) if number.is_nan())
    }

    pub(crate) fn into_owned(self) -> Value<'static> {
        match self {
            Value::Int(number) => Value::Int(number),
            Value::Float(number) => Value::Float(number),
            Value::Bytes(bytes) => Value::Bytes(bytes.into_owned().into()),
        }
    }
}

/// Big-endian, at any width. `None` if it does not fit.
pub(crate) fn from_twos_complement(bytes: &[u8]) -> Option<i128> {
    let sign = if *bytes.first()? >= 0x80 { 0xff } else { 0 };
    let (surplus, digits) = bytes.split_at(bytes.len().saturating_sub(16));
    let mut whole = [sign; 16];
    whole[16 - digits.len()..].copy_from_slice(digits);
    (surplus.iter().all(|byte| *byte == sign) && whole[0] >> 7 == sign >> 7).then(|| i128::from_be_bytes(whole))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_takes_the_fewest_bytes_that_keep_its_sign() {
        let kind = Primitive::Decimal { precision: 38, scale: 0 };
        let cases: [(i128, &[u8]); 6] =
            [(0, &[0]), (127, &[127]), (128, &[0, 128]), (-1, &[255]), (-128, &[128]), (-129, &[255, 127])];
        for (number, bytes) in cases {
            assert_eq!(Value::Int(number).to_bytes(kind), bytes);
            assert_eq!(Value::from_bytes(kind, bytes), Some(Value::Int(number)));
        }
        assert_eq!(from_twos_complement(&[0xff; 20]), Some(-1));
        assert_eq!(from_twos_complement(&[1; 17]), None);
    }

    #[test]
    fn bounds_from_before_a_promotion_are_widened() {
        assert_eq!(Value::from_bytes(Primitive::Long, &(-2i32).to_le_bytes()), Some(Value::Int(-2)));
        assert_eq!(Value::from_bytes(Primitive::Double, &1.5f32.to_le_bytes()), Some(Value::Float(1.5)));
        let timestamp = Primitive::Timestamp { in_nanos: false, is_utc: false };
        assert_eq!(Value::from_bytes(timestamp, &1i32.to_le_bytes()), Some(Value::Int(86_400_000_000)));
    }
}
