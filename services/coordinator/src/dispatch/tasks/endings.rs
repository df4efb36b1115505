//! Ends attempts at tasks, and has their process commit when that is due.

use icesweep_proto::fit_message;
use icesweep_proto::v1::CompleteRequest;
use icesweep_runtime::jitter;
use icesweep_settings::duration::millis;
use sea_orm::sea_query::Expr;
use sea_orm::{ActiveModelTrait, EntityTrait, IntoActiveModel, QueryFilter};

use super::leases;
use crate::db::entity::{process, task};
use crate::db::pool::Db;
use crate::db::queries::processes::status_of;
use crate::db::queries::tasks;
use crate::db::table_tx::{self, Locks, TableTx, Tx};
use crate::dispatch::summary::Summary;
use crate::error::{Error, Result};
use crate::model::process::Status;
use crate::model::retry::{self, Next};
use crate::model::task::{CANCELED, FAILED, RUNNING, WAITING, WRITTEN};

/// False if the lease is no longer current.
pub(crate) async fn complete(db: &Db, request: &CompleteRequest, next: Next) -> Result<bool> {
    let lease = request.lease.unwrap_or_default();
    let (mut tx, row) = match table_tx::lock_process(db, lease.job_id).await {
        Err(Error::NotFound(_)) => return Ok(false),
        locked => locked?,
    };
    let Some(task) = task::Entity::find().filter(leases::is_current(lease)).one(&tx.conn).await? else {
        // It may have been recorded before, and only its reply lost.
        let known = task::Entity::find_by_id((lease.job_id, lease.task)).one(&tx.conn).await?;
        let has_counted = known
            .is_some_and(|task| task.claim == lease.attempt && ![WAITING, RUNNING, CANCELED].contains(&&*task.state));
        return tx.commit().await.map(|()| has_counted);
    };
    if next == Next::Finish(Status::Success) {
        tasks::save_payloads(&tx.conn, lease.job_id, [(lease.task, request.task_result.clone())]).await?;
    }
    let mut summary = Summary::of(&row);
    summary.add_requests(&request.summary);
    tx.update_process(row.process_id, [(process::Column::Summary, Expr::val(summary.into_json()))]);
    let has_failed = end(db, &tx, task, next, &request.message).await?;
    if status_of(&row) == Status::Running && tx.lock.process_id != Some(row.process_id) {
        review(&mut tx, &row, has_failed).await?;
    }
    tx.commit().await.map(|()| true)
}

/// Returns true if the task has failed for good.
pub(crate) async fn end(db: &Db, tx: &TableTx, mut task: task::Model, next: Next, message: &str) -> Result<bool> {
    let next = next.for_process(Status::Running, task.retries);
    if next == Next::RetryLater {
        task.ready_at = tx.now + millis(jitter(retry::backoff(db.timings.retry_backoff, task.retries)));
    }
    let state = match next {
        Next::Finish(Status::Success) => WRITTEN,
        Next::Finish(_) => FAILED,
        Next::Requeue | Next::RetryNow | Next::RetryLater => WAITING,
    };
    task.retries += i32::from(matches!(next, Next::RetryNow | Next::RetryLater));
    if !message.is_empty() {
        task.message = fit_message(message);
    }
    if !matches!(next, Next::Requeue | Next::Finish(Status::Success)) {
        tracing::warn!(process = %task.process_id, task = task.number, state, error = task.message, "task failed");
    }
    let task = task::Model { state: state.to_owned(), ended_at: Some(tx.now), ..task };
    task.into_active_model().reset_all().update_without_returning(&tx.conn).await?;
    Ok(state == FAILED)
}

/// Queues a split process that no attempt holds, if a commit is due or if a task `has_failed`.
pub(crate) async fn review(tx: &mut Tx<impl Locks>, row: &process::Model, has_failed: bool) -> Result<()> {
    let since_last_ms = tasks::split_of(&tx.conn, row.process_id).await?.map_or(0, |split| tx.now - split.committed_at);
    if has_failed || tasks::counts(&tx.conn, row.process_id).await?.is_commit_due(since_last_ms) {
        tx.update_process(row.process_id, [(process::Column::Status, Expr::val(Status::Pending.name()))]);
    }
    Ok(())
}
