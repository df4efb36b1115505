//! Damage to tables. It is remembered by UUID and location until a verification finds the table whole.

use std::collections::HashMap;

use icesweep_proto::fit_message;
use icesweep_proto::v1::ReportDamageRequest;
use sea_orm::sea_query::ExprTrait;
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QuerySelect, QueryTrait};

use crate::db::clock;
use crate::db::entity::{damage, state};
use crate::db::pool::Db;
use crate::db::queries::tables;
use crate::db::write::upsert;
use crate::error::Result;
use crate::inventory::{inspection_queue, observations};
use crate::model::names::table_key;

/// Stores what a verification found. One that found nothing clears the damage that was known before it began.
pub(crate) async fn record_verification(db: &Db, request: &ReportDamageRequest) -> Result<()> {
    let (lease, report) = (request.lease.unwrap_or_default(), request.table.clone().unwrap_or_default());
    let table_key = table_key(&report.uuid, &report.location);
    let (txn, inspection) = inspection_queue::begin(db, lease).await?;
    let now = clock::now(&txn).await?;
    let table = tables::find_at(&txn, inspection.address()).await?;
    remember(&txn, table_key.clone(), table.as_ref().map_or(0, |table| table.id()), &request.damage).await?;
    // The row must hold this UUID and location for the damage to show on it.
    observations::save(&txn, table.map(|table| (table, &report)).into_iter().collect(), now).await?;
    if request.damage.is_empty() {
        // What another job has found since the verification was queued may be newer than what that saw.
        let is_older = damage::Column::ConfirmedAt.lte(inspection.created_at).or(damage::Column::ConfirmedAt.gt(now));
        damage::Entity::delete_many().filter(damage::Column::TableKey.eq(table_key).and(is_older)).exec(&txn).await?;
    }
    Ok(txn.commit().await?)
}

/// The tables that are listed and damaged.
pub(crate) async fn damaged_tables(db: &Db) -> Result<Vec<i64>> {
    let column = |column: damage::Column| damage::Entity::find().select_only().column(column).into_query();
    let listed = || {
        let ids = state::Entity::find().select_only().column(state::Column::TableId);
        ids.filter(state::Column::Missing.eq(false))
    };
    let by_key = listed().filter(state::Column::TableKey.in_subquery(column(damage::Column::TableKey)));
    let without_uuid = (listed().filter(state::Column::TableId.in_subquery(column(damage::Column::TableId))))
        .filter(state::Column::Uuid.eq(""));
    let mut ids: Vec<i64> = by_key.into_tuple().all(&db.pool).await?;
    ids.extend(without_uuid.into_tuple::<i64>().all(&db.pool).await?);
    Ok(ids)
}

pub(crate) async fn remember(
    database: &impl ConnectionTrait,
    table_key: String,
    table_id: i64,
    description: &str,
) -> Result<()> {
    if description.is_empty() {
        return Ok(());
    }
    let (description, now) = (fit_message(description), clock::now(database).await?);
    tracing::warn!(table_id, damage = description, "a table is damaged");
    let row = damage::Model { table_key, table_id, description, found_at: now, confirmed_at: now };
    use damage::Column::{ConfirmedAt, Description, TableId};
    upsert::<damage::Entity>(database, [row], [TableId, Description, ConfirmedAt]).await
}

/// By key.
pub(crate) async fn of_tables(
    database: &impl ConnectionTrait,
    keys: Vec<String>,
) -> Result<HashMap<String, damage::Model>> {
    let rows = damage::Entity::find().filter(damage::Column::TableKey.is_in(keys)).all(database).await?;
    Ok(rows.into_iter().map(|row| (row.table_key.clone(), row)).collect())
}
