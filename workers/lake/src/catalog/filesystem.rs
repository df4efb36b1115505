//! Filesystem (Hadoop) tables: the head is the highest `metadata/vN.metadata.json`.
//!
//! The head is always found by listing. `version-hint.text` can lag or be missing, so it is never trusted alone.

use std::cmp::Reverse;
use std::sync::Arc;

use async_trait::async_trait;
use icesweep_settings::cause_chain;

use super::hint::{HINT, Hint};
use super::versions::{EXTENSIONS, version_of};
use super::{Catalog, Commit, Listing};
use crate::metadata::{Change, is_metadata_name, next_metadata};
use crate::storage::{Child, Storage};
use crate::{Error, Place, Result, Table, TableName};

const MAX_NAMESPACE_DEPTH: usize = 8;

pub struct FilesystemCatalog {
    /// `None` if each table's name is its path.
    warehouse: Option<Place>,
    storage: Arc<dyn Storage>,
}

impl FilesystemCatalog {
    pub fn at(warehouse: Place, storage: Arc<dyn Storage>) -> Self {
        FilesystemCatalog { warehouse: Some(warehouse), storage }
    }

    /// For tables that are known by their paths.
    pub fn by_path(storage: Arc<dyn Storage>) -> Self {
        FilesystemCatalog { warehouse: None, storage }
    }

    async fn folder_of(&self, name: &TableName) -> Result<Place> {
        let no_such_table = || Error::NoSuchTable(format!("there is no table {name}"));
        let Some(warehouse) = &self.warehouse else { return Place::parse(&name.table).ok_or_else(no_such_table) };
        // `a..b` must not be a second name for `a.b`, with other policies.
        let has_gap = !name.namespace.is_empty() && name.namespace.split('.').any(str::is_empty);
        if has_gap || name.to_string().contains('/') || matches!(name.table.as_str(), "" | "." | "..") {
            return Err(no_such_table());
        }
        // A dot may part two levels or belong to a folder's name, so take the shortest run of parts that exists.
        let mut folder = warehouse.clone();
        let mut level = Vec::new();
        for part in name.namespace.split('.').filter(|part| !part.is_empty()) {
            level.push(part);
            let deeper = folder.join(&level.join("."));
            if self.storage.has_folder(&deeper).await? {
                folder = deeper;
                level.clear();
            }
        }
        if level.is_empty() { Ok(folder.join(&name.table)) } else { Err(no_such_table()) }
    }

    async fn head_file(&self, folder: &Place) -> Result<Place> {
        let metadata_folder = folder.join("metadata");
        let children = self.storage.children(&metadata_folder).await?.unwrap_or_default();
        let versions = children.iter().filter_map(|child| Some((version_of(&child.name)?, &child.name)));
        let rank = |extension| EXTENSIONS.iter().position(|known| *known == extension).unwrap_or(EXTENSIONS.len());
        if let Some((_, name)) = versions.max_by_key(|((number, extension), _)| (*number, Reverse(rank(*extension)))) {
            return Ok(metadata_folder.join(name));
        }
        Err(if version_of(folder.name()).is_some() {
            Error::Unsupported(format!("{folder} is one version of a table; name the table's folder instead"))
        } else if holds_metadata(&children) || is_metadata_name(folder.name()) {
            Error::Unsupported(format!(
                "only its catalog knows the current version of {folder}; add that catalog with \
                 `icesweep catalog add` and name the table as catalog.namespace.table, or first register the table \
                 in a catalog if it has none"
            ))
        } else if self.storage.has_folder(folder).await? {
            Error::NoSuchTable(format!("{folder} is not an Iceberg table: it has no metadata/vN.metadata.json"))
        } else {
            Error::NoSuchTable(format!("there is no table at {folder}"))
        })
    }

    async fn is_highest(&self, table: &Table) -> Result<bool> {
        Ok(self.head_file(&self.folder_of(&table.name).await?).await?.name() == table.metadata_file.name())
    }

    /// Whether `folder` is a table, and its subfolders that may hold more tables.
    async fn explore(&self, folder: &Place) -> Result<(bool, Vec<String>)> {
        let is_table = holds_metadata(&self.storage.children(&folder.join("metadata")).await?.unwrap_or_default());
        let is_own = |name: &str| name.starts_with('.') || (is_table && matches!(name, "data" | "metadata"));
        let children = self.storage.children(folder).await?.unwrap_or_default();
        let subfolders = children.into_iter().filter(|child| child.is_folder && !is_own(&child.name));
        Ok((is_table, subfolders.map(|child| child.name).collect()))
    }

    /// A create-if-absent also succeeds on a version that was cleaned away long ago, so look for ours under the head.
    async fn confirm(&self, base: &Table, change: &Change, written: &Place, written_ms: i64) -> Result<Commit> {
        let head = self.load(&base.name).await?;
        if head.metadata_file == *written {
            if let Err(error) = self.move_hint(written).await {
                tracing::warn!(error = cause_chain(&error), "the version hint lags; readers probe past it");
            }
            return Ok(Commit::Applied);
        }
        let mut log = head.logged_metadata_files().zip(&head.metadata.metadata_log);
        let is_ancestor = log.any(|(file, entry)| file == *written && entry.timestamp_ms == written_ms);
        // ClickHouse logs each version that it writes, and not the one before.
        let has_snapshot = change.snapshot.is_some() && change.is_in(&head)?;
        Ok(if is_ancestor || has_snapshot { Commit::Applied } else { Commit::Conflict })
    }

    /// A table without a hint gets none: its writers may never move it, and a reader that follows it would be stuck.
    async fn move_hint(&self, head: &Place) -> Result<()> {
        let Some(hint) = Hint::read(self.storage.as_ref(), &head.parent()).await? else { return Ok(()) };
        self.storage.replace(&head.parent().join(HINT), hint.moved_to(head.name(), number_of(head)).into_bytes()).await
    }
}

#[async_trait]
impl Catalog for FilesystemCatalog {
    fn is_warehouse(&self) -> bool {
        self.warehouse.is_some()
    }

    fn storage(&self, _: &TableName) -> Arc<dyn Storage> {
        self.storage.clone()
    }

    async fn list_tables(&self, listing: &Listing) -> Result<()> {
        let Some(warehouse) = &self.warehouse else { return Ok(()) };
        if self.storage.children(warehouse).await?.is_none() {
            return Err(Error::Unsupported(format!("the warehouse {warehouse} is not a folder")));
        }
        let mut pending = vec![(warehouse.clone(), Vec::<String>::new())];
        while let Some((folder, levels)) = pending.pop() {
            let (is_table, mut subfolders) = match self.explore(&folder).await {
                Ok(found) => found,
                Err(error) => {
                    listing.gap(&levels.join("."), error).await;
                    continue;
                }
            };
            if let Some((table, namespace)) = levels.split_last().filter(|_| is_table) {
                listing.table(&namespace.join("."), table, "").await;
            }
            if levels.len() <= MAX_NAMESPACE_DEPTH {
                subfolders.sort();
                let deeper = |name: String| (folder.join(&name), [&levels[..], &[name]].concat());
                pending.extend(subfolders.into_iter().rev().map(deeper));
            }
        }
        Ok(())
    }

    async fn load(&self, name: &TableName) -> Result<Table> {
        let file = self.head_file(&self.folder_of(name).await?).await?;
        let mut table = Table::read(self.storage.clone(), name.clone(), file, String::new()).await?;
        table.pointer =
            format!("{}/metadata/{}", table.metadata.location.trim_end_matches('/'), table.metadata_file.name());
        Ok(table)
    }

    /// The next version may be absent only because it was cleaned away, so a probe counts only if the hint agrees.
    async fn is_head(&self, table: &Table) -> Result<bool> {
        let own = version_of(table.metadata_file.name()).map(|(_, own)| own).filter(|own| !EXTENSIONS.contains(own));
        let next = EXTENSIONS.into_iter().chain(own).map(|extension| next_file(table, extension));
        let stats = self.storage.stat(next.chain([table.metadata_file.clone()]).collect()).await?;
        if !matches!(&stats[..], [next @ .., Some(_)] if next.iter().all(Option::is_none)) {
            return Ok(false);
        }
        // The listing answers where the hint cannot.
        let hint = Hint::read(self.storage.as_ref(), &table.metadata_file.parent()).await;
        if hint.is_ok_and(|hint| hint.is_some_and(|hint| hint.names(table.metadata_file.name()))) {
            return Ok(true);
        }
        self.is_highest(table).await
    }

    async fn check_can_commit(&self, table: &Table) -> Result<()> {
        if self.storage.enforces_create(&table.metadata_file.parent()).await? {
            return Ok(());
        }
        Err(Error::Unsupported(format!(
            "the store that holds {} does not enforce conditional writes, so a commit could overwrite another \
             writer's; register the table in a SQL, REST, Glue or Hive catalog",
            table.location
        )))
    }

    async fn commit(&self, base: &Table, change: &Change, now_ms: i64) -> Result<Commit> {
        let next = next_metadata(base, change, now_ms)?;
        let file = next_file(base, next.extension);
        if !self.is_highest(base).await? {
            return Ok(Commit::Conflict);
        }
        Ok(match self.storage.create(&file, next.contents).await {
            Ok(true) => self.confirm(base, change, &file, next.last_updated_ms).await.unwrap_or_else(Commit::Unknown),
            Ok(false) => Commit::Conflict,
            Err(error) => Commit::Unknown(error),
        })
    }
}

fn holds_metadata(children: &[Child]) -> bool {
    children.iter().any(|child| is_metadata_name(&child.name))
}

fn number_of(file: &Place) -> u64 {
    version_of(file.name()).map_or(0, |(number, _)| number)
}

fn next_file(base: &Table, extension: &str) -> Place {
    base.metadata_file.parent().join(&format!("v{}{extension}", number_of(&base.metadata_file).saturating_add(1)))
}
