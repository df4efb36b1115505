//! Which tables wait in a queue, and which are held by a worker.

use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, PaginatorTrait, QueryFilter};

use crate::db::clock;
use crate::db::entity::lock;
use crate::db::pool::Db;
use crate::error::Result;
use crate::model::turns::QueueKind;

pub(crate) fn is_waiting() -> Expr {
    lock::Column::Queue.lt(QueueKind::Running.queue(""))
}

pub(crate) fn is_ready(database: &impl ConnectionTrait) -> Expr {
    is_waiting().and(Expr::col(lock::Column::ReadyAt).lte(clock::now_expr(database)))
}

pub(crate) async fn running_in(database: &impl ConnectionTrait, catalog: &str) -> Result<u64> {
    Ok(lock::Entity::find().filter(lock::Column::Queue.eq(QueueKind::Running.queue(catalog))).count(database).await?)
}

pub(crate) async fn held_locks(db: &Db) -> Result<Vec<lock::Model>> {
    Ok(lock::Entity::find().filter(lock::Column::LeaseUntil.gte(0)).all(&db.pool).await?)
}
