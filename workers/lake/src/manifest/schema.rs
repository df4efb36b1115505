//! Turns a file's own schema into the one that decoders are given: the same bytes for each value, and nothing else.
//!
//! A decoder does whatever its schema says, so this is where its work is bounded. What passes has no recursion and
//! few values that take no bytes, so decoding takes time in proportion to the bytes.

use std::collections::HashMap;

use icesweep_settings::quote;
use serde_json::{Value, json};

/// A manifest's statistics are six levels down.
const MAX_DEPTH: usize = 24;
/// With each use of a named type counted in full.
const MAX_TYPES: usize = 20_000;
/// A manifest has one if its table is unpartitioned.
const MAX_EMPTY_FIELDS: usize = 64;

/// Holds a field's name in the file.
pub(super) const OWN_NAME: &str = "own-name";

/// Logical types go, because a decoder converts even a value that it skips, and a wide decimal does not fit its type.
/// Names are made anew, because writers repeat those of decimals and use some that Avro forbids.
pub(super) fn plain(schema: &Value) -> Result<Value, String> {
    Walk::default().plain(schema, 0).map(|(plain, _)| plain)
}

pub(super) fn field_name(index: usize) -> String {
    format!("f{index}")
}

/// The fields of a record, which may be optional.
pub(super) fn fields_of(schema: &Value) -> &[Value] {
    let record = schema.as_array().and_then(|union| union.iter().find(|kind| kind.is_object())).unwrap_or(schema);
    record["fields"].as_array().map_or(&[], Vec::as_slice)
}

#[derive(Default)]
struct Walk<'a> {
    /// By name without namespace. A record is entered only once it is complete, so it cannot name itself.
    named: HashMap<&'a str, &'a Value>,
    types: usize,
    empty_fields: usize,
}

impl<'a> Walk<'a> {
    /// Also says whether a value of this type takes no bytes.
    fn plain(&mut self, schema: &'a Value, depth: usize) -> Result<(Value, bool), String> {
        self.types += 1;
        if depth > MAX_DEPTH || self.types > MAX_TYPES {
            return Err("its schema is too large or nested too deeply".to_owned());
        }
        if let Value::Array(branches) = schema {
            let branches = branches.iter().map(|branch| Ok(self.plain(branch, depth + 1)?.0));
            return Ok((branches.collect::<Result<_, String>>()?, false));
        }
        let kind = schema.as_str().or(schema["type"].as_str()).ok_or("its schema has a type without a name")?;
        let name = format!("t{}", self.types);
        let outcome = match kind {
            "null" | "boolean" | "int" | "long" | "float" | "double" | "bytes" | "string" => {
                return Ok((json!(kind), kind == "null"));
            }
            "array" => match self.plain(&schema["items"], depth + 1)? {
                (_, true) => return Err("its schema has a list whose items take no bytes".to_owned()),
                (items, false) => return Ok((with(json!({"type": kind}), "items", items), false)),
            },
            "map" => {
                let (values, _) = self.plain(&schema["values"], depth + 1)?;
                return Ok((with(json!({"type": kind}), "values", values), false));
            }
            "enum" => (json!("int"), false),
            "fixed" => {
                let size = schema["size"].as_u64().ok_or("its schema has a fixed type without a size")?;
                (json!({"type": kind, "name": name, "size": size}), size == 0)
            }
            "record" => {
                let (fields, is_empty) = self.fields(schema, depth)?;
                (with(json!({"type": kind, "name": name}), "fields", fields), is_empty)
            }
            other => {
                let unknown = || format!("its schema uses the type {} before it is defined", quote(other));
                return self.plain(self.named.get(without_namespace(other)).ok_or_else(unknown)?, depth + 1);
            }
        };
        self.named.extend(schema["name"].as_str().map(|name| (without_namespace(name), schema)));
        Ok(outcome)
    }

    fn fields(&mut self, record: &'a Value, depth: usize) -> Result<(Value, bool), String> {
        let fields = record["fields"].as_array().ok_or("its schema has a record without fields")?;
        let (mut plain_fields, mut are_empty) = (Vec::new(), true);
        for (index, field) in fields.iter().enumerate() {
            let (kind, is_empty) = self.plain(&field["type"], depth + 1)?;
            self.empty_fields += usize::from(is_empty);
            if self.empty_fields > MAX_EMPTY_FIELDS {
                return Err("its schema has too many fields that take no bytes".to_owned());
            }
            are_empty &= is_empty;
            let (id, own_name) = (field["field-id"].as_i64(), field["name"].as_str().filter(|name| is_short(name)));
            let field = json!({"name": field_name(index), "field-id": id, OWN_NAME: own_name});
            plain_fields.push(with(field, "type", kind));
        }
        Ok((plain_fields.into(), are_empty))
    }
}

/// `json!` would copy `value`.
fn with(mut object: Value, name: &str, value: Value) -> Value {
    object[name] = value;
    object
}

fn without_namespace(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

/// No field is looked for by a longer name, and each use of a named record copies its names.
fn is_short(name: &str) -> bool {
    name.len() <= 64
}
