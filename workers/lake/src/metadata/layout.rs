//! A table's schemas, partition specs and counters. Few actions need them, so they are parsed only on demand.

use serde::Deserialize;

use super::or_default;
use crate::{Error, Result, Table};

/// Where ids start if an old writer left them out.
pub(crate) const FIRST_PARTITION_FIELD_ID: i64 = 1_000;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Layout {
    #[serde(default, deserialize_with = "or_default")]
    pub schemas: Vec<Schema>,
    #[serde(default, deserialize_with = "or_default")]
    pub current_schema_id: i64,
    #[serde(default, deserialize_with = "or_default", rename = "partition-specs")]
    pub specs: Vec<Spec>,
    #[serde(default, deserialize_with = "or_default")]
    pub default_spec_id: i64,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) last_sequence_number: i64,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) next_row_id: i64,
    /// All that an old v1 table has.
    schema: Option<Schema>,
    partition_spec: Option<Vec<SpecField>>,
}

#[derive(Debug, Deserialize)]
pub struct Schema {
    #[serde(default, rename = "schema-id")]
    pub id: i64,
    fields: Vec<Field>,
}

#[derive(Debug, Deserialize)]
struct Field {
    id: i64,
    name: String,
    required: bool,
    #[serde(rename = "type")]
    kind: Kind,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Kind {
    Primitive(String),
    Struct { fields: Vec<Field> },
    Other(serde::de::IgnoredAny),
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct Spec {
    #[serde(rename = "spec-id")]
    pub id: i64,
    pub fields: Vec<SpecField>,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct SpecField {
    pub name: String,
    pub transform: String,
    pub source_id: Option<i64>,
    #[serde(default, rename = "field-id")]
    pub id: i64,
}

/// A field outside every list and map.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    pub id: i64,
    /// With the names of the structs above it.
    pub name: String,
    pub kind: String,
    /// Neither it nor a struct above it can be null.
    pub is_required: bool,
}

impl Table {
    pub fn layout(&self) -> Result<Layout> {
        let mut layout: Layout =
            serde_json::from_slice(&self.json).map_err(|problem| Error::corrupt(&self.metadata_file, problem))?;
        if let Some(only) = layout.schema.take().filter(|_| layout.schemas.is_empty()) {
            (layout.current_schema_id, layout.schemas) = (only.id, vec![only]);
        }
        if layout.specs.is_empty() {
            layout.specs.push(Spec { id: 0, fields: layout.partition_spec.take().unwrap_or_default() });
        }
        for spec in &mut layout.specs {
            (FIRST_PARTITION_FIELD_ID..)
                .zip(&mut spec.fields)
                .filter(|(_, field)| field.id == 0)
                .for_each(|(id, field)| field.id = id);
        }
        Ok(layout)
    }
}

impl Layout {
    pub fn current_columns(&self) -> Vec<Column> {
        self.schemas.iter().find(|schema| schema.id == self.current_schema_id).map(Schema::columns).unwrap_or_default()
    }

    pub fn spec(&self, id: i64) -> Option<&Spec> {
        self.specs.iter().find(|spec| spec.id == id)
    }
}

impl Schema {
    pub fn columns(&self) -> Vec<Column> {
        columns_of(&self.fields, "", true)
    }
}

fn columns_of(fields: &[Field], prefix: &str, is_required: bool) -> Vec<Column> {
    let columns = fields.iter().flat_map(|field| {
        let (name, is_required) = (format!("{prefix}{}", field.name), is_required && field.required);
        match &field.kind {
            Kind::Primitive(kind) => vec![Column { id: field.id, name, kind: kind.to_ascii_lowercase(), is_required }],
            Kind::Struct { fields } => columns_of(fields, &format!("{name}."), is_required),
            Kind::Other(_) => Vec::new(),
        }
    });
    columns.collect()
}

impl Spec {
    /// A v1 table keeps a dropped field as `void`.
    pub fn is_unpartitioned(&self) -> bool {
        self.fields.iter().all(|field| field.transform == "void")
    }
}
