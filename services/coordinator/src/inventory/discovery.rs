//! What inspections report of a catalog's tables.

use std::collections::HashMap;

use icesweep_proto::fit_message;
use icesweep_proto::v1::attempt::Outcome;
use icesweep_proto::v1::{CompleteRequest, Lease, ListUnseenTablesResponse, TableReport};
use icesweep_settings::Properties;
use sea_orm::sea_query::{Condition, Expr, ExprTrait};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use crate::db::clock;
use crate::db::entity::{catalog, identifier, inspection, state};
use crate::db::pool::Db;
use crate::db::queries::tables::{self, KnownTable};
use crate::error::Result;
use crate::inventory::observations::{self, version_hash};
use crate::inventory::{former_tables, freshness, inspection_queue, missing};
use crate::model::names::Address;
use crate::scheduler::schedules;

const UNSEEN_AT_ONCE: u64 = 500;
const MAX_STORES_WITH_GAPS: usize = 1_000;

fn address<'a>(inspection: &'a inspection::Model, report: &'a TableReport) -> Address<'a> {
    (&inspection.catalog_name, &report.namespace, &report.table)
}

/// Returns the ids of the tables that were saved.
pub(crate) async fn report_tables(db: &Db, lease: Lease, reports: &[TableReport]) -> Result<Vec<i64>> {
    let (txn, row) = inspection_queue::begin(db, lease).await?;
    let now = clock::now(&txn).await?;
    let (gone, there): (Vec<_>, Vec<_>) = reports.iter().partition(|report| report.gone);
    for report in gone {
        missing::mark_gone(&txn, tables::find_at(&txn, address(&row, report)).await?).await?;
    }
    let addresses: Vec<_> = there.iter().map(|report| address(&row, report)).collect();
    let mut seen = Vec::new();
    for (table, report) in tables::register(&txn, &addresses).await?.into_iter().zip(there) {
        match table {
            Some(table) => seen.push((table, report)),
            None => {
                let (catalog, table) = (&row.catalog_name, &report.table);
                tracing::warn!(catalog, table, "passed over a table whose name is too long");
                former_tables::note_unnamed(&txn, catalog, report, now).await?;
            }
        }
    }
    let saved = seen.iter().map(|(table, _)| table.id()).collect();
    observations::save(&txn, seen, now).await?;
    txn.commit().await?;
    Ok(saved)
}

/// Marks the tables that have not changed as seen, and returns the positions of the others.
pub(crate) async fn observe_tables(db: &Db, lease: Lease, observed: &[TableReport]) -> Result<Vec<u32>> {
    let (txn, row) = inspection_queue::begin(db, lease).await?;
    let comparable = observed.iter().filter(|table| !table.version.is_empty());
    let addresses: Vec<_> = comparable.map(|table| address(&row, table)).collect();
    let mut known: HashMap<_, _> = addresses.iter().zip(tables::find_each(&txn, &addresses).await?).collect();
    let (mut unchanged, mut stale) = (Vec::new(), Vec::new());
    for (index, table) in (0..).zip(observed) {
        match known.remove(&address(&row, table)).flatten() {
            Some(known)
                if known.state.version == version_hash(&table.version) && known.state.missing == table.excluded =>
            {
                unchanged.push(known)
            }
            _ => stale.push(index),
        }
    }
    let now = clock::now(&txn).await?;
    let seen = state::Entity::update_many().col_expr(state::Column::SeenAt, Expr::val(now));
    seen.filter(state::Column::TableId.is_in(unchanged.iter().map(KnownTable::id))).exec(&txn).await?;
    // This mends whatever a race with a change of policy has left behind.
    schedules::align(&txn, &unchanged, now).await?;
    txn.commit().await?;
    Ok(stale)
}

pub(crate) async fn unseen_tables(db: &Db, lease: Lease, after_table_id: i64) -> Result<ListUnseenTablesResponse> {
    let (txn, row) = inspection_queue::begin(db, lease).await?;
    let unseen =
        tables::present(Some(&row.catalog_name), Condition::all().add(state::Column::SeenAt.lt(row.created_at)));
    let page = unseen.filter(identifier::Column::TableId.gt(after_table_id)).order_by_asc(identifier::Column::TableId);
    let rows = page.limit(UNSEEN_AT_ONCE).all(&txn).await?;
    txn.commit().await?;
    let last_table_id = rows.last().map_or(after_table_id, |row| row.table_id);
    let name =
        |row: identifier::Model| TableReport { namespace: row.db_name, table: row.table_name, ..Default::default() };
    Ok(ListUnseenTablesResponse { tables: rows.into_iter().map(name).collect(), last_table_id })
}

/// A discovery that found a table shows that the catalog is real, even if a part of it could not be listed.
pub(crate) async fn finish(
    database: &impl ConnectionTrait,
    inspection: &inspection::Model,
    end: &CompleteRequest,
    now: i64,
) -> Result<()> {
    let error = (end.outcome() == Outcome::Failed).then(|| end.message.clone());
    let name = inspection.catalog_name.as_str();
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
    freshness::record(database, inspection, &gaps, now).await
}
