//! Reads a few fields from each record of an Avro file and skips the rest.
//!
//! Fields are found by Iceberg field id in the file's own schema, because writers disagree on names and order.

use std::fmt;
use std::io::BufRead;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_avro_fast::Schema;
use serde_avro_fast::de::read::SliceRead;
use serde_avro_fast::de::{DeserializerConfig, DeserializerState};
use serde_json::Value;

use super::container::Container;
use super::datum::Datum;
use crate::metadata::FIRST_PARTITION_FIELD_ID;

/// A field to read. Its name counts only in a schema that has no ids.
pub(super) struct Wanted {
    pub id: i64,
    pub name: &'static str,
    pub how: How,
}

pub(super) enum How {
    /// A number or a text.
    Plain,
    /// A record, of which these fields are read.
    Inside(&'static [Wanted]),
    /// Whatever it is, as a [`Datum`].
    Whole,
    /// A record, of which each field is read whole.
    EachField,
}

/// Takes the wanted fields of one record. Nulls are not passed on.
pub(super) trait Record: Default {
    const WANTED: &'static [Wanted];
    fn number(&mut self, field_id: i64, value: i64);
    fn text(&mut self, field_id: i64, value: &str);
    fn whole(&mut self, _field_id: i64, _value: Datum) {}
}

/// What to do with each field of a record, in the file's order.
enum Step {
    Skip,
    Take(i64),
    Whole(i64),
    Enter(Vec<Step>),
}

pub(super) fn read<R: Record>(contents: &[u8], mut each: impl FnMut(R) -> Result<(), String>) -> Result<(), String> {
    let mut container = Container::open(contents)?;
    let mut fields: Value = serde_json::from_str(container.schema).map_err(|problem| problem.to_string())?;
    drop_logical_types(&mut fields);
    let schema = fields.to_string().parse::<Schema>().map_err(|problem| problem.to_string())?;
    let root = Step::Enter(plan(&fields, R::WANTED));
    while let Some((count, block)) = container.next_block()? {
        let mut config = DeserializerConfig::new(&schema);
        // Every real item takes at least a byte, so a corrupt count cannot keep the decoder busy.
        config.max_seq_size = block.len();
        let mut state = DeserializerState::with_config(SliceRead::new(&block), config);
        for _ in 0..count {
            let mut record = R::default();
            let field = Field { step: &root, record: &mut record };
            field.deserialize(state.deserializer()).map_err(|problem| problem.to_string())?;
            each(record)?;
        }
        if !state.into_reader().fill_buf().is_ok_and(<[u8]>::is_empty) {
            return Err("a block holds more than its count of records".to_owned());
        }
    }
    Ok(())
}

/// The decoder converts even a value that it skips, and a wide decimal does not fit its type.
pub(super) fn drop_logical_types(schema: &mut Value) {
    match schema {
        Value::Object(members) => {
            members.remove("logicalType");
            members.values_mut().for_each(drop_logical_types);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_logical_types),
        _ => {}
    }
}

fn plan(schema: &Value, wanted: &[Wanted]) -> Vec<Step> {
    let step = |field: &Value| {
        let is_it =
            |wanted: &&Wanted| field["field-id"].as_i64().map_or(field["name"] == wanted.name, |id| id == wanted.id);
        match wanted.iter().find(is_it) {
            None => Step::Skip,
            Some(Wanted { id, how: How::Plain, .. }) => Step::Take(*id),
            Some(Wanted { id, how: How::Whole, .. }) => Step::Whole(*id),
            Some(Wanted { how: How::Inside(inner), .. }) => Step::Enter(plan(&field["type"], inner)),
            Some(Wanted { how: How::EachField, .. }) => {
                let fields = (FIRST_PARTITION_FIELD_ID..).zip(fields_of(&field["type"]));
                Step::Enter(
                    fields.map(|(usual, field)| Step::Whole(field["field-id"].as_i64().unwrap_or(usual))).collect(),
                )
            }
        }
    };
    fields_of(schema).iter().map(step).collect()
}

/// The fields of a record, which may be optional.
pub(super) fn fields_of(schema: &Value) -> &[Value] {
    let record = schema.as_array().and_then(|union| union.iter().find(|kind| kind.is_object())).unwrap_or(schema);
    record["fields"].as_array().map_or(&[], Vec::as_slice)
}

struct Field<'a, R> {
    step: &'a Step,
    record: &'a mut R,
}

impl<'de, R: Record> DeserializeSeed<'de> for Field<'_, R> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        match self.step {
            Step::Skip => input.deserialize_ignored_any(IgnoredAny).map(drop),
            Step::Whole(id) => Datum::deserialize(input).map(|datum| self.record.whole(*id, datum)),
            Step::Take(_) | Step::Enter(_) => input.deserialize_any(self),
        }
    }
}

impl<'de, R: Record> Visitor<'de> for Field<'_, R> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a manifest field of the type that the spec gives it")
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        let Step::Take(id) = self.step else { return Err(E::invalid_type(de::Unexpected::Signed(value), &self)) };
        self.record.number(*id, value);
        Ok(())
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<(), E> {
        let Step::Take(id) = self.step else { return Err(E::invalid_type(de::Unexpected::Other("text"), &self)) };
        self.record.text(*id, value);
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let Step::Enter(steps) = self.step else { return Err(de::Error::invalid_type(de::Unexpected::Map, &self)) };
        let mut steps = steps.iter();
        while fields.next_key::<IgnoredAny>()?.is_some() {
            fields.next_value_seed(Field { step: steps.next().unwrap_or(&Step::Skip), record: self.record })?;
        }
        Ok(())
    }
}
