//! Reads a few fields from each record of an Avro file and skips the rest.
//!
//! Fields are found by Iceberg field id in the file's own schema, because writers disagree on names and order.

use std::any::TypeId;
use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::fmt;
use std::io::BufRead;
use std::rc::Rc;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_avro_fast::Schema;
use serde_avro_fast::de::read::SliceRead;
use serde_avro_fast::de::{DeserializerConfig, DeserializerState};
use serde_json::Value;

use super::container::Container;
use super::datum::{AnyValue, Datum, MAX_VALUES};
use super::fields::{is_field, name_of};
use super::schema::{self, OWN_NAME, fields_of};
use super::skip::Shape;
use crate::{Error, Place};

/// Stands for the id of a field that the schema gives none.
const NO_ID: i64 = -1;

/// Why a file's records could not be taken.
pub(super) enum Problem {
    Corrupt(String),
    /// The file is sound, but a path in it cannot be placed.
    Unplaced(Box<Error>),
}

impl Problem {
    pub(super) fn of(self, file: &Place) -> Error {
        match self {
            Problem::Corrupt(problem) => Error::corrupt(file, problem),
            Problem::Unplaced(error) => Error::Unsupported(format!("in {file}, {error}")),
        }
    }
}

impl From<String> for Problem {
    fn from(problem: String) -> Self {
        Problem::Corrupt(problem)
    }
}

impl From<&str> for Problem {
    fn from(problem: &str) -> Self {
        Problem::Corrupt(problem.to_owned())
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Problem::Unplaced(error.into())
    }
}

/// A field to read.
pub(super) struct Wanted {
    pub id: i64,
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
pub(super) trait Record: Default + 'static {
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

/// How to read the records of one schema. The library decodes each up to its last wanted field.
struct Reader {
    /// The schema's text, and the kind of [`Record`].
    made_for: (String, TypeId),
    head: Schema,
    root: Step,
    tail: Shape,
}

impl Reader {
    /// A small file's schema costs more than its records, and a table's files mostly share one, so the last is kept.
    fn of<R: Record>(text: &str) -> Result<Rc<Self>, String> {
        thread_local!(static LAST: RefCell<Option<Rc<Reader>>> = const { RefCell::new(None) });
        LAST.with_borrow_mut(|last| {
            if let Some(known) =
                last.as_ref().filter(|known| known.made_for.0 == text && known.made_for.1 == TypeId::of::<R>())
            {
                return Ok(known.clone());
            }
            let mut plain = schema::plain(&serde_json::from_str(text).map_err(|problem| problem.to_string())?)?;
            let steps = plan(&plain, R::WANTED)?;
            let tail = Shape::Record(cut_tail(&mut plain, &steps));
            let made_for = (text.to_owned(), TypeId::of::<R>());
            let reader = Reader { made_for, head: decoder_schema(&plain)?, root: Step::Enter(steps), tail };
            Ok(last.insert(Rc::new(reader)).clone())
        })
    }
}

/// Takes the fields after the last wanted one out of a record's schema. An optional record stays whole.
fn cut_tail(record: &mut Value, steps: &[Step]) -> Vec<Shape> {
    let Some(fields) = record.get_mut("fields").and_then(Value::as_array_mut) else { return Vec::new() };
    let kept = steps.iter().rposition(|step| !matches!(step, Step::Skip)).map_or(0, |last| last + 1);
    let own: Vec<Shape> = fields.drain(kept..).map(|field| Shape::of(&field["type"])).collect();
    match (fields.last_mut(), steps[..kept].last()) {
        (Some(last), Some(Step::Enter(inner))) => cut_tail(&mut last["type"], inner).into_iter().chain(own).collect(),
        _ => own,
    }
}

pub(super) fn read<R: Record>(contents: &[u8], mut each: impl FnMut(R) -> Result<(), Problem>) -> Result<(), Problem> {
    let mut container = Container::open(contents)?;
    let reader = Reader::of::<R>(container.schema)?;
    while let Some((count, block)) = container.next_block()? {
        let mut rest = &block[..];
        for _ in 0..count {
            let mut record = R::default();
            let field = Field { step: &reader.root, record: &mut record, room: &Cell::new(MAX_VALUES) };
            rest = reader.tail.skip(decode(&reader.head, rest, field)?)?;
            each(record)?;
        }
        if !rest.is_empty() {
            return Err(SURPLUS.into());
        }
    }
    Ok(())
}

pub(super) const SURPLUS: &str = "a block holds more than its count of records";

/// Takes the first record off `block`, once every count and length in it has proved true.
pub(super) fn take_record<'a>(schema: &Schema, block: &mut &'a [u8]) -> Result<&'a [u8], String> {
    let left = decode(schema, block, AnyValue(&Cell::new(MAX_VALUES)))?.len();
    let (record, rest) = block.split_at(block.len() - left);
    *block = rest;
    Ok(record)
}

pub(super) fn decoder_schema(plain: &Value) -> Result<Schema, String> {
    plain.to_string().parse::<Schema>().map_err(|problem| problem.to_string())
}

/// Gives `seed` the value that `bytes` start with, and returns the rest.
fn decode<'a>(schema: &Schema, bytes: &'a [u8], seed: impl DeserializeSeed<'a>) -> Result<&'a [u8], String> {
    let mut config = DeserializerConfig::new(schema);
    config.max_seq_size = bytes.len();
    let mut state = DeserializerState::with_config(SliceRead::new(bytes), config);
    seed.deserialize(state.deserializer()).map_err(|problem| problem.to_string())?;
    let left = state.into_reader().fill_buf().map_or(0, <[u8]>::len);
    Ok(&bytes[bytes.len() - left..])
}

fn plan(schema: &Value, wanted: &[Wanted]) -> Result<Vec<Step>, String> {
    let mut found = HashSet::new();
    let step = |field: &Value| {
        let is_it = |wanted: &&Wanted| is_field(field, &field[OWN_NAME], wanted.id);
        let Some(Wanted { id, how }) = wanted.iter().find(is_it) else { return Ok(Step::Skip) };
        // Readers would disagree on which of the two counts.
        if !found.insert(id) {
            return Err(format!("its schema has the field {} twice", name_of(*id)));
        }
        Ok(match how {
            How::Plain => Step::Take(*id),
            How::Whole => Step::Whole(*id),
            How::Inside(inner) => Step::Enter(plan(&field["type"], inner)?),
            How::EachField => {
                let ids = fields_of(&field["type"]).iter().map(|field| field["field-id"].as_i64().unwrap_or(NO_ID));
                Step::Enter(ids.map(Step::Whole).collect())
            }
        })
    };
    fields_of(schema).iter().map(step).collect()
}

struct Field<'a, R> {
    step: &'a Step,
    record: &'a mut R,
    /// How many more values of this record may be kept whole.
    room: &'a Cell<usize>,
}

impl<'de, R: Record> DeserializeSeed<'de> for Field<'_, R> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        match self.step {
            Step::Skip => input.deserialize_ignored_any(IgnoredAny).map(drop),
            Step::Whole(id) => AnyValue(self.room).deserialize(input).map(|datum| self.record.whole(*id, datum)),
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
            let step = steps.next().unwrap_or(&Step::Skip);
            fields.next_value_seed(Field { step, record: self.record, room: self.room })?;
        }
        Ok(())
    }
}
