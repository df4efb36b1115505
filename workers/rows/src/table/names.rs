//! Columns, as filters and sort orders name them.

use sqlparser::ast::{Expr, Ident};

use super::schema::Schema;
use super::types::{Field, Kind, Primitive};

impl Schema {
    /// A name in another letter case counts only if no field has it as written.
    pub(crate) fn column_named(&self, expression: &Expr) -> Result<(i32, Primitive), String> {
        let names =
            name_of(expression).ok_or_else(|| format!("it cannot use {expression} in the place of a column"))?;
        let (mut fields, mut found) = (&self.fields[..], None);
        for Ident { value: name, .. } in names {
            let exact = fields.iter().find(|field| field.name == *name);
            found = exact.or_else(|| fields.iter().find(|field| field.name.to_lowercase() == name.to_lowercase()));
            fields = found.filter(|field| matches!(field.kind, Kind::Struct(_))).map_or(&[], Field::children);
        }
        match found {
            Some(Field { id, kind: Kind::Primitive(kind), .. }) => Ok((*id, *kind)),
            Some(_) => Err(format!("column {expression} holds no single value")),
            None => Err(format!("the table has no column {expression}")),
        }
    }
}

pub(crate) fn name_of(expression: &Expr) -> Option<&[Ident]> {
    match expression {
        Expr::Identifier(name) => Some(std::slice::from_ref(name)),
        Expr::CompoundIdentifier(names) => Some(names),
        _ => None,
    }
}
