//! A running task's lease. A write that names another claim than the task's row does is refused.

use icesweep_proto::v1::{Directive, JobPulse, Lease};
use icesweep_settings::duration::millis;
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QuerySelect, UpdateMany};

use crate::db::clock;
use crate::db::entity::task;
use crate::db::pool::Db;
use crate::db::queries::tasks;
use crate::error::Result;
use crate::model::task::RUNNING;
use crate::scheduler::pauses;

impl task::Model {
    pub(crate) fn lease(&self) -> Lease {
        Lease { job_id: self.process_id, attempt: self.claim, errand: false, task: self.number }
    }
}

pub(crate) fn is_current(lease: Lease) -> Expr {
    (task::Column::ProcessId.eq(lease.job_id).and(task::Column::Number.eq(lease.task)))
        .and(task::Column::Claim.eq(lease.attempt))
        .and(tasks::in_state(&[RUNNING]))
}

/// False if the lease is no longer current.
pub(crate) async fn renew(db: &Db, database: &impl ConnectionTrait, lease: Lease) -> Result<bool> {
    Ok(renewal(db, lease).exec(database).await?.rows_affected > 0)
}

/// It takes no lock on the table, on which the heartbeats of all its workers would meet.
pub(crate) async fn heartbeat(db: &Db, heartbeat: &JobPulse) -> Result<Directive> {
    let (lease, progress) = (heartbeat.lease.unwrap_or_default(), heartbeat.progress.clone().unwrap_or_default());
    let mut update = (renewal(db, lease).col_expr(task::Column::Done, Expr::val(progress.done)))
        .col_expr(task::Column::Total, Expr::val(progress.total));
    if heartbeat.advanced {
        update = update.col_expr(task::Column::AdvancedAt, clock::now_expr(&db.pool));
    }
    update.exec(&db.pool).await?;
    let table_id = task::Entity::find().select_only().column(task::Column::TableId).filter(is_current(lease));
    Ok(match table_id.into_tuple().one(&db.pool).await? {
        None => Directive::Revoked,
        Some(table_id) if pauses::covering(&db.pool, table_id).await?.is_some() => Directive::Pause,
        Some(_) => Directive::Unspecified,
    })
}

pub(crate) async fn held_by(db: &Db, worker_id: &str) -> Result<Vec<task::Model>> {
    Ok(tasks::running().filter(task::Column::WorkerId.eq(worker_id)).all(&db.pool).await?)
}

fn renewal(db: &Db, lease: Lease) -> UpdateMany<task::Entity> {
    let until = clock::now_expr(&db.pool).add(millis(db.timings.lease_ttl));
    task::Entity::update_many().col_expr(task::Column::LeaseUntil, until).filter(is_current(lease))
}
