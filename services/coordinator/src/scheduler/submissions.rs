//! Queues a process that somebody has asked for. Repeating a request gives the same process.

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, SqlErr};

use crate::db::entity::process;
use crate::db::pool::Db;
use crate::db::queries::processes;
use crate::db::table_tx;
use crate::error::{Error, Result};
use crate::model::process::NewProcess;
use crate::scheduler::pauses;

/// Returns the id of the new process, or of the one that the same request made before.
pub(crate) async fn submit(db: &Db, new: &NewProcess) -> Result<i64> {
    if let Some(earlier) = earlier_submission(db, new).await? {
        return Ok(earlier);
    }
    let tx = table_tx::lock_table(db, new.table_id).await?;
    if new.parameters.deletes()
        && let Some(pause) = pauses::covering(&tx.conn, tx.lock.table_id).await?
    {
        return Err(Error::Precondition(pause));
    }
    match processes::insert(&tx.conn, new, tx.now).await {
        Ok(()) => tx.commit().await.map(|()| new.process_id),
        Err(Error::Database(cause)) if matches!(cause.sql_err(), Some(SqlErr::UniqueConstraintViolation(_))) => {
            tx.conn.rollback().await?;
            earlier_submission(db, new).await?.ok_or(Error::Database(cause))
        }
        Err(error) => Err(error),
    }
}

async fn earlier_submission(db: &Db, new: &NewProcess) -> Result<Option<i64>> {
    let Some(request_id) = &new.request_id else { return Ok(None) };
    match process::Entity::find().filter(process::Column::RequestId.eq(request_id)).one(&db.pool).await? {
        Some(row) if row.table_id != new.table_id || row.parameters().as_ref() != Ok(&new.parameters) => Err(
            Error::Invalid(format!("this request_id was used for a different request, by process {}", row.process_id)),
        ),
        row => Ok(row.map(|row| row.process_id)),
    }
}
