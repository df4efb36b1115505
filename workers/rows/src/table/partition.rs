//! Partition transforms, and a file's partition values.

use chrono::{Datelike, NaiveDate};

use super::schema::Schema;
use super::types::{NANOS_PER_DAY, Primitive};
use super::value::Value;
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transform {
    Identity,
    Bucket(u32),
    Truncate(u32),
    Year,
    Month,
    Day,
    Hour,
}

/// One field of a file's partition.
#[derive(Debug, Clone)]
pub struct PartitionValue {
    pub(crate) source_id: i32,
    pub(crate) source: Primitive,
    pub(crate) transform: Transform,
    pub(crate) value: Option<Value<'static>>,
}

impl PartitionValue {
    /// `value` is in the form of a bound.
    pub fn new(schema: &Schema, source_id: i32, transform: &str, value: Option<&[u8]>) -> Result<Self> {
        let unknown = || Error::Unknown(format!("the partition transform {transform:?} of field {source_id}"));
        let (source, _) = schema.column(source_id).ok_or_else(unknown)?;
        let transform = Transform::parse(transform).ok_or_else(unknown)?;
        let kind =
            if matches!(transform, Transform::Identity | Transform::Truncate(_)) { source } else { Primitive::Int };
        let value = value.map(|bytes| Value::from_bytes(kind, bytes).ok_or_else(unknown)).transpose()?;
        Ok(PartitionValue { source_id, source, transform, value: value.map(Value::into_owned) })
    }

    /// True if a row with this value in the source column belongs here.
    pub(crate) fn admits(&self, source: Option<&Value<'_>>) -> bool {
        match (source.map(|source| self.transform.apply(self.source, source)), &self.value) {
            (Some(Some(made)), Some(own)) => made == *own || (made.is_nan() && own.is_nan()),
            (None, None) => true,
            _ => false,
        }
    }
}

impl Transform {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let width = |name| {
            let digits = text.strip_prefix(name)?.strip_prefix('[')?.strip_suffix(']')?;
            digits.trim().parse().ok().filter(|width| *width > 0)
        };
        match text {
            "identity" => Some(Transform::Identity),
            "year" => Some(Transform::Year),
            "month" => Some(Transform::Month),
            // ClickHouse writes the plurals.
            "day" | "days" => Some(Transform::Day),
            "hour" | "hours" => Some(Transform::Hour),
            _ => width("bucket").map(Transform::Bucket).or(width("truncate").map(Transform::Truncate)),
        }
    }

    /// `None` if it does not take this type.
    pub(crate) fn apply<'a>(self, kind: Primitive, value: &'a Value<'_>) -> Option<Value<'a>> {
        match (self, value) {
            (Transform::Identity, Value::Bytes(bytes)) => Some(Value::Bytes(bytes[..].into())),
            (Transform::Identity, _) => Some(value.clone()),
            (Transform::Bucket(count), _) => Some(Value::Int(((hash(kind, value)? & 0x7fff_ffff) % count).into())),
            (Transform::Truncate(width), Value::Int(number)) => {
                let floor = number - number.rem_euclid(width.into());
                // Below the type's least value it wraps around, as in Java.
                Some(Value::Int(match kind {
                    Primitive::Int => (floor as i32).into(),
                    Primitive::Long => (floor as i64).into(),
                    _ => floor,
                }))
            }
            (Transform::Truncate(width), Value::Bytes(bytes)) => {
                Some(Value::Bytes(prefix(kind, bytes, width as usize).into()))
            }
            (_, Value::Int(ticks)) => {
                self.period(i64::try_from(*ticks).ok()?, kind.tick()?).map(Into::into).map(Value::Int)
            }
            _ => None,
        }
    }

    fn period(self, ticks: i64, tick: i64) -> Option<i64> {
        let days = ticks.div_euclid(NANOS_PER_DAY / tick);
        let date = || NaiveDate::from_epoch_days(days.try_into().ok()?);
        match self {
            Transform::Hour => ticks.checked_div_euclid(NANOS_PER_DAY / 24 / tick),
            Transform::Day => Some(days),
            Transform::Month => date().map(|date| i64::from(date.year() - 1970) * 12 + i64::from(date.month0())),
            _ => date().map(|date| i64::from(date.year() - 1970)),
        }
    }
}

/// The first `width` characters of a string, or bytes of anything else.
pub(crate) fn prefix(kind: Primitive, bytes: &[u8], width: usize) -> &[u8] {
    let mut starts = (0..bytes.len()).filter(|index| kind != Primitive::String || bytes[*index] & 0xc0 != 0x80);
    &bytes[..starts.nth(width).unwrap_or(bytes.len())]
}

fn hash(kind: Primitive, value: &Value<'_>) -> Option<u32> {
    let murmur = |mut bytes: &[u8]| murmur3::murmur3_32(&mut bytes, 0).ok();
    match (value, kind) {
        (Value::Int(_), Primitive::Decimal { .. }) => murmur(&value.to_bytes(kind)),
        (Value::Int(nanos), Primitive::Timestamp { in_nanos: true, .. }) => {
            murmur(&(*nanos as i64).div_euclid(1_000).to_le_bytes())
        }
        (Value::Int(number), _) => murmur(&(*number as i64).to_le_bytes()),
        (Value::Bytes(bytes), _) => murmur(bytes),
        (Value::Float(_), _) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MICROS: Primitive = Primitive::Timestamp { in_nanos: false, is_utc: false };

    /// The examples in appendix B of Iceberg's spec.
    #[test]
    fn values_hash_as_the_spec_says() {
        let cases = [
            (Primitive::Int, "34", 2_017_239_379),
            (Primitive::Decimal { precision: 9, scale: 2 }, "14.20", -500_754_589),
            (Primitive::Date, "2017-11-16", -653_330_422),
            (MICROS, "2017-11-16T22:31:08", -2_047_944_441),
            (Primitive::Timestamp { in_nanos: true, is_utc: false }, "2017-11-16T22:31:08.000001001", -1_207_196_810),
            (Primitive::String, "iceberg", 1_210_000_089),
            (Primitive::Uuid, "f79c3e09-677c-4bbd-a479-3f349cb785e7", 1_488_055_340),
        ];
        for (kind, text, expected) in cases {
            assert_eq!(hash(kind, &Value::parse(kind, text).unwrap()).unwrap() as i32, expected, "{text}");
        }
    }

    #[test]
    fn periods_and_truncation_round_down() {
        for transform in [Transform::Year, Transform::Month, Transform::Day, Transform::Hour] {
            assert_eq!(transform.apply(MICROS, &Value::Int(-1)), Some(Value::Int(-1)));
        }
        assert_eq!(Transform::Month.apply(Primitive::Date, &Value::Int(400)), Some(Value::Int(13)));
        assert_eq!(Transform::Truncate(10).apply(Primitive::Int, &Value::Int(-1)), Some(Value::Int(-10)));
        assert_eq!(prefix(Primitive::String, "éèa".as_bytes(), 2), "éè".as_bytes());
    }
}
