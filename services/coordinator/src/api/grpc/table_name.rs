//! From what a user calls a table to its row.

use icesweep_proto::v1::Errand as InspectionKind;
use icesweep_runtime::text::redact_uri;
use icesweep_settings::{CatalogKind, Properties, quote};

use crate::api::gate::{Caller, Rank};
use crate::api::grpc::state::Api;
use crate::db::queries::tables::{self, KnownTable};
use crate::db::queries::{catalogs, search};
use crate::error::{Error, Result};
use crate::model::names::{PATH_CATALOG, as_path};

const MAX_NAME_BYTES: usize = 4_096;
const MAX_LEVELS: usize = 16;

#[derive(Debug, PartialEq, Eq)]
enum Typed<'a> {
    Path(String),
    /// A catalog, and what follows its dot.
    InCatalog(&'a str, &'a str),
}

fn parse(text: &str) -> Result<Typed<'_>> {
    let text = text.trim();
    if text.len() > MAX_NAME_BYTES || text.contains('\0') {
        return Err(Error::Invalid(format!("a table's name must be at most {MAX_NAME_BYTES} bytes, with no NUL")));
    }
    if let Some(path) = as_path(text) {
        return Ok(Typed::Path(path));
    }
    if text.contains("://") && redact_uri(text) != text {
        return Err(Error::Invalid("a table's URL must hold no password; give credentials to the worker".to_owned()));
    }
    match text.split_once('.') {
        Some((catalog, rest)) if !catalog.is_empty() && !rest.is_empty() && !catalog.contains('/') => {
            Ok(Typed::InCatalog(catalog, rest))
        }
        _ => Err(Error::Invalid(format!("{} is neither catalog.namespace.table nor an absolute path", quote(text)))),
    }
}

/// Each way to read `a.b.c` as a namespace and a name, the usual one first. Names may hold dots.
fn readings(rest: &str) -> impl Iterator<Item = (&str, &str)> {
    rest.rmatch_indices('.').take(MAX_LEVELS).map(|(dot, _)| (&rest[..dot], &rest[dot + 1..])).chain([("", rest)])
}

impl Api {
    /// A table to work on. One that is not known, or was missing, is looked up in its catalog.
    pub(super) async fn resolve_table(&self, text: &str) -> Result<KnownTable> {
        match parse(text)? {
            Typed::Path(path) => {
                Caller::current()?.needs(Rank::Admin, "naming a table by its path")?;
                match self.in_warehouse(&path, true).await? {
                    Some(table) => Ok(table),
                    None => tables::register_path(&self.db, &path).await?.ok_or_else(|| no_such_table(text)),
                }
            }
            Typed::InCatalog(catalog, rest) => {
                let catalog = catalogs::get(&self.db, catalog).await?.name;
                if let Some(table) = self.exactly(&catalog, rest, false).await? {
                    return Ok(table);
                }
                let (namespace, name) = readings(rest).next().unwrap_or_default();
                match self.run_inspection(InspectionKind::LookUp, (&catalog, namespace, name), Properties::new()).await
                {
                    Ok(_) => self.exactly(&catalog, rest, false).await?.ok_or_else(|| {
                        Error::Invalid("a namespace must be at most 128 characters, and a table's name 256".to_owned())
                    }),
                    Err(Error::NotFound(_)) => self.alike(&catalog, rest, text).await,
                    // Some catalogs refuse to look for a table that has no namespace.
                    Err(Error::Precondition(_))
                        if namespace.is_empty()
                            && search::namespace_like(&self.db, &catalog, name).await?.is_some() =>
                    {
                        Err(no_such_table(text))
                    }
                    Err(error) => Err(error),
                }
            }
        }
    }

    /// The table as it is now.
    pub(super) async fn look_again(&self, table: &KnownTable) -> Result<KnownTable> {
        self.run_inspection(InspectionKind::LookUp, table.address(), Properties::new()).await?;
        tables::table_at(&self.db, table.address()).await?.ok_or_else(|| no_such_table(&table.name()))
    }

    /// A table that has a row, even if it or its catalog has since gone. Asks no worker.
    pub(super) async fn recorded_table(&self, text: &str) -> Result<KnownTable> {
        let table = match parse(text)? {
            Typed::Path(path) => match self.in_warehouse(&path, false).await? {
                Some(table) => Some(table),
                None => tables::table_at(&self.db, (PATH_CATALOG, "", &path)).await?,
            },
            Typed::InCatalog(catalog, rest) => {
                let catalog = self.recorded_catalog(catalog).await?;
                match self.exactly(&catalog, rest, true).await? {
                    None => Some(self.alike(&catalog, rest, text).await?),
                    table => table,
                }
            }
        };
        table.ok_or_else(|| no_such_table(text))
    }

    /// A catalog's name as rows have it. It may since have been removed.
    pub(super) async fn recorded_catalog(&self, name: &str) -> Result<String> {
        match catalogs::get(&self.db, name).await {
            Err(Error::NotFound(_)) if catalogs::has_tables(&self.db, name).await? => Ok(name.to_owned()),
            found => Ok(found?.name),
        }
    }

    pub(super) async fn exactly(&self, catalog: &str, rest: &str, even_if_missing: bool) -> Result<Option<KnownTable>> {
        for (namespace, name) in readings(rest) {
            let table = tables::table_at(&self.db, (catalog, namespace, name)).await?;
            if let Some(table) = table.filter(|table| even_if_missing || !table.state.missing) {
                return Ok(Some(table));
            }
        }
        Ok(None)
    }

    /// The one known table whose name differs only in letter case, or else an error that names the nearest.
    async fn alike(&self, catalog: &str, rest: &str, text: &str) -> Result<KnownTable> {
        let (namespace, name) = readings(rest).next().unwrap_or_default();
        let mut alike = search::tables_like(&self.db, (catalog, namespace, name)).await?;
        if let Some(table) = alike.pop().filter(|_| alike.is_empty()) {
            return Ok(table);
        }
        Err(match search::nearest_table(&self.db, (catalog, namespace, name)).await? {
            Some(near) => Error::NotFound(format!("there is no table {}; did you mean {near}?", quote(text.trim()))),
            None => no_such_table(text),
        })
    }

    /// A filesystem catalog's table is the same table by its path: one queue, one history, one pause.
    async fn in_warehouse(&self, path: &str, may_look_up: bool) -> Result<Option<KnownTable>> {
        for catalog in catalogs::list(&self.db, "", None)
            .await?
            .iter()
            .filter(|catalog| catalog.kind == CatalogKind::Filesystem.name())
        {
            let Some(below) = path.strip_prefix(&catalog.warehouse).and_then(|rest| rest.strip_prefix('/')) else {
                continue;
            };
            let (folders, name) = below.rsplit_once('/').unwrap_or(("", below));
            // Such a name could also mean another folder.
            if folders.contains('.') {
                continue;
            }
            let address = (catalog.name.as_str(), &*folders.replace('/', "."), name);
            let present = async || {
                Ok::<_, Error>(tables::table_at(&self.db, address).await?.filter(|table| !table.state.missing))
            };
            if may_look_up && present().await?.is_none() {
                match self.run_inspection(InspectionKind::LookUp, address, Properties::new()).await {
                    Ok(_) | Err(Error::NotFound(_)) => {}
                    Err(error) => return Err(error),
                }
            }
            if let Some(table) = present().await? {
                return Ok(Some(table));
            }
        }
        Ok(None)
    }
}

fn no_such_table(text: &str) -> Error {
    Error::NotFound(format!(
        "there is no table {}; `icesweep table list` shows those that are known",
        quote(text.trim())
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_a_path_are_one_table() {
        for text in ["/a/b.c", " /a//b.c/ ", "file:/a/b.c", "FILE:///a/./b.c", "file://localhost/a/b.c"] {
            assert_eq!(parse(text).unwrap(), Typed::Path("/a/b.c".into()), "{text}");
        }
    }

    #[test]
    fn a_url_has_one_scheme_and_no_password() {
        assert_eq!(parse("S3A://b/t/").unwrap(), Typed::Path("s3://b/t".into()));
        assert!(!parse("s3://me:hunter2@b/t").unwrap_err().to_string().contains("hunter2"));
    }

    #[test]
    fn what_is_neither_a_name_nor_an_absolute_path_is_refused() {
        for text in ["", "orders", "./orders", "wh/db.db/t", "lake.", "a.\0"] {
            assert!(matches!(parse(text), Err(Error::Invalid(_))), "{text}");
        }
    }

    #[test]
    fn the_last_dot_is_tried_first() {
        assert_eq!(readings("a.b.c").collect::<Vec<_>>(), [("a.b", "c"), ("a", "b.c"), ("", "a.b.c")]);
    }
}
