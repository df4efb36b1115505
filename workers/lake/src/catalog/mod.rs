//! Catalogs: where a table's current version is recorded, and the one seam through which commits go.

mod filesystem;
mod sql;
mod sql_uri;

use std::sync::Arc;

use async_trait::async_trait;
use icesweep_settings::{Properties, quote};

pub use filesystem::FilesystemCatalog;

use crate::metadata::Removal;
use crate::storage::Storage;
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
    /// It may have landed, or may land at any time while the base is still the head.
    Unknown(Error),
}

#[async_trait]
pub trait Catalog: Send + Sync {
    /// True for a filesystem catalog. A table's own folder records its head, so two of these cannot disagree.
    fn is_warehouse(&self) -> bool {
        false
    }

    /// Every table, and an error for each part of the catalog that could not be listed.
    async fn list_tables(&self) -> Result<Vec<Result<TableName>>>;

    /// Loads the table's true head, from no cache.
    async fn load(&self, name: &TableName) -> Result<Table>;

    /// A cheap check that `table` is still the head.
    async fn is_head(&self, table: &Table) -> Result<bool>;

    /// Commits only if `base` is still the head. An error means that nothing was committed.
    async fn commit(&self, base: &Table, removal: &Removal, now_ms: i64) -> Result<Commit>;
}

pub async fn connect(config: &CatalogConfig, storage: Arc<dyn Storage>) -> Result<Arc<dyn Catalog>> {
    match config.kind.as_str() {
        "filesystem" => {
            let warehouse = Place::parse(&config.warehouse).ok_or_else(|| {
                Error::Unsupported(format!("the warehouse {} is not an absolute path", quote(&config.warehouse)))
            })?;
            Ok(Arc::new(FilesystemCatalog::at(warehouse, storage)))
        }
        "sql" => Ok(Arc::new(sql::SqlCatalog::connect(config, storage).await?)),
        other => Err(Error::Unsupported(format!("this worker does not know the catalog type {}", quote(other)))),
    }
}
