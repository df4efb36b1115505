//! Adds and removes catalogs, and queues their periodic discoveries.

use icesweep_proto::v1::{Catalog, TableSource};
use icesweep_settings::duration::{MINUTE, millis};
use sea_orm::sea_query::{Condition, Expr, ExprTrait};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QuerySelect};

use crate::cluster::buckets;
use crate::db::clock;
use crate::db::entity::{catalog, catalog_discovery, identifier, inspection};
use crate::db::pool::Db;
use crate::db::queries::{self, tables};
use crate::db::write::upsert;
use crate::error::{Error, Result};
use crate::inventory::{former_tables, freshness, missing};
use crate::model::cluster::Authority;
use crate::model::json::{from_json, to_json};
use crate::model::names::{Address, PATH_CATALOG, full_name};
use crate::scheduler::rules::Rules;

/// Due for discovery at once.
pub(super) fn row_of(catalog: &Catalog) -> catalog::Model {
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
pub(crate) fn with_secrets(row: &catalog::Model) -> Catalog {
    Catalog {
        name: row.name.clone(),
        r#type: row.kind.clone(),
        uri: row.uri.clone(),
        warehouse: row.warehouse.clone(),
        properties: from_json(Some(&row.properties)).unwrap_or_default(),
        ..Default::default()
    }
}

/// How a worker finds a table. `None` if its catalog is not registered.
pub(crate) fn source(rules: &Rules, (catalog, namespace, table): Address<'_>) -> Option<TableSource> {
    let (name, catalog) = match catalog {
        PATH_CATALOG => (table.to_owned(), None),
        _ => (full_name(catalog, namespace, table), Some(with_secrets(rules.catalog(catalog)?))),
    };
    Some(TableSource { name, catalog, namespace: namespace.to_owned(), table: table.to_owned(), last_seen: None })
}

/// Returns true while the catalog has yet to be confirmed by a discovery.
pub(crate) async fn add(db: &Db, new: &Catalog) -> Result<bool> {
    let mut earlier = queries::catalogs::find(db, &new.name).await?;
    if let Some(abandoned) = earlier.take_if(|earlier| !earlier.confirmed && with_secrets(earlier) != *new) {
        remove(db, &abandoned.name).await?;
    }
    if earlier.is_none() {
        let next_sync_at = clock::now(&db.pool).await? + millis(db.timings.discovery_interval);
        let row = catalog::Model { next_sync_at, ..row_of(new) };
        upsert::<catalog::Entity>(&db.pool, [row], []).await?;
    }
    let stored = queries::catalogs::get(db, &new.name).await?;
    if with_secrets(&stored) != *new {
        return Err(Error::AlreadyExists(format!(
            "catalog {} already exists with other details; remove it first",
            stored.name
        )));
    }
    Ok(!stored.confirmed)
}

/// Its pause stays: an operator who changes a catalog removes it and adds it again.
pub(crate) async fn remove(db: &Db, name: &str) -> Result<()> {
    let txn = db.begin().await?;
    remove_in(&txn, name).await?;
    Ok(txn.commit().await?)
}

/// A time that is further off than it could have been set comes from a clock that was wrong, and counts as due.
fn is_due(db: &Db) -> Expr {
    let (next, now) = (|| Expr::col(catalog::Column::NextSyncAt), || clock::now_expr(&db.pool));
    next().lte(now()).or(next().gt(now().add(millis(db.timings.discovery_interval + MINUTE))))
}

/// The owner's catalogs that are due for discovery.
pub(crate) async fn due_for_discovery(db: &Db, authority: &Authority) -> Result<Vec<String>> {
    let due = catalog::Entity::find().select_only().column(catalog::Column::Name).filter(is_due(db));
    let names: Vec<String> = due.into_tuple().all(&db.pool).await?;
    Ok(names.into_iter().filter(|name| buckets::owns(db, authority, bucket_key(name))).collect())
}

/// Queues a discovery, unless the last one has yet to finish.
pub(crate) async fn discover_due(db: &Db, authority: &Authority, name: &str, inspection_id: i64) -> Result<()> {
    let txn = buckets::begin_as(db, authority, bucket_key(name)).await?;
    let now = clock::now(&txn).await?;
    let next = Expr::val(now + millis(db.timings.discovery_interval));
    let postponed = catalog::Entity::update_many().col_expr(catalog::Column::NextSyncAt, next);
    if postponed.filter(catalog::Column::Name.eq(name).and(is_due(db))).exec(&txn).await?.rows_affected > 0 {
        freshness::queue_discovery(&txn, name, inspection_id, None).await?;
    }
    Ok(txn.commit().await?)
}

pub(super) async fn remove_in(database: &impl ConnectionTrait, name: &str) -> Result<()> {
    forget_discoveries(database, name).await?;
    catalog::Entity::delete_by_id(name).exec(database).await?;
    let ids = tables::present(Some(name), Condition::all()).select_only().column(identifier::Column::TableId);
    missing::mark_missing(database, ids.into_tuple().all(database).await?).await
}

/// For a name that will no longer lead to the same catalog. Its tables' folders stay guarded.
pub(super) async fn forget_discoveries(database: &impl ConnectionTrait, name: &str) -> Result<()> {
    // Inspections first: that waits out a discovery's report and refuses its next one.
    inspection::Entity::delete_many().filter(inspection::Column::CatalogName.eq(name)).exec(database).await?;
    catalog_discovery::Entity::delete_by_id(name).exec(database).await?;
    former_tables::abandon_catalog(database, name).await
}

/// A catalog belongs to a bucket as a table with this id would.
fn bucket_key(name: &str) -> i64 {
    (xxhash_rust::xxh3::xxh3_64(name.as_bytes()) >> 1) as i64
}
