//! Copies an Avro file record by record, changing a few fields. It keeps the file's own schema, so every other field
//! comes through as it was, known or not.

use apache_avro::types::Value;
use apache_avro::{Schema, from_avro_datum, to_avro_datum};
use serde_json::{Value as Json, json};

use super::avro::{SURPLUS, decoder_schema, take_record};
use super::container::{Container, ContainerWriter};
use super::fields::{is_field, name_of};
use super::schema::{OWN_NAME, field_name, fields_of, plain};

/// A field that the table's format version has, and that a file may lack: it is optional, or came with an upgrade.
#[derive(Clone, Copy)]
pub(super) struct Addition {
    /// The id of the record that holds it, unless that is the outermost.
    pub parent: Option<i64>,
    pub id: i64,
    /// `int` or `long`, which start as 0, or `optional`, a long that starts as null.
    pub kind: &'static str,
}

pub(super) struct Row<'a> {
    fields: &'a [Json],
    values: &'a mut Vec<(String, Value)>,
}

impl Row<'_> {
    fn index(&self, id: i64) -> Result<usize, String> {
        let index = self.fields.iter().position(|field| is_field(field, &field[OWN_NAME], id));
        index.ok_or_else(|| format!("it has no field {}", name_of(id)))
    }

    pub(super) fn has(&self, id: i64) -> bool {
        self.index(id).is_ok()
    }

    fn value(&self, id: i64) -> Option<&Value> {
        match &self.values.get(self.index(id).ok()?)?.1 {
            Value::Union(_, value) => Some(value),
            value => Some(value),
        }
    }

    pub(super) fn number(&self, id: i64) -> Option<i64> {
        match self.value(id)? {
            Value::Int(number) => Some((*number).into()),
            Value::Long(number) => Some(*number),
            _ => None,
        }
    }

    pub(super) fn text(&self, id: i64) -> Option<&str> {
        if let Value::String(text) = self.value(id)? { Some(text) } else { None }
    }

    pub(super) fn set_number(&mut self, id: i64, number: i64) -> Result<(), String> {
        let as_int = i32::try_from(number).map_err(|error| error.to_string());
        self.set(id, "long", Value::Long(number)).or_else(|_| self.set(id, "int", Value::Int(as_int?)))
    }

    pub(super) fn set_text(&mut self, id: i64, text: &str) -> Result<(), String> {
        self.set(id, "string", Value::String(text.to_owned()))
    }

    fn set(&mut self, id: i64, kind: &str, value: Value) -> Result<(), String> {
        let index = self.index(id)?;
        let is_it = |declared: &Json| declared == kind;
        let declared = &self.fields[index]["type"];
        self.values[index].1 = match declared.as_array().and_then(|union| union.iter().position(is_it)) {
            Some(branch) => Value::Union(branch as u32, Box::new(value)),
            None if is_it(declared) => value,
            None => return Err(format!("its field {} has an unexpected type", name_of(id))),
        };
        Ok(())
    }

    fn push(&mut self, value: Value) {
        self.values.push((field_name(self.values.len()), value));
    }

    pub(super) fn inner(&mut self, id: i64) -> Result<Row<'_>, String> {
        let index = self.index(id)?;
        let value = match &mut self.values[index].1 {
            Value::Union(_, value) => value,
            value => value,
        };
        match value {
            Value::Record(values) => Ok(Row { fields: fields_of(&self.fields[index]["type"]), values }),
            _ => Err(format!("its field {} is no record", name_of(id))),
        }
    }
}

/// `each` says whether a record stays. `header` replaces or adds to the file's own.
pub(super) fn edit(
    contents: &[u8],
    additions: &[Addition],
    header: &[(&str, String)],
    mut each: impl FnMut(&mut Row<'_>) -> Result<bool, String>,
) -> Result<Vec<u8>, String> {
    let mut container = Container::open(contents)?;
    let mut json: Json = serde_json::from_str(container.schema).map_err(text)?;
    let old = plain(&json)?;
    let (checked_schema, old_schema) = (decoder_schema(&old)?, Schema::parse(&old).map_err(text)?);
    let added: Vec<&Addition> = additions.iter().filter(|addition| addition.add_to(&mut json).is_some()).collect();
    let new = plain(&json)?;
    let new_schema = Schema::parse(&new).map_err(text)?;

    container.header.retain(|(key, _)| !header.iter().any(|(name, _)| name.as_bytes() == *key));
    let given = header.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()));
    let mut writer =
        ContainerWriter::new(&json.to_string(), &container.header.iter().copied().chain(given).collect::<Vec<_>>());
    while let Some((count, block)) = container.next_block()? {
        let mut rest = &block[..];
        for _ in 0..count {
            // This decoder allocates whatever a count asks for, and reads a record that is cut short as nulls.
            let mut record = take_record(&checked_schema, &mut rest)?;
            let Value::Record(mut values) = from_avro_datum(&old_schema, &mut record, None).map_err(text)? else {
                return Err("it holds no records".to_owned());
            };
            let mut row = Row { fields: fields_of(&new), values: &mut values };
            for addition in &added {
                match addition.parent {
                    Some(parent) => row.inner(parent)?.push(addition.first_value()),
                    None => row.push(addition.first_value()),
                }
            }
            if each(&mut row)? {
                writer.push(&to_avro_datum(&new_schema, Value::Record(values)).map_err(text)?).map_err(text)?;
            }
        }
        if !rest.is_empty() {
            return Err(SURPLUS.to_owned());
        }
    }
    writer.finish().map_err(text)
}

impl Addition {
    /// `None` if the schema has it already.
    fn add_to(&self, schema: &mut Json) -> Option<()> {
        let mut fields = fields_in(schema)?;
        if let Some(parent) = self.parent {
            let parent = fields.iter_mut().find(|field| is_field(field, &field["name"], parent))?;
            fields = fields_in(parent.get_mut("type")?)?;
        }
        let mut field = match self.kind {
            "optional" => json!({"name": name_of(self.id), "type": ["null", "long"], "default": null}),
            kind => json!({"name": name_of(self.id), "type": kind}),
        };
        // Java goes by names only in a schema that has no id at all.
        if fields.iter().any(|field| field.get("field-id").is_some()) {
            field["field-id"] = self.id.into();
        }
        let is_new = !fields.iter().any(|field| is_field(field, &field["name"], self.id));
        is_new.then(|| fields.push(field))
    }

    fn first_value(&self) -> Value {
        match self.kind {
            "int" => Value::Int(0),
            "long" => Value::Long(0),
            _ => Value::Union(0, Box::new(Value::Null)),
        }
    }
}

/// The fields of a record, which may be optional.
fn fields_in(schema: &mut Json) -> Option<&mut Vec<Json>> {
    let record = match schema {
        Json::Array(union) => union.iter_mut().find(|kind| kind.get("fields").is_some())?,
        record => record,
    };
    record.get_mut("fields")?.as_array_mut()
}

fn text(problem: impl ToString) -> String {
    problem.to_string()
}
