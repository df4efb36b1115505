//! A table's schemas as they are written, and its sort order. Only rewrites need them.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Column, Schema, or_default};
use crate::{Error, Result, Table};

#[derive(Debug)]
pub struct Definitions {
    /// The current one first, and then the others from the newest.
    pub(crate) schemas: Vec<Definition>,
    /// The one that writers are to follow. It has no fields if there is none.
    pub sort_order: SortOrder,
}

#[derive(Debug)]
pub(crate) struct Definition {
    pub id: i64,
    pub json: String,
    pub columns: Vec<Column>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Written {
    #[serde(default, deserialize_with = "or_default")]
    schemas: Vec<Box<RawValue>>,
    schema: Option<Box<RawValue>>,
    current_schema_id: Option<i64>,
    #[serde(default, deserialize_with = "or_default")]
    sort_orders: Vec<SortOrder>,
    default_sort_order_id: Option<i64>,
}

#[derive(Debug, Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct SortOrder {
    pub order_id: Option<i64>,
    #[serde(default, deserialize_with = "or_default")]
    pub fields: Vec<SortField>,
}

#[derive(Debug, Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct SortField {
    pub source_id: Option<i32>,
    #[serde(deserialize_with = "or_default")]
    pub transform: String,
    #[serde(deserialize_with = "or_default")]
    direction: String,
    #[serde(deserialize_with = "or_default")]
    null_order: String,
}

impl SortField {
    pub fn is_descending(&self) -> bool {
        self.direction.eq_ignore_ascii_case("desc")
    }

    pub fn has_nulls_first(&self) -> bool {
        !self.null_order.eq_ignore_ascii_case("nulls-last")
    }
}

impl Table {
    pub fn definitions(&self) -> Result<Definitions> {
        let corrupt = |problem: serde_json::Error| Error::corrupt(&self.metadata_file, problem);
        let written: Written = serde_json::from_slice(&self.json).map_err(corrupt)?;
        let current = Some(written.current_schema_id.unwrap_or(0)).filter(|_| !written.schemas.is_empty());
        let mut schemas = Vec::new();
        for json in written.schemas.into_iter().chain(written.schema.filter(|_| current.is_none())) {
            let schema: Schema = serde_json::from_str(json.get()).map_err(corrupt)?;
            schemas.push(Definition { id: schema.id, json: json.get().to_owned(), columns: schema.columns() });
        }
        schemas.sort_by_key(|schema| (Some(schema.id) != current, std::cmp::Reverse(schema.id)));
        if schemas.first().is_none_or(|first| current.is_some_and(|current| current != first.id)) {
            return Err(Error::corrupt(&self.metadata_file, "its current schema is not among its schemas"));
        }
        let order = written.sort_orders.into_iter().find(|order| order.order_id == written.default_sort_order_id);
        Ok(Definitions { schemas, sort_order: order.unwrap_or_default() })
    }
}

impl Definitions {
    /// The JSON of the current schema, and then of the others from the newest.
    pub fn schemas(&self) -> impl Iterator<Item = &str> {
        self.schemas.iter().map(|schema| schema.json.as_str())
    }

    /// As the newest schema that has it gives it.
    pub(crate) fn column(&self, id: i64) -> Option<&Column> {
        self.schemas.iter().flat_map(|schema| &schema.columns).find(|column| column.id == id)
    }
}
