//! Damage to tables. It is remembered by UUID and location until a verification finds the table whole.

use std::collections::HashMap;

use icesweep_proto::fit_message;
use icesweep_proto::v1::ReportDamageRequest;
use sea_orm::sea_query::ExprTrait;
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QuerySelect, QueryTrait};

use super::entity::{damage, state};
use super::{Store, clock, journal, pauses, sightings, tables, upsert};
use crate::error::Result;

impl Store {
    pub(crate) async fn report_damage(&self, request: &ReportDamageRequest) -> Result<()> {
        let (lease, report) = (request.lease.unwrap_or_default(), request.table.clone().unwrap_or_default());
        let table_key = journal::table_key(&report.uuid, &report.location);
        if !lease.errand {
            let tx = self.begin_attempt(lease).await?.tx;
            remember(&tx.db, table_key, tx.lock.table_id, &request.damage).await?;
            if request.pause {
                pauses::set_for_damage(&tx.db, tx.lock.table_id, lease.job_id).await?;
            }
            return tx.commit().await;
        }
        let (db, errand) = self.begin_errand(lease).await?;
        let now = clock::now(&db).await?;
        let table = tables::find_at(&db, errand.address()).await?;
        remember(&db, table_key.clone(), table.as_ref().map_or(0, |table| table.id()), &request.damage).await?;
        // The row must hold this UUID and location for the damage to show on it.
        sightings::save(&db, table.map(|table| (table, &report)).into_iter().collect(), now).await?;
        if request.damage.is_empty() {
            // What another job has found since the verification was queued may be newer than what that saw.
            let is_older = damage::Column::ConfirmedAt.lte(errand.created_at).or(damage::Column::ConfirmedAt.gt(now));
            damage::Entity::delete_many()
                .filter(damage::Column::TableKey.eq(table_key).and(is_older))
                .exec(&db)
                .await?;
        }
        Ok(db.commit().await?)
    }

    /// The tables that are listed and damaged.
    pub(crate) async fn damaged_tables(&self) -> Result<Vec<i64>> {
        let column = |column: damage::Column| damage::Entity::find().select_only().column(column).into_query();
        let listed = || {
            let ids = state::Entity::find().select_only().column(state::Column::TableId);
            ids.filter(state::Column::Missing.eq(false))
        };
        let by_key = listed().filter(state::Column::TableKey.in_subquery(column(damage::Column::TableKey)));
        let without_uuid = (listed().filter(state::Column::TableId.in_subquery(column(damage::Column::TableId))))
            .filter(state::Column::Uuid.eq(""));
        let mut ids: Vec<i64> = by_key.into_tuple().all(&self.database).await?;
        ids.extend(without_uuid.into_tuple::<i64>().all(&self.database).await?);
        Ok(ids)
    }
}

async fn remember(database: &impl ConnectionTrait, table_key: String, table_id: i64, description: &str) -> Result<()> {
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
pub(super) async fn of_tables(
    database: &impl ConnectionTrait,
    keys: Vec<String>,
) -> Result<HashMap<String, damage::Model>> {
    let rows = damage::Entity::find().filter(damage::Column::TableKey.is_in(keys)).all(database).await?;
    Ok(rows.into_iter().map(|row| (row.table_key.clone(), row)).collect())
}
