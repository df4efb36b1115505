//! Passes over Avro values without decoding them. Most of a manifest is column statistics, which the library's own
//! skipping takes longer to pass than it takes to inflate them.

use serde_json::Value;

use super::schema::fields_of;

type Outcome<T> = Result<T, &'static str>;

const CUT_SHORT: &str = "a record is cut short";

/// How a type is laid out.
pub(super) enum Shape {
    Number,
    /// A length, and then that many bytes.
    Sized,
    Fixed(usize),
    Union(Vec<Shape>),
    Record(Vec<Shape>),
    /// An array or a map, by the fields of each item.
    List(Vec<Shape>),
}

impl Shape {
    /// Of a type from [`super::schema::plain`], which has bounded its depth and made sure that items take bytes.
    pub(super) fn of(plain: &Value) -> Shape {
        if let Value::Array(branches) = plain {
            return Shape::Union(branches.iter().map(Shape::of).collect());
        }
        match plain.as_str().or(plain["type"].as_str()).unwrap_or_default() {
            "null" => Shape::Fixed(0),
            "boolean" => Shape::Fixed(1),
            "float" => Shape::Fixed(4),
            "double" => Shape::Fixed(8),
            "int" | "long" => Shape::Number,
            "bytes" | "string" => Shape::Sized,
            "fixed" => Shape::Fixed(plain["size"].as_u64().and_then(|size| size.try_into().ok()).unwrap_or(usize::MAX)),
            "array" => match Shape::of(&plain["items"]) {
                Shape::Record(fields) => Shape::List(fields),
                item => Shape::List(vec![item]),
            },
            "map" => Shape::List(vec![Shape::Sized, Shape::of(&plain["values"])]),
            _ => Shape::Record(fields_of(plain).iter().map(|field| Shape::of(&field["type"])).collect()),
        }
    }

    /// Returns what follows a value of this shape.
    pub(super) fn skip<'a>(&self, bytes: &'a [u8]) -> Outcome<&'a [u8]> {
        match self {
            Shape::Number => Ok(long(bytes)?.1),
            Shape::Sized => skip_sized(bytes),
            Shape::Fixed(size) => bytes.get(*size..).ok_or(CUT_SHORT),
            Shape::Union(branches) => {
                let (index, rest) = long(bytes)?;
                let branch = usize::try_from(index).ok().and_then(|index| branches.get(index));
                branch.ok_or("a value is of no branch of its union")?.skip(rest)
            }
            Shape::Record(fields) => fields.iter().try_fold(bytes, |rest, field| field.skip(rest)),
            Shape::List(fields) => skip_list(fields, bytes),
        }
    }
}

fn skip_list<'a>(fields: &[Shape], mut bytes: &'a [u8]) -> Outcome<&'a [u8]> {
    loop {
        let (count, rest) = long(bytes)?;
        bytes = match (count, fields) {
            (0, _) => return Ok(rest),
            // A negative count is followed by the size of its items.
            (..0, _) => skip_sized(rest)?,
            _ if count.unsigned_abs() > rest.len() as u64 => return Err("a sequence size exceeds its block's"),
            // The two kinds of statistics, without a call for each value.
            (_, [Shape::Number, Shape::Number]) => (0..2 * count).try_fold(rest, |rest, _| skip_number(rest))?,
            (_, [Shape::Number, Shape::Sized]) => {
                (0..count).try_fold(rest, |rest, _| skip_sized(skip_number(rest)?))?
            }
            _ => fields
                .iter()
                .cycle()
                .take(count as usize * fields.len())
                .try_fold(rest, |rest, field| field.skip(rest))?,
        };
    }
}

fn skip_number(bytes: &[u8]) -> Outcome<&[u8]> {
    // The last byte is the first whose top bit is clear. Looking at eight at once takes no branch for each.
    let ends = bytes.first_chunk().map_or(0, |word| !u64::from_le_bytes(*word) & 0x8080_8080_8080_8080);
    if ends == 0 { Ok(long(bytes)?.1) } else { Ok(&bytes[ends.trailing_zeros() as usize / 8 + 1..]) }
}

fn skip_sized(bytes: &[u8]) -> Outcome<&[u8]> {
    let (length, rest) = long(bytes)?;
    rest.get(usize::try_from(length).map_err(|_| "a length is negative")?..).ok_or(CUT_SHORT)
}

/// The number that `bytes` start with, and the rest.
#[inline]
pub(super) fn long(bytes: &[u8]) -> Outcome<(i64, &[u8])> {
    const LONGEST: usize = 10;
    let mut zigzag = 0;
    for (index, byte) in bytes.iter().take(LONGEST).enumerate() {
        zigzag |= u64::from(byte & 0x7f) << (7 * index);
        if *byte < 0x80 {
            return Ok(((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64), &bytes[index + 1..]));
        }
    }
    Err(if bytes.len() < LONGEST { "it is cut short" } else { "a number is too long" })
}

#[cfg(test)]
mod tests {
    use apache_avro::types::Value as Avro;
    use apache_avro::{Schema, to_avro_datum};
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};
    use serde_json::json;

    use super::*;
    use crate::manifest::schema::plain;

    fn any_type(chance: &mut StdRng, depth: u32) -> Value {
        let kinds = ["int", "long", "bytes", "string", "boolean", "float", "double"];
        let mut inner = StdRng::from_rng(chance);
        let mut inner = || any_type(&mut inner, depth - 1);
        match chance.random_range(0..if depth == 0 { 8 } else { 16 }) {
            number @ 0..7 => json!(kinds[number]),
            7 => json!({"type": "fixed", "size": chance.random_range(1..20)}),
            8 | 9 => json!({"type": "array", "items": inner()}),
            10 => json!({"type": "map", "values": inner()}),
            11 => json!(["null", {"type": "record", "fields": [{"type": inner()}]}]),
            12 | 13 => json!({"type": "record", "fields": [{"type": inner()}, {"type": inner()}]}),
            pair => {
                json!({"type": "array", "items": {"type": "record", "fields": [{"type": "int"}, {"type": kinds[pair - 13]}]}})
            }
        }
    }

    fn any_value(chance: &mut StdRng, schema: &Schema) -> Avro {
        let (number, count) = (chance.random::<i64>() >> chance.random_range(0..64), chance.random_range(0..4));
        match schema {
            Schema::Int => Avro::Int(number as i32),
            Schema::Long => Avro::Long(number),
            Schema::Bytes => Avro::Bytes(vec![number as u8; count * 30]),
            Schema::String => Avro::String("é".repeat(count)),
            Schema::Boolean => Avro::Boolean(number < 0),
            Schema::Float => Avro::Float(number as f32),
            Schema::Double => Avro::Double(number as f64),
            Schema::Fixed(fixed) => Avro::Fixed(fixed.size, vec![number as u8; fixed.size]),
            Schema::Array(array) => Avro::Array((0..count).map(|_| any_value(chance, &array.items)).collect()),
            Schema::Map(map) => {
                Avro::Map((0..count).map(|key| (key.to_string(), any_value(chance, &map.types))).collect())
            }
            Schema::Union(union) => {
                Avro::Union(count as u32 % 2, any_value(chance, &union.variants()[count % 2]).into())
            }
            Schema::Record(record) => Avro::Record(
                record.fields.iter().map(|field| (field.name.clone(), any_value(chance, &field.schema))).collect(),
            ),
            _ => Avro::Null,
        }
    }

    #[test]
    fn it_passes_just_the_bytes_that_another_library_writes() {
        for seed in 0..1_000 {
            let mut chance = StdRng::seed_from_u64(seed);
            let kind = plain(&any_type(&mut chance, 4)).unwrap();
            let (shape, schema) = (Shape::of(&kind), Schema::parse(&kind).unwrap());
            let bytes = to_avro_datum(&schema, any_value(&mut chance, &schema)).unwrap();
            for after in [&[][..], &[0x80; 9]] {
                assert_eq!(shape.skip(&[&bytes, after].concat()), Ok(after), "seed {seed}");
            }
            assert!(shape.skip(&bytes[..chance.random_range(0..bytes.len())]).is_err(), "seed {seed}");
        }
    }
}
