//! Checks a catalog that comes from the API or from the config file.

use icesweep_proto::v1::Catalog;
use icesweep_runtime::text::redact_uri;
use icesweep_settings::{CatalogKind, Properties, check_catalog_properties, quote};

use crate::error::{Error, Result};
use crate::model::names::as_path;

const MAX_NAME_CHARS: usize = 64;
const MAX_CATALOG_BYTES: usize = 64 << 10;

/// The catalog as it is stored: tidied, complete for its type, and without output-only fields.
pub(crate) fn checked(catalog: Catalog) -> Result<Catalog> {
    let invalid = |problem: String| Err(Error::Invalid(problem));
    if prost::Message::encoded_len(&catalog) > MAX_CATALOG_BYTES
        || catalog.uri.contains('\0')
        || catalog.warehouse.contains('\0')
    {
        return invalid(format!("a catalog's details must be at most {MAX_CATALOG_BYTES} bytes, with no NUL"));
    }
    let name = catalog.name.trim();
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if !is_plain || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || name.len() > MAX_NAME_CHARS {
        return invalid(format!(
            "catalog name {} must be 1 to {MAX_NAME_CHARS} letters, digits, _ or -, and start with a letter or digit",
            quote(name)
        ));
    }
    let properties: Properties =
        catalog.properties.into_iter().map(|(key, value)| (key.trim().to_owned(), value)).collect();
    check_catalog_properties(&properties)?;
    let field = |value: &str, property: &str| {
        Some(value.trim())
            .filter(|text| !text.is_empty())
            .or(properties.get(property).map(|text| text.trim()))
            .unwrap_or_default()
            .to_owned()
    };
    let (uri, mut warehouse) = (field(&catalog.uri, "uri"), field(&catalog.warehouse, "warehouse"));

    let Some(kind) = CatalogKind::parse(&catalog.r#type) else {
        let known: Vec<&str> = CatalogKind::ALL.iter().map(|kind| kind.name()).collect();
        let typed = quote(catalog.r#type.trim());
        return invalid(format!("catalog type {typed} is not supported; the types are {}", known.join(", ")));
    };
    match kind {
        CatalogKind::Filesystem => {
            let Some(path) = as_path(&warehouse) else {
                return invalid(format!(
                    "a filesystem catalog needs an absolute path as its warehouse, not {}",
                    quote(&redact_uri(&warehouse))
                ));
            };
            warehouse = path;
        }
        CatalogKind::Sql if uri.is_empty() => return invalid("a SQL catalog needs the URI of its database".to_owned()),
        CatalogKind::Rest | CatalogKind::Hive if uri.is_empty() => {
            return invalid(format!("a {} catalog needs the URI of its server", kind.name()));
        }
        _ => {}
    }
    Ok(Catalog {
        name: name.to_owned(),
        r#type: kind.name().to_owned(),
        uri,
        warehouse,
        properties,
        ..Default::default()
    })
}
