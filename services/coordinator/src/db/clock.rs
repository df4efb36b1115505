//! Time comes from the database, so that coordinators need not agree on it.

use chrono::{DateTime, Utc};
use sea_orm::sea_query::{Expr, Query};
use sea_orm::{ConnectionTrait, DbBackend, DbErr};

use crate::error::Result;

/// Milliseconds since the epoch, as SQL.
pub(crate) fn now_expr(database: &impl ConnectionTrait) -> Expr {
    Expr::cust(match database.get_database_backend() {
        DbBackend::Sqlite => "CAST(unixepoch('subsec') * 1000 AS integer)",
        DbBackend::Postgres => "CAST(floor(extract(epoch FROM statement_timestamp()) * 1000) AS bigint)",
        _ => "CAST(UNIX_TIMESTAMP(NOW(3)) * 1000 AS SIGNED)",
    })
}

pub(crate) async fn now(database: &impl ConnectionTrait) -> Result<i64> {
    let row = database.query_one(Query::select().expr(now_expr(database))).await?;
    Ok(row.ok_or_else(|| DbErr::Custom("the database did not tell the time".to_owned()))?.try_get_by_index(0)?)
}

/// What a clock other than the database's shows: a worker's, if it has said, or else this coordinator's.
/// Whatever cannot be undone waits until both clocks say that it is due.
pub(crate) fn second_opinion(worker_ms: Option<i64>) -> i64 {
    worker_ms.unwrap_or_else(icesweep_runtime::now_ms)
}

/// A value for Amoro's timestamp columns.
pub(crate) fn timestamp(database: &impl ConnectionTrait, epoch_ms: i64) -> Expr {
    const LAST_MS_OF_9999: i64 = 253_402_300_799_999;
    let time = DateTime::<Utc>::from_timestamp_millis(epoch_ms.clamp(0, LAST_MS_OF_9999)).unwrap_or_default();
    match database.get_database_backend() {
        DbBackend::Sqlite => Expr::val(time.format("%Y-%m-%d %H:%M:%S%.3f").to_string()),
        _ => Expr::val(time),
    }
}
