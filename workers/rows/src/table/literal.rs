//! Values as text, which is how column defaults and filters give them.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Timelike};

use super::types::Primitive;
use super::value::Value;

impl Value<'static> {
    /// `None` unless the type can hold it exactly. A time without a zone is in UTC, and bytes are in hexadecimal.
    pub(crate) fn parse(kind: Primitive, text: &str) -> Option<Self> {
        Some(match kind {
            Primitive::Boolean => Value::Int(text.to_ascii_lowercase().parse::<bool>().ok()?.into()),
            Primitive::Int => Value::Int(text.parse::<i32>().ok()?.into()),
            Primitive::Long => Value::Int(text.parse::<i64>().ok()?.into()),
            Primitive::Float => Value::Float(text.parse::<f32>().ok()?.into()),
            Primitive::Double => Value::Float(text.parse().ok()?),
            Primitive::Decimal { precision, scale } => {
                Value::Int(unscaled(text, scale).filter(|number| number.unsigned_abs() < 10u128.pow(precision.into()))?)
            }
            Primitive::Date | Primitive::Time | Primitive::Timestamp { .. } => {
                let nanos = if kind == Primitive::Time { nanos_of_day(text)? } else { epoch_nanos(text)? };
                let tick = i128::from(kind.tick()?);
                Value::Int(Some(nanos / tick).filter(|ticks| nanos % tick == 0 && i64::try_from(*ticks).is_ok())?)
            }
            Primitive::String => Value::Bytes(text.as_bytes().to_vec().into()),
            Primitive::Uuid => Value::Bytes(uuid::Uuid::parse_str(text).ok()?.as_bytes().to_vec().into()),
            Primitive::Fixed(length) => {
                Value::Bytes(hex(text).filter(|bytes| bytes.len() == usize::from(length))?.into())
            }
            Primitive::Binary => Value::Bytes(hex(text)?.into()),
        })
    }

    /// From JSON text, so that no number passes through a double.
    pub(crate) fn from_json(kind: Primitive, json: &str) -> Option<Self> {
        Value::parse(kind, serde_json::from_str::<String>(json).as_deref().unwrap_or(json))
    }
}

fn unscaled(text: &str, scale: u8) -> Option<i128> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let number: i128 = format!("{whole}{fraction}").parse().ok()?;
    let shift = i64::from(scale) + i64::from(exponent.parse::<i16>().ok()?) - fraction.len() as i64;
    let power = 10i128.checked_pow(shift.unsigned_abs().try_into().ok()?)?;
    if shift >= 0 { number.checked_mul(power) } else { (number % power == 0).then_some(number / power) }
}

fn nanos_of_day(text: &str) -> Option<i128> {
    let time: NaiveTime = text.parse().ok()?;
    Some(i128::from(time.num_seconds_from_midnight()) * 1_000_000_000 + i128::from(time.nanosecond()))
}

fn epoch_nanos(text: &str) -> Option<i128> {
    let text = text.trim().replacen(' ', "T", 1);
    let time = (DateTime::parse_from_rfc3339(&text).map(|time| time.naive_utc()))
        .or_else(|_| text.parse::<NaiveDateTime>())
        .or_else(|_| NaiveDateTime::parse_from_str(&text, "%Y-%m-%dT%H:%M"))
        .or_else(|_| text.parse::<NaiveDate>().map(NaiveDateTime::from));
    let time = time.ok()?.and_utc();
    Some(i128::from(time.timestamp()) * 1_000_000_000 + i128::from(time.timestamp_subsec_nanos()))
}

fn hex(text: &str) -> Option<Vec<u8>> {
    (0..text.len()).step_by(2).map(|start| u8::from_str_radix(text.get(start..start + 2)?, 16).ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_default_keeps_every_digit() {
        let decimal = Primitive::Decimal { precision: 21, scale: 2 };
        assert_eq!(
            Value::from_json(decimal, "\"1234567890123456789.01\""),
            Some(Value::Int(123_456_789_012_345_678_901))
        );
        assert_eq!(Value::from_json(decimal, "\"-1E+2\""), Some(Value::Int(-10_000)));
        assert_eq!(Value::from_json(Primitive::Long, "9007199254740993"), Some(Value::Int(9_007_199_254_740_993)));
        assert_eq!(Value::from_json(Primitive::Binary, "\"00fF\""), Some(Value::Bytes(vec![0, 255].into())));
    }

    #[test]
    fn what_a_type_cannot_hold_is_no_value_of_it() {
        let micros = Primitive::Timestamp { in_nanos: false, is_utc: true };
        assert_eq!(Value::parse(micros, "1970-01-01 01:00:01+01:00"), Some(Value::Int(1_000_000)));
        assert_eq!(Value::parse(micros, "1970-01-01T00:00:00.0000001"), None);
        assert_eq!(Value::parse(Primitive::Date, "1969-12-31"), Some(Value::Int(-1)));
        assert_eq!(Value::parse(Primitive::Decimal { precision: 3, scale: 1 }, "1.25"), None);
        assert_eq!(Value::parse(Primitive::Int, "3000000000"), None);
    }
}
