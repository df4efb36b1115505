//! A table's schemas, partition specs and counters. Few actions need them, so they are parsed only on demand.

use serde::Deserialize;

use super::or_default;
use crate::{Error, Result, Table};

/// Where ids start if an old writer left them out.
const FIRST_PARTITION_FIELD_ID: i64 = 1_000;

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
    #[serde(default, deserialize_with = "or_default")]
    snapshots: Vec<Sequenced>,
    /// All that an old v1 table has.
    schema: Option<Schema>,
    partition_spec: Option<Vec<SpecField>>,
}

#[derive(Debug, Deserialize)]
struct Sequenced {
    #[serde(default, deserialize_with = "or_default", rename = "sequence-number")]
    number: i64,
}

#[derive(Debug, Deserialize)]
pub struct Schema {
    #[serde(default, deserialize_with = "or_default", rename = "schema-id")]
    pub id: i64,
    fields: Vec<Field>,
}

#[derive(Debug, Deserialize)]
struct Field {
    id: i64,
    name: String,
    #[serde(default, deserialize_with = "or_default")]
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
    #[serde(default, deserialize_with = "or_default", rename = "spec-id")]
    pub id: i64,
    #[serde(default, deserialize_with = "or_default")]
    pub fields: Vec<SpecField>,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(from = "WrittenSpecField")]
pub struct SpecField {
    pub name: String,
    /// In lower case.
    pub transform: String,
    pub source_id: Option<i64>,
    pub id: i64,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct WrittenSpecField {
    name: String,
    #[serde(default, deserialize_with = "or_default")]
    transform: String,
    source_id: Option<i64>,
    /// Format v3 may give a single source so too.
    #[serde(default, deserialize_with = "or_default")]
    source_ids: Vec<i64>,
    field_id: Option<i64>,
}

impl From<WrittenSpecField> for SpecField {
    fn from(field: WrittenSpecField) -> Self {
        let only_source = field.source_ids.first().copied().filter(|_| field.source_ids.len() == 1);
        SpecField {
            name: field.name,
            transform: field.transform.to_ascii_lowercase(),
            source_id: field.source_id.or(only_source),
            id: field.field_id.unwrap_or(0),
        }
    }
}

pub(super) fn ids_of(fields: &[SpecField]) -> Vec<i64> {
    (FIRST_PARTITION_FIELD_ID..)
        .zip(fields)
        .map(|(usual, field)| if field.id == 0 { usual } else { field.id })
        .collect()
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
            ids_of(&spec.fields).into_iter().zip(&mut spec.fields).for_each(|(id, field)| field.id = id);
        }
        // DuckDB can leave the counter out.
        let used = std::mem::take(&mut layout.snapshots).into_iter().map(|snapshot| snapshot.number);
        layout.last_sequence_number = used.fold(layout.last_sequence_number, i64::max);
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
