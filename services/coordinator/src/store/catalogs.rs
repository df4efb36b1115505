//! Registered catalogs, and the upkeep of their discovery.

use icesweep_proto::time::timestamp;
use icesweep_proto::v1::Catalog;
use icesweep_runtime::text::{redact_uri, redact_value};
use icesweep_settings::duration::{MINUTE, millis};
use icesweep_settings::{nearest, quote};
use sea_orm::sea_query::{Condition, Expr, ExprTrait, Func};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, PaginatorTrait, QueryFilter, QueryOrder, QuerySelect};

use super::entity::{catalog, catalog_discovery, errand, identifier};
use super::{Authority, Store, clock, former, freshness, from_json, tables, to_json, upsert};
use crate::error::{Error, Result};

impl catalog::Model {
    /// Due for discovery at once.
    pub(super) fn of(catalog: &Catalog) -> Self {
        catalog::Model {
            name: catalog.name.clone(),
            kind: catalog.r#type.clone(),
            uri: catalog.uri.clone(),
            warehouse: catalog.warehouse.clone(),
            properties: to_json(&catalog.properties),
            ..Default::default()
        }
    }

    /// For the worker that holds a job on it, and nobody else.
    pub(super) fn with_secrets(&self) -> Catalog {
        Catalog {
            name: self.name.clone(),
            r#type: self.kind.clone(),
            uri: self.uri.clone(),
            warehouse: self.warehouse.clone(),
            properties: from_json(Some(&self.properties)).unwrap_or_default(),
            ..Default::default()
        }
    }
}

impl Store {
    /// Returns true while the catalog has yet to be confirmed by a discovery.
    pub(crate) async fn add_catalog(&self, new: &Catalog) -> Result<bool> {
        let mut earlier = self.find_catalog(&new.name).await?;
        if let Some(abandoned) = earlier.take_if(|earlier| !earlier.confirmed && earlier.with_secrets() != *new) {
            self.remove_catalog(&abandoned.name).await?;
        }
        if earlier.is_none() {
            let next_sync_at = clock::now(&self.database).await? + millis(self.timings.discovery_interval);
            let row = catalog::Model { next_sync_at, ..catalog::Model::of(new) };
            upsert::<catalog::Entity>(&self.database, [row], []).await?;
        }
        let stored = self.catalog(&new.name).await?;
        if stored.with_secrets() != *new {
            return Err(Error::AlreadyExists(format!(
                "catalog {} already exists with other details; remove it first",
                stored.name
            )));
        }
        Ok(!stored.confirmed)
    }

    /// Its pause stays: an operator who changes a catalog removes it and adds it again.
    pub(crate) async fn remove_catalog(&self, name: &str) -> Result<()> {
        let db = self.begin().await?;
        remove(&db, name).await?;
        Ok(db.commit().await?)
    }

    /// Letter case does not matter.
    pub(crate) async fn find_catalog(&self, name: &str) -> Result<Option<catalog::Model>> {
        let same_name = Expr::expr(Func::lower(Expr::col(catalog::Column::Name)))
            .eq(name.trim().to_ascii_lowercase().replace('\0', " "));
        Ok(catalog::Entity::find().filter(same_name).one(&self.database).await?)
    }

    pub(crate) async fn catalog(&self, name: &str) -> Result<catalog::Model> {
        if let Some(found) = self.find_catalog(name).await? {
            return Ok(found);
        }
        let known = self.list_catalogs("", None).await?;
        let hint = match nearest(name.trim(), known.iter().map(|row| row.name.as_str())) {
            Some(near) => format!("did you mean {near}?"),
            None => "`icesweep catalog list` shows those there are".to_owned(),
        };
        Err(Error::NotFound(format!("there is no catalog {}; {hint}", quote(name))))
    }

    /// True if any table, missing or not, is recorded under this catalog name.
    pub(crate) async fn had_catalog(&self, name: &str) -> Result<bool> {
        let tables = identifier::Entity::find().filter(identifier::Column::CatalogName.eq(name));
        Ok(!name.contains('\0') && tables.one(&self.database).await?.is_some())
    }

    pub(crate) async fn list_catalogs(&self, after_name: &str, limit: Option<u64>) -> Result<Vec<catalog::Model>> {
        let page =
            catalog::Entity::find().filter(catalog::Column::Name.gt(after_name)).order_by_asc(catalog::Column::Name);
        Ok(page.limit(limit).all(&self.database).await?)
    }

    pub(crate) async fn describe_catalog(&self, row: catalog::Model) -> Result<Catalog> {
        let secret = row.with_secrets();
        Ok(Catalog {
            uri: redact_uri(&secret.uri),
            warehouse: redact_uri(&secret.warehouse),
            properties: secret
                .properties
                .iter()
                .map(|(name, value)| (name.clone(), redact_value(name, value)))
                .collect(),
            table_count: tables::present(Some(&row.name), Condition::all()).count(&self.database).await? as i64,
            sync_time: row.synced_at.map(timestamp),
            sync_error: row.sync_error.unwrap_or_default(),
            ..secret
        })
    }

    /// A time that is further off than it could have been set comes from a clock that was wrong, and counts as due.
    fn is_due(&self) -> Expr {
        let (next, now) = (|| Expr::col(catalog::Column::NextSyncAt), || clock::now_expr(&self.database));
        next().lte(now()).or(next().gt(now().add(millis(self.timings.discovery_interval + MINUTE))))
    }

    /// The owner's catalogs that are due for discovery.
    pub(crate) async fn catalogs_due(&self, authority: &Authority) -> Result<Vec<String>> {
        let due = catalog::Entity::find().select_only().column(catalog::Column::Name).filter(self.is_due());
        let names: Vec<String> = due.into_tuple().all(&self.database).await?;
        Ok(names.into_iter().filter(|name| self.may_keep_up(authority, bucket_key(name))).collect())
    }

    /// Queues a discovery, unless the last one has yet to finish.
    pub(crate) async fn discover_due(&self, authority: &Authority, name: &str, errand_id: i64) -> Result<()> {
        let db = self.begin_as(authority, bucket_key(name)).await?;
        let now = clock::now(&db).await?;
        let next = Expr::val(now + millis(self.timings.discovery_interval));
        let postponed = catalog::Entity::update_many().col_expr(catalog::Column::NextSyncAt, next);
        if postponed.filter(catalog::Column::Name.eq(name).and(self.is_due())).exec(&db).await?.rows_affected > 0 {
            freshness::queue_discovery(&db, name, errand_id, None).await?;
        }
        Ok(db.commit().await?)
    }
}

pub(super) async fn remove(database: &impl ConnectionTrait, name: &str) -> Result<()> {
    forget_discoveries(database, name).await?;
    catalog::Entity::delete_by_id(name).exec(database).await?;
    let ids = tables::present(Some(name), Condition::all()).select_only().column(identifier::Column::TableId);
    tables::mark_missing(database, ids.into_tuple().all(database).await?).await
}

/// For a name that will no longer lead to the same catalog. Its tables' folders stay guarded.
pub(super) async fn forget_discoveries(database: &impl ConnectionTrait, name: &str) -> Result<()> {
    // Errands first: that waits out a discovery's report and refuses its next one.
    errand::Entity::delete_many().filter(errand::Column::CatalogName.eq(name)).exec(database).await?;
    catalog_discovery::Entity::delete_by_id(name).exec(database).await?;
    former::abandon_catalog(database, name).await
}

/// A catalog belongs to a bucket as a table with this id would.
fn bucket_key(name: &str) -> i64 {
    (xxhash_rust::xxh3::xxh3_64(name.as_bytes()) >> 1) as i64
}
