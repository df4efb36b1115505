//! Avro values whose type only the table knows, such as partition values.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// In one record. A column's statistics come to about twenty.
pub(super) const MAX_VALUES: usize = 1 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Deserialize, serde::Serialize)]
pub enum Datum {
    Null,
    /// Also a flag, and the bits of a double.
    Number(i64),
    /// Also a text.
    Bytes(Vec<u8>),
    /// Also a record's fields.
    List(Vec<Datum>),
}

impl Datum {
    /// The value for `key`, in a list of pairs.
    pub(super) fn into_entry(self, key: i64) -> Option<Datum> {
        let Datum::List(pairs) = self else { return None };
        pairs.into_iter().find_map(|pair| match pair {
            Datum::List(mut pair) if pair.len() == 2 && pair[0] == Datum::Number(key) => pair.pop(),
            _ => None,
        })
    }

    /// One form for each way in which writers store a value: a UUID as text or bytes, a decimal at any width.
    /// A few different values then look alike.
    pub(super) fn likeness(&self) -> Datum {
        let Datum::Bytes(bytes) = self else { return self.clone() };
        let uuid = uuid::Uuid::try_parse_ascii(bytes).ok();
        let mut bytes = uuid.as_ref().map_or(bytes.as_slice(), |uuid| uuid.as_bytes());
        while let [0, 0..0x80, ..] | [0xff, 0x80..=0xff, ..] = bytes {
            bytes = &bytes[1..];
        }
        Datum::Bytes(bytes.to_vec())
    }
}

/// A decimal without its point, from big-endian bytes.
pub(super) fn unscaled(bytes: &[u8]) -> Option<i128> {
    let sign = -i128::from(*bytes.first()? >= 0x80);
    bytes.iter().try_fold(sign, |number, byte| Some(number.checked_mul(256)? | i128::from(*byte)))
}

/// The precision and scale in the name of a decimal type.
pub(super) fn decimal_digits(kind: &str) -> Option<(u32, u32)> {
    let (precision, scale) = kind.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
    let digits = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
    Some(digits).filter(|(precision, scale)| (1..=38).contains(precision) && scale <= precision)
}

/// Counts down how many more values it may read: each takes far more room in memory than in a file.
#[derive(Clone, Copy)]
pub(super) struct AnyValue<'a>(pub &'a Cell<usize>);

impl<'de> DeserializeSeed<'de> for AnyValue<'_> {
    type Value = Datum;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Datum, D::Error> {
        self.0.set(self.0.get().checked_sub(1).ok_or_else(|| de::Error::custom("a record holds too many values"))?);
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for AnyValue<'_> {
    type Value = Datum;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a partition value or a statistic")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Datum, E> {
        Ok(Datum::Null)
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<Datum, E> {
        Ok(Datum::Number(flag.into()))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Datum, E> {
        Ok(Datum::Number(number))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Datum, E> {
        Ok(Datum::Number(if number.is_nan() { f64::NAN } else { number }.to_bits() as i64))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Datum, E> {
        Ok(Datum::Bytes(text.into()))
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Datum, E> {
        Ok(Datum::Bytes(bytes.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Datum, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect::<Result<_, _>>().map(Datum::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Datum, A::Error> {
        let values = std::iter::from_fn(|| fields.next_entry_seed(PhantomData::<IgnoredAny>, self).transpose());
        values.map(|field| field.map(|(_, value)| value)).collect::<Result<_, _>>().map(Datum::List)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_widened_decimal_and_a_uuid_as_text_are_the_same_value() {
        let like = |bytes: &[u8]| Datum::Bytes(bytes.into()).likeness();
        assert_eq!(like(&[0, 0, 0x80]), like(&[0, 0x80]));
        assert_eq!(like(&[0xff, 0xff, 0x80]), like(&[0x80]));
        assert_ne!(like(&[0, 0x80]), like(&[0x80]));
        assert_eq!(like(b"01010101-0101-0101-0101-010101010101"), like(&[1; 16]));
    }
}
