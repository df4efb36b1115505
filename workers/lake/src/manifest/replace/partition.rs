//! The types of a spec's partition values. With them, a value has one form whoever wrote it, and can be written again.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::decode::Raw;
use super::encode::{optional_named, put_bytes, put_long, put_optional};
use crate::manifest::datum::{decimal_digits, unscaled};
use crate::manifest::entries::by_spec;
use crate::manifest::{Datum, Partition};
use crate::metadata::{Column, Definitions, Spec, SpecField};
use crate::{Result, Table};

/// By spec id. A spec with a transform or a type that is not known here has none.
pub type PartitionTypes = HashMap<i64, Arc<PartitionType>>;

#[derive(Debug)]
pub struct PartitionType {
    pub spec: Spec,
    /// For each field.
    forms: Vec<(Form, Value)>,
    sources: Vec<Column>,
    /// The id and the JSON of the newest schema that has all the sources.
    schema: (i64, String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Form {
    Flag,
    Int,
    Long,
    Float,
    Double,
    Decimal(usize),
    Uuid,
    Fixed(usize),
    Sized,
}

/// Sorts as its value does.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Null,
    Number(i128),
    Bytes(Vec<u8>),
    Nan,
}

impl Table {
    pub fn partition_types(&self, definitions: &Definitions) -> Result<PartitionTypes> {
        let types = self.layout()?.specs.into_iter().filter_map(|spec| PartitionType::of(spec, definitions));
        Ok(types.map(|known| (known.spec.id, Arc::new(known))).collect())
    }
}

impl PartitionType {
    fn of(spec: Spec, definitions: &Definitions) -> Option<Self> {
        let source = |field: &SpecField| definitions.column(field.source_id?);
        let form = |field: &SpecField| {
            let kind = match field.transform.split('[').next()? {
                "identity" | "truncate" => &source(field)?.kind,
                "void" => source(field).map_or("int", |source| &source.kind),
                "bucket" | "year" | "month" | "hour" | "hours" | "days" => "int",
                "day" => "date",
                _ => return None,
            };
            form_of(kind, field.id)
        };
        let sources: Vec<Column> = spec.fields.iter().filter_map(source).cloned().collect();
        let has_sources =
            |columns: &[Column]| sources.iter().all(|source| columns.iter().any(|own| own.id == source.id));
        let schema =
            definitions.schemas.iter().find(|schema| has_sources(&schema.columns)).or(definitions.schemas.first())?;
        let (forms, schema) = (spec.fields.iter().map(form).collect::<Option<_>>()?, (schema.id, schema.json.clone()));
        Some(PartitionType { spec, forms, sources, schema })
    }

    /// The name and the value of each field, as in a path.
    pub fn texts(&self, partition: &Partition) -> Vec<(String, String)> {
        partition.texts(&self.spec, &self.sources).map(|(name, text)| (name.to_owned(), text)).collect()
    }

    pub fn label(&self, partition: &Partition) -> String {
        partition.label(&self.spec, &self.sources)
    }

    /// The value of each field, in the form of a bound.
    pub fn bounds(&self, partition: &Partition) -> Vec<Option<Vec<u8>>> {
        let bound = |(form, value): (Form, &Datum)| match (value, form) {
            (Datum::Number(flag), Form::Flag) => Some(vec![*flag as u8]),
            (Datum::Number(number), Form::Int) => Some((*number as i32).to_le_bytes().into()),
            (Datum::Number(bits), Form::Float) => Some((f64::from_bits(*bits as u64) as f32).to_le_bytes().into()),
            (Datum::Number(number), _) => Some(number.to_le_bytes().into()),
            (Datum::Bytes(bytes), _) => Some(bytes.clone()),
            _ => None,
        };
        self.values(partition).map(bound).collect()
    }

    pub(super) fn is_uuid(&self, field: usize) -> bool {
        self.forms[field].0 == Form::Uuid
    }

    pub(super) fn ranks(&self, partition: &Partition) -> Vec<Rank> {
        self.values(partition).map(|(form, value)| form.rank(value)).collect()
    }

    /// Of a bound that a list gives the first field.
    pub(super) fn first_rank(&self, bound: &[u8]) -> Option<Rank> {
        let form = self.forms.first()?.0;
        let raw = match (form, bound.try_into(), bound.try_into()) {
            (Form::Int | Form::Long, Ok(four), _) => Raw::Number(i32::from_le_bytes(four).into()),
            (Form::Int | Form::Long, _, Ok(eight)) => Raw::Number(i64::from_le_bytes(eight)),
            _ => Raw::Bytes(bound),
        };
        Some(form.rank(&form.read(raw)?))
    }

    fn values<'a>(&self, partition: &'a Partition) -> impl Iterator<Item = (Form, &'a Datum)> {
        self.forms.iter().zip(&partition.values).map(|((form, _), (_, value))| (*form, value))
    }

    /// `None` if a value is not of its type, or is of no field of the spec.
    pub(super) fn read(&self, values: Vec<(i64, Raw<'_>)>) -> Option<Partition> {
        let ids: Vec<i64> = self.spec.fields.iter().map(|field| field.id).collect();
        let values = by_spec(values, &ids);
        if values.iter().any(|(id, value)| !ids.contains(id) && !matches!(value, Raw::Null)) {
            return None;
        }
        let raw = |id: i64| values.iter().find(|(own, _)| *own == id).map_or(Raw::Null, |(_, value)| *value);
        let values = ids.iter().zip(&self.forms).map(|(id, (form, _))| Some((*id, form.read(raw(*id))?)));
        Some(Partition { spec_id: self.spec.id, values: values.collect::<Option<_>>()? })
    }

    pub(super) fn write(&self, partition: &Partition, out: &mut Vec<u8>) {
        for ((form, value), bound) in self.values(partition).zip(self.bounds(partition)) {
            put_optional(out, bound, |out, bytes| match (form, value) {
                (Form::Int | Form::Long, Datum::Number(number)) => put_long(out, *number),
                (Form::Sized, _) => put_bytes(out, &bytes),
                (Form::Decimal(width), _) => out.extend(&unscaled(&bytes).unwrap_or(0).to_be_bytes()[16 - width..]),
                _ => out.extend(bytes),
            });
        }
    }

    pub(super) fn avro_fields(&self) -> Vec<Value> {
        let fields = self.spec.fields.iter().zip(&self.forms);
        fields.map(|(field, (_, kind))| optional_named(&avro_name(&field.name), field.id, kind.clone())).collect()
    }

    /// What a manifest's header says of the schema and the spec.
    pub(super) fn header(&self) -> [(&'static str, String); 4] {
        let fields = self.spec.fields.iter().map(|SpecField { name, transform, source_id, id }| {
            json!({"name": name, "transform": transform, "source-id": source_id, "field-id": id})
        });
        [
            ("schema", self.schema.1.clone()),
            ("schema-id", self.schema.0.to_string()),
            ("partition-spec", Value::from_iter(fields).to_string()),
            ("partition-spec-id", self.spec.id.to_string()),
        ]
    }
}

impl Form {
    fn read(self, raw: Raw<'_>) -> Option<Datum> {
        Some(match (raw, self) {
            (Raw::Null, _) => Datum::Null,
            (Raw::Number(number), Form::Int) => Datum::Number(i32::try_from(number).ok()?.into()),
            (Raw::Number(number), Form::Long) => Datum::Number(number),
            (Raw::Bytes([flag]), Form::Flag) => Datum::Number((*flag != 0).into()),
            (Raw::Bytes(bytes), Form::Float | Form::Double) => {
                let wide = bytes.try_into().ok().filter(|_| self == Form::Double).map(f64::from_le_bytes);
                let number = wide.or(bytes.try_into().ok().map(|four| f32::from_le_bytes(four).into()))?;
                Datum::Number(if number.is_nan() { f64::NAN } else { number }.to_bits() as i64)
            }
            (Raw::Bytes(bytes), Form::Decimal(width)) => {
                let number = unscaled(bytes)?;
                let length = (1..=width).find(|length| matches!(number >> (length * 8 - 1), 0 | -1))?;
                Datum::Bytes(number.to_be_bytes()[16 - length..].into())
            }
            (Raw::Bytes(bytes), Form::Uuid) => {
                Datum::Bytes(uuid::Uuid::from_slice(bytes).or(uuid::Uuid::try_parse_ascii(bytes)).ok()?.into())
            }
            (Raw::Bytes(bytes), _) if self == Form::Sized || self == Form::Fixed(bytes.len()) => {
                Datum::Bytes(bytes.into())
            }
            _ => return None,
        })
    }

    fn rank(self, value: &Datum) -> Rank {
        match (value, self) {
            (Datum::Number(bits), Form::Float | Form::Double) if f64::from_bits(*bits as u64).is_nan() => Rank::Nan,
            (Datum::Number(bits @ ..0), Form::Float | Form::Double) => Rank::Number((bits ^ i64::MAX).into()),
            (Datum::Number(number), _) => Rank::Number((*number).into()),
            (Datum::Bytes(bytes), Form::Decimal(_)) => Rank::Number(unscaled(bytes).unwrap_or(0)),
            (Datum::Bytes(bytes), _) => Rank::Bytes(bytes.clone()),
            _ => Rank::Null,
        }
    }
}

/// Also its Avro type.
fn form_of(kind: &str, field_id: i64) -> Option<(Form, Value)> {
    let fixed = |size: usize| json!({"type": "fixed", "name": format!("fixed_{field_id}"), "size": size});
    let with = |mut avro: Value, more: Value| {
        avro.as_object_mut()?.extend(more.as_object()?.clone());
        Some(avro)
    };
    if let Some((precision, scale)) = decimal_digits(kind) {
        let width = (10u128.pow(precision).ilog2() + 2).div_ceil(8) as usize;
        let avro = with(fixed(width), json!({"logicalType": "decimal", "precision": precision, "scale": scale}))?;
        return Some((Form::Decimal(width), avro));
    }
    Some(match kind {
        "boolean" => (Form::Flag, kind.into()),
        "int" => (Form::Int, kind.into()),
        "long" => (Form::Long, kind.into()),
        "float" => (Form::Float, kind.into()),
        "double" => (Form::Double, kind.into()),
        "string" => (Form::Sized, kind.into()),
        "binary" => (Form::Sized, "bytes".into()),
        "date" => (Form::Int, json!({"type": "int", "logicalType": "date"})),
        "time" => (Form::Long, json!({"type": "long", "logicalType": "time-micros"})),
        "timestamp" | "timestamptz" | "timestamp_ns" | "timestamptz_ns" => {
            let unit = if kind.ends_with("_ns") { "timestamp-nanos" } else { "timestamp-micros" };
            (Form::Long, json!({"type": "long", "logicalType": unit, "adjust-to-utc": kind.contains("tz")}))
        }
        "uuid" => (Form::Uuid, with(fixed(16), json!({"logicalType": "uuid"}))?),
        _ => {
            let size = kind.strip_prefix("fixed[")?.strip_suffix(']')?.trim().parse().ok()?;
            (Form::Fixed(size), fixed(size))
        }
    })
}

/// Avro's names are identifiers. Readers go by the field's id.
fn avro_name(name: &str) -> String {
    let escaped = name.char_indices().map(|(index, letter)| match letter {
        '0'..='9' if index == 0 => format!("_{letter}"),
        '0'..='9' | 'a'..='z' | 'A'..='Z' | '_' => letter.to_string(),
        _ => format!("_x{:X}", u32::from(letter)),
    });
    escaped.collect()
}
