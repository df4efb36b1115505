//! What errands report of a catalog's tables.

use std::collections::HashMap;

use icesweep_proto::fit_message;
use icesweep_proto::v1::attempt::Outcome;
use icesweep_proto::v1::{CompleteRequest, Lease, ListUnseenTablesResponse, TableReport};
use icesweep_settings::Properties;
use sea_orm::sea_query::{Condition, Expr, ExprTrait};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use super::entity::{catalog, errand, identifier, state};
use super::rules::Address;
use super::{KnownTable, Store, clock, former, freshness, schedules, sightings, tables};
use crate::error::Result;

const UNSEEN_AT_ONCE: u64 = 500;
const MAX_STORES_WITH_GAPS: usize = 1_000;

pub(super) fn version_hash(version: &str) -> String {
    if version.is_empty() { String::new() } else { icesweep_settings::digest(version) }
}

fn address<'a>(errand: &'a errand::Model, report: &'a TableReport) -> Address<'a> {
    (&errand.catalog_name, &report.namespace, &report.table)
}

impl Store {
    /// Returns the ids of the tables that were saved.
    pub(crate) async fn report_tables(&self, lease: Lease, reports: &[TableReport]) -> Result<Vec<i64>> {
        let (db, row) = self.begin_errand(lease).await?;
        let now = clock::now(&db).await?;
        let (gone, there): (Vec<_>, Vec<_>) = reports.iter().partition(|report| report.gone);
        for report in gone {
            tables::mark_gone(&db, tables::find_at(&db, address(&row, report)).await?).await?;
        }
        let addresses: Vec<_> = there.iter().map(|report| address(&row, report)).collect();
        let mut seen = Vec::new();
        for (table, report) in tables::register(&db, &addresses).await?.into_iter().zip(there) {
            match table {
                Some(table) => seen.push((table, report)),
                None => {
                    let (catalog, table) = (&row.catalog_name, &report.table);
                    tracing::warn!(catalog, table, "passed over a table whose name is too long");
                    former::note_unnamed(&db, catalog, report, now).await?;
                }
            }
        }
        let saved = seen.iter().map(|(table, _)| table.id()).collect();
        sightings::save(&db, seen, now).await?;
        db.commit().await?;
        Ok(saved)
    }

    /// Marks the tables that have not changed as seen, and returns the positions of the others.
    pub(crate) async fn sight_tables(&self, lease: Lease, sighted: &[TableReport]) -> Result<Vec<u32>> {
        let (db, row) = self.begin_errand(lease).await?;
        let comparable = sighted.iter().filter(|table| !table.version.is_empty());
        let addresses: Vec<_> = comparable.map(|table| address(&row, table)).collect();
        let mut known: HashMap<_, _> = addresses.iter().zip(tables::find_each(&db, &addresses).await?).collect();
        let (mut unchanged, mut stale) = (Vec::new(), Vec::new());
        for (index, table) in (0..).zip(sighted) {
            match known.remove(&address(&row, table)).flatten() {
                Some(known)
                    if known.state.version == version_hash(&table.version) && known.state.missing == table.excluded =>
                {
                    unchanged.push(known)
                }
                _ => stale.push(index),
            }
        }
        let now = clock::now(&db).await?;
        let seen = state::Entity::update_many().col_expr(state::Column::SeenAt, Expr::val(now));
        seen.filter(state::Column::TableId.is_in(unchanged.iter().map(KnownTable::id))).exec(&db).await?;
        // This mends whatever a race with a change of policy has left behind.
        schedules::align(&db, &unchanged, now).await?;
        db.commit().await?;
        Ok(stale)
    }

    pub(crate) async fn unseen_tables(&self, lease: Lease, after_table_id: i64) -> Result<ListUnseenTablesResponse> {
        let (db, row) = self.begin_errand(lease).await?;
        let unseen =
            tables::present(Some(&row.catalog_name), Condition::all().add(state::Column::SeenAt.lt(row.created_at)));
        let page =
            unseen.filter(identifier::Column::TableId.gt(after_table_id)).order_by_asc(identifier::Column::TableId);
        let rows = page.limit(UNSEEN_AT_ONCE).all(&db).await?;
        db.commit().await?;
        let last_table_id = rows.last().map_or(after_table_id, |row| row.table_id);
        let name = |row: identifier::Model| TableReport {
            namespace: row.db_name,
            table: row.table_name,
            ..Default::default()
        };
        Ok(ListUnseenTablesResponse { tables: rows.into_iter().map(name).collect(), last_table_id })
    }
}

/// A discovery that found a table shows that the catalog is real, even if a part of it could not be listed.
pub(super) async fn finish(
    database: &impl ConnectionTrait,
    errand: &errand::Model,
    end: &CompleteRequest,
    now: i64,
) -> Result<()> {
    let error = (end.outcome() == Outcome::Failed).then(|| end.message.clone());
    let name = errand.catalog_name.as_str();
    let is_real = error.is_none() || tables::present(Some(name), Condition::all()).one(database).await?.is_some();
    if let Some(error) = &error {
        tracing::warn!(catalog = name, error, "discovery failed");
    }
    (catalog::Entity::update_many().col_expr(catalog::Column::SyncedAt, Expr::val(now)))
        .col_expr(catalog::Column::Confirmed, Expr::col(catalog::Column::Confirmed).or(Expr::val(is_real)))
        .col_expr(catalog::Column::SyncError, Expr::val(error.clone()))
        .filter(catalog::Column::Name.eq(name))
        .exec(database)
        .await?;

    let unread = end.errand_result.iter().flat_map(|result| &result.unread_tables);
    let mut gaps: Properties = unread.map(|(store, problem)| (fit_message(store), fit_message(problem))).collect();
    if gaps.len() > MAX_STORES_WITH_GAPS {
        gaps = gaps.into_values().take(1).map(|problem| (freshness::ANY_STORE.to_owned(), problem)).collect();
    }
    gaps.extend(error.map(|error| (freshness::ANY_STORE.to_owned(), error)));
    freshness::record(database, errand, &gaps, now).await
}
