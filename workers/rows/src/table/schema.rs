//! A table's schemas, and its name mapping.

use serde::Deserialize;

use super::types::{Field, Kind, Primitive};
use crate::{Error, Result};

pub(crate) const ROW_ID: i32 = 2_147_483_540;
pub(crate) const LAST_UPDATED: i32 = 2_147_483_539;
pub(crate) const DELETED_PATH: i32 = 2_147_483_546;
pub(crate) const DELETED_POSITION: i32 = 2_147_483_545;

#[derive(Debug)]
pub struct Schema {
    pub(crate) fields: Vec<Field>,
    /// The newest first. An equality delete or an old partition spec may use a column that has been dropped.
    earlier: Vec<Vec<Field>>,
    /// Empty if the table has none.
    pub(crate) mapping: Vec<Mapped>,
}

/// The names that a field has in files without field ids.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Mapped {
    pub field_id: Option<i32>,
    #[serde(default)]
    pub names: Vec<String>,
    fields: Option<Vec<Mapped>>,
}

impl Mapped {
    pub(crate) fn fields(&self) -> &[Mapped] {
        self.fields.as_deref().unwrap_or_default()
    }
}

impl Schema {
    /// Takes the JSON of the current schema, then that of the others from the newest, and `schema.name-mapping.default`.
    pub fn parse<'a>(schemas: impl IntoIterator<Item = &'a str>, mapping: Option<&str>) -> Result<Self> {
        let mut all = Vec::new();
        for json in schemas {
            let kind =
                Kind::parse(json, 0).map_err(|problem| Error::Invalid(format!("a schema is invalid: {problem}")))?;
            all.push(if let Kind::Struct(fields) = kind { fields } else { Vec::new() });
        }
        let mapping = serde_json::from_str(mapping.unwrap_or("[]"))
            .map_err(|problem| Error::Invalid(format!("table property schema.name-mapping.default: {problem}")))?;
        let mut all = all.into_iter();
        Ok(Schema { fields: all.next().unwrap_or_default(), earlier: all.collect(), mapping })
    }

    /// Fails if the current schema has a type that cannot be rewritten.
    pub fn check_types(&self) -> Result<()> {
        let mut unseen: Vec<&Field> = self.fields.iter().collect();
        while let Some(field) = unseen.pop() {
            if let Kind::Other(name) = &field.kind {
                return Err(Error::Unknown(format!("column {:?} has the type {name:?}", field.name)));
            }
            unseen.extend(field.children());
        }
        if self.fields.is_empty() { Err(Error::Unknown("the table has no columns".to_owned())) } else { Ok(()) }
    }

    /// True if the current schema has this primitive field outside every list and map.
    pub fn has_column(&self, id: i32) -> bool {
        pruned(&self.fields, id).is_some()
    }

    /// The same for any schema.
    pub fn knows_column(&self, id: i32) -> bool {
        self.column(id).is_some()
    }

    /// A primitive field's type, and its top-level field without any other leaf. All of that is optional.
    pub(crate) fn column(&self, id: i32) -> Option<(Primitive, Field)> {
        [&self.fields].into_iter().chain(&self.earlier).find_map(|fields| pruned(fields, id))
    }
}

fn pruned(fields: &[Field], id: i32) -> Option<(Primitive, Field)> {
    fields.iter().find_map(|field| {
        let (primitive, kind) = match &field.kind {
            Kind::Primitive(primitive) if field.id == id => (*primitive, field.kind.clone()),
            Kind::Struct(inner) => {
                pruned(inner, id).map(|(primitive, child)| (primitive, Kind::Struct(vec![child])))?
            }
            _ => return None,
        };
        Some((primitive, Field { default: field.default.clone(), ..Field::new(field.id, &field.name, false, kind) }))
    })
}

/// What format v3 adds to each row.
pub(crate) fn lineage_fields() -> [Field; 2] {
    [(ROW_ID, "_row_id"), (LAST_UPDATED, "_last_updated_sequence_number")]
        .map(|(id, name)| Field::new(id, name, false, Kind::Primitive(Primitive::Long)))
}

/// For a position delete file that has no field ids.
pub(crate) fn position_mapping() -> [Mapped; 2] {
    position_fields().map(|field| Mapped { field_id: Some(field.id), names: vec![field.name], fields: None })
}

/// Of a position delete file.
pub(crate) fn position_fields() -> [Field; 2] {
    [(DELETED_PATH, "file_path", Primitive::String), (DELETED_POSITION, "pos", Primitive::Long)]
        .map(|(id, name, primitive)| Field::new(id, name, true, Kind::Primitive(primitive)))
}
