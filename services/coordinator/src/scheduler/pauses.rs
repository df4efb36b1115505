//! An operator's stop on deleting. It outranks schedules and requests alike.

use std::fmt;

use icesweep_proto::fit_message;
use sea_orm::sea_query::Expr;
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter};

use crate::db::clock;
use crate::db::entity::{lock, pause, process};
use crate::db::pool::Db;
use crate::db::queries::processes::has_status;
use crate::db::queries::{queues, tables, tasks};
use crate::db::write::upsert;
use crate::error::Result;
use crate::model::process::Status;

/// How soon work that is paused is looked at again. A resume does not wait for this.
pub(crate) const RECHECK_MS: i64 = 60_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Scope {
    Everything,
    Catalog(String),
    Table(i64),
}

impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Scope::Everything => write!(formatter, "cluster"),
            Scope::Catalog(name) => write!(formatter, "catalog {}", name.to_ascii_lowercase()),
            Scope::Table(id) => write!(formatter, "table {id}"),
        }
    }
}

async fn set(database: &impl ConnectionTrait, scope: &Scope, reason: &str) -> Result<()> {
    let row =
        pause::Model { scope: scope.to_string(), reason: fit_message(reason), created_at: clock::now(database).await? };
    upsert::<pause::Entity>(database, [row], (!reason.is_empty()).then_some(pause::Column::Reason)).await
}

pub(crate) async fn set_for_damage(database: &impl ConnectionTrait, table_id: i64, process_id: i64) -> Result<()> {
    set(database, &Scope::Table(table_id), &format!("process {process_id} removed something that the table needs"))
        .await
}

/// For a renamed table whose old row now describes another, so that [`table_scopes`] no longer finds it.
pub(crate) async fn copy(database: &impl ConnectionTrait, from_table: i64, to_table: i64) -> Result<()> {
    match pause::Entity::find_by_id(Scope::Table(from_table).to_string()).one(database).await? {
        Some(row) => set(database, &Scope::Table(to_table), &row.reason).await,
        None => Ok(()),
    }
}

pub(crate) async fn any(database: &impl ConnectionTrait) -> Result<bool> {
    Ok(pause::Entity::find().one(database).await?.is_some())
}

/// Describes the pause that covers a table, if one does, and how to lift it.
pub(crate) async fn covering(database: &impl ConnectionTrait, table_id: i64) -> Result<Option<String>> {
    if !any(database).await? {
        return Ok(None);
    }
    let table = tables::find(database, table_id).await?;
    let (catalog, name) = table.map(|table| (table.identifier.catalog_name.clone(), table.name())).unwrap_or_default();
    let wide = [
        (Scope::Everything, "the cluster".to_owned(), String::new()),
        (Scope::Catalog(catalog.clone()), format!("catalog {catalog}"), format!(" --catalog {catalog}")),
    ];
    let own = table_scopes(database, table_id)
        .await?
        .into_iter()
        .map(|scope| (scope, "the table".to_owned(), format!(" --table {name}")));
    for (scope, what, flag) in wide.into_iter().chain(own) {
        if let Some(pause) = pause::Entity::find_by_id(scope.to_string()).one(database).await? {
            let reason = if pause.reason.is_empty() { String::new() } else { format!(" ({})", pause.reason) };
            return Ok(Some(format!("{what} is paused{reason}; lift that with `icesweep cluster resume{flag}`")));
        }
    }
    Ok(None)
}

/// A table's own scope, and those of paused rows with its UUID and location: a rename does not shed a pause.
async fn table_scopes(database: &impl ConnectionTrait, table_id: i64) -> Result<Vec<Scope>> {
    let paused = pause::Entity::find().all(database).await?;
    let tables = tables::find_many(database, paused.iter().filter_map(table_id_of).chain([table_id])).await?;
    let own = tables.get(&table_id).map(|table| &table.state).filter(|own| !own.location.is_empty());
    let same = tables.values().filter(|other| {
        own.is_some_and(|own| (&own.uuid, &own.location) == (&other.state.uuid, &other.state.location))
    });
    Ok(same.map(|table| table.id()).chain([table_id]).map(Scope::Table).collect())
}

pub(crate) fn table_id_of(row: &pause::Model) -> Option<i64> {
    row.scope.strip_prefix("table ")?.parse().ok()
}

pub(crate) async fn pause(db: &Db, scope: &Scope, reason: &str) -> Result<()> {
    set(&db.pool, scope, reason).await
}

/// Wakes everything that waits. A claim puts back whatever another pause still covers.
pub(crate) async fn resume(db: &Db, scope: &Scope) -> Result<()> {
    let scopes = match scope {
        Scope::Table(table_id) => table_scopes(&db.pool, *table_id).await?,
        wide => vec![wide.clone()],
    };
    let lifted = pause::Entity::delete_many().filter(pause::Column::Scope.is_in(scopes.iter().map(Scope::to_string)));
    lifted.exec(&db.pool).await?;
    let now = clock::now(&db.pool).await?;
    let processes = process::Entity::update_many().col_expr(process::Column::ReadyAt, Expr::val(now));
    processes.filter(has_status(&[Status::Pending])).filter(process::Column::ReadyAt.gt(now)).exec(&db.pool).await?;
    tasks::make_ready(&db.pool, now).await?;
    let locks = lock::Entity::update_many().col_expr(lock::Column::ReadyAt, Expr::val(now));
    locks.filter(queues::is_waiting()).filter(lock::Column::ReadyAt.gt(now)).exec(&db.pool).await?;
    Ok(())
}

pub(crate) async fn is_paused(db: &Db, scope: &Scope) -> Result<bool> {
    Ok(pause::Entity::find_by_id(scope.to_string().replace('\0', " ")).one(&db.pool).await?.is_some())
}
