//! Catalogs: where a table's current version is recorded, and the one seam through which commits go.

mod filesystem;
mod glue;
mod hint;
mod hive;
mod listing;
mod pointers;
mod rest;
mod secrets;
mod sql;
mod sql_uri;
mod versions;

use std::sync::Arc;

use async_trait::async_trait;
use icesweep_settings::{CatalogKind, Properties, quote};

pub use filesystem::FilesystemCatalog;
pub use listing::{Listed, Listing};
use pointers::PointerCatalog;
pub use secrets::SecretSources;

use crate::metadata::Change;
use crate::storage::{Access, Storage};
use crate::{Error, Place, Result, Table, TableName};

/// How to reach a catalog. It can hold secrets, so it has no `Debug`.
#[derive(Clone, Default)]
pub struct CatalogConfig {
    pub name: String,
    pub kind: String,
    pub uri: String,
    pub warehouse: String,
    pub properties: Properties,
}

#[derive(Debug)]
#[must_use]
pub enum Commit {
    Applied,
    /// The table had moved on from the base. This commit did not land and never will.
    Conflict,
    /// It may have landed, or may land for as long as [`Catalog::may_still_land`] says.
    Unknown(Error),
}

#[async_trait]
pub trait Catalog: Send + Sync {
    /// True for a filesystem catalog. A table's own folder records its head, so two of these cannot disagree.
    fn is_warehouse(&self) -> bool {
        false
    }

    /// True if a commit can take out a ref that was made after its base.
    fn may_drop_new_refs(&self) -> bool {
        false
    }

    /// True if a commit that was made from `base`, and has not landed, still could now that `head` is the head.
    fn may_still_land(&self, base: &Table, head: &Table) -> bool {
        base.metadata_file == head.metadata_file
    }

    /// A property of the catalog as its server has settled it, if it has such a server.
    fn served_property(&self, _name: &str) -> Option<&str> {
        None
    }

    /// Reaches a table's files without loading it.
    fn storage(&self, name: &TableName) -> Arc<dyn Storage>;

    /// Sends every table, and a gap for each namespace that could not be listed.
    async fn list_tables(&self, listing: &Listing) -> Result<()>;

    /// Loads the table's true head, from no cache.
    async fn load(&self, name: &TableName) -> Result<Table>;

    /// A cheap check that `table` is still the head.
    async fn is_head(&self, table: &Table) -> Result<bool>;

    /// Refuses a table to which no commit could be made safely.
    async fn check_can_commit(&self, _table: &Table) -> Result<()> {
        Ok(())
    }

    /// Commits only if `base` is still the head. An error means that nothing was committed.
    async fn commit(&self, base: &Table, change: &Change, now_ms: i64) -> Result<Commit>;
}

/// With no `config`, each table's name is its path.
pub async fn connect(config: Option<&CatalogConfig>, access: &Access) -> Result<Arc<dyn Catalog>> {
    let Some(config) = config else {
        return Ok(Arc::new(FilesystemCatalog::by_path(access.storage(&Properties::new()))));
    };
    let failed = Error::of_catalog(&config.name, "connect to");
    let config = &access.secrets.resolve(config).map_err(&failed)?;
    let storage = access.storage(&config.properties);
    Ok(match CatalogKind::parse(&config.kind) {
        Some(CatalogKind::Filesystem) => {
            let warehouse = Place::parse(&config.warehouse).ok_or_else(|| {
                Error::Unsupported(format!("the warehouse {} is not an absolute path", quote(&config.warehouse)))
            })?;
            Arc::new(FilesystemCatalog::at(warehouse, storage))
        }
        Some(CatalogKind::Sql) => PointerCatalog::shared(config, sql::Sql::connect(config).await?, storage),
        Some(CatalogKind::Glue) => PointerCatalog::shared(config, glue::Glue::new(config).map_err(failed)?, storage),
        Some(CatalogKind::Hive) => PointerCatalog::shared(config, hive::Hive::new(config).map_err(failed)?, storage),
        Some(CatalogKind::Rest) => Arc::new(rest::RestCatalog::connect(config, access.clone()).await.map_err(failed)?),
        _ => {
            return Err(Error::Unsupported(format!(
                "this worker does not know the catalog type {}",
                quote(&config.kind)
            )));
        }
    })
}
