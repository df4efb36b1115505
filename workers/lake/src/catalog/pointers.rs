//! Catalogs that keep only a pointer to each table's metadata file: SQL, Glue and Hive.

use std::sync::Arc;

use async_trait::async_trait;
use icesweep_settings::quote;

use super::versions::catalog_version_of;
use super::{Catalog, CatalogConfig, Commit, Listing};
use crate::metadata::{Change, next_metadata};
use crate::storage::Storage;
use crate::{Error, Place, Result, Table, TableName};

/// Starts the UUID in the name of each metadata file that icesweep writes. Other tools parse the rest of the name.
const MARK: &str = "1ce5eeb0";

#[async_trait]
pub(super) trait Pointers: Send + Sync + 'static {
    async fn list(&self, listing: &Listing) -> Result<()>;

    /// `None` unless an Iceberg table has exactly this name.
    async fn pointer(&self, name: &TableName) -> Result<Option<String>>;

    /// Refuses a table whose other writers could overwrite a swap.
    fn check_can_swap(&self, _table: &Table) -> Result<()> {
        Ok(())
    }

    /// Points the table at `next` if it still points at `base`. An error means that it did not.
    async fn swap(&self, base: &Table, next: &str) -> Result<Commit>;
}

pub(super) struct PointerCatalog<P> {
    name: String,
    pointers: P,
    storage: Arc<dyn Storage>,
}

impl<P: Pointers> PointerCatalog<P> {
    pub(super) fn shared(config: &CatalogConfig, pointers: P, storage: Arc<dyn Storage>) -> Arc<dyn Catalog> {
        Arc::new(PointerCatalog { name: config.name.clone(), pointers, storage })
    }
}

#[async_trait]
impl<P: Pointers> Catalog for PointerCatalog<P> {
    fn storage(&self, _: &TableName) -> Arc<dyn Storage> {
        self.storage.clone()
    }

    async fn list_tables(&self, listing: &Listing) -> Result<()> {
        self.pointers.list(listing).await
    }

    async fn load(&self, name: &TableName) -> Result<Table> {
        let pointer = self.pointers.pointer(name).await?.ok_or_else(|| Error::no_such_table(&self.name, name))?;
        Table::read(self.storage.clone(), name.clone(), place_of(name, &pointer)?, pointer).await
    }

    async fn is_head(&self, table: &Table) -> Result<bool> {
        Ok(self.pointers.pointer(&table.name).await?.is_some_and(|pointer| pointer == table.pointer))
    }

    async fn check_can_commit(&self, table: &Table) -> Result<()> {
        self.pointers.check_can_swap(table)
    }

    async fn commit(&self, base: &Table, change: &Change, now_ms: i64) -> Result<Commit> {
        let next = next_metadata(base, change, now_ms)?;
        let version = catalog_version_of(base.metadata_file.name()).map_or(0, |version| version.saturating_add(1));
        let pointer = next_pointer(base, &format!("{version:05}-{}{}", marked_uuid(), next.extension));
        let file = base.locate(&pointer)?;
        self.storage.write_unique(&file, next.contents).await?;
        let outcome = self.pointers.swap(base, &pointer).await;
        if !matches!(outcome, Ok(Commit::Applied | Commit::Unknown(_))) {
            // Nothing can ever point at this draft. If it cannot be removed, it is an ordinary orphan.
            self.storage.delete(vec![file]).await;
        }
        outcome
    }
}

/// A pointer must lead to its file by itself, so it keeps the spelling of the one that it replaces. It leaves that
/// folder only where the table asks for another, and none of its paths depends on where the head is.
fn next_pointer(base: &Table, name: &str) -> String {
    let beside = format!("{}/{name}", base.pointer.rsplit_once('/').unwrap_or_default().0);
    let asked = format!("{}/{name}", base.metadata_folder_spelling());
    let is_tied = [&base.metadata.location, &asked].iter().any(|path| base.locator.depends_on_head(path));
    if is_tied || base.locate(&asked).ok() == base.locate(&beside).ok() { beside } else { asked }
}

pub(super) fn place_of(name: &TableName, pointer: &str) -> Result<Place> {
    let relative = || {
        format!(
            "the catalog gives table {name} the relative path {}; register the table again by its absolute path, and \
             make its location absolute so that its writers keep it so",
            quote(pointer)
        )
    };
    Place::parse(pointer).ok_or_else(|| Error::Unsupported(relative()))
}

/// The pointer among the parameters of a Hive or Glue table. A view's `table_type` is `ICEBERG-VIEW`.
pub(super) fn iceberg_pointer<'a>(parameter: impl Fn(&str) -> Option<&'a str>) -> Option<&'a str> {
    parameter("table_type").filter(|kind| kind.eq_ignore_ascii_case("iceberg")).and(parameter("metadata_location"))
}

impl Table {
    pub fn is_written_by_icesweep(&self) -> bool {
        self.metadata_file.name().split('-').nth(1) == Some(MARK)
    }
}

fn marked_uuid() -> String {
    format!("{MARK}{}", &uuid::Uuid::new_v4().to_string()[MARK.len()..])
}
