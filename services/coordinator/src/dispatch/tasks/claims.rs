//! Leasing tasks to workers. A claim takes one, so that idle workers share a rewrite.

use icesweep_proto::time::timestamp;
use icesweep_proto::v1::job::Work;
use icesweep_proto::v1::{Job, Lease, TaskWork};
use icesweep_settings::duration::millis;
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{
    ActiveModelTrait, ColumnTrait, ConnectionTrait, EntityTrait, IntoActiveModel, QueryFilter, QueryOrder, Select,
};

use super::leases;
use crate::db::clock;
use crate::db::entity::{process, split, task};
use crate::db::pool::Db;
use crate::db::queries::processes::status_of;
use crate::db::queries::tasks::{self, TERMS};
use crate::db::table_tx;
use crate::dispatch::jobs::JobInputs;
use crate::dispatch::transitions::Transitions;
use crate::error::Result;
use crate::model::process::Status;
use crate::model::retry::Next;
use crate::model::task::{RUNNING, WAITING};
use crate::scheduler::pauses;

/// How many processes a claim tries, if it meets only those whose tasks cannot run.
const ROUNDS: usize = 6;

/// The task with the lowest number goes first, so a new rewrite does not wait for all of a long one.
pub(crate) async fn claim(db: &Db, worker_id: &str, foreground_node: Option<&str>) -> Result<Option<Job>> {
    let first = || {
        let whose =
            foreground_node.map_or(task::Column::ForegroundNode.is_null(), |own| task::Column::ForegroundNode.eq(own));
        tasks::ready(&db.pool).filter(whose).order_by_asc(task::Column::Number).order_by_asc(task::Column::ProcessId)
    };
    for _ in 0..ROUNDS {
        let Some(seen) = first().one(&db.pool).await? else { break };
        let own = first().filter(task::Column::ProcessId.eq(seen.process_id));
        if let Some(job) = start(db, &seen, own, worker_id).await? {
            return Ok(Some(job));
        }
    }
    Ok(None)
}

/// What the worker holds but does not know of, because the reply that told it was lost.
pub(crate) async fn undelivered(db: &Db, worker_id: &str, running: &[Lease]) -> Result<Option<Job>> {
    let held = leases::held_by(db, worker_id).await?;
    let Some(task) = held.iter().find(|task| !running.contains(&task.lease())) else { return Ok(None) };
    // Under the lock, since the end of its process would take its payload.
    let (tx, row) = table_tx::lock_process(db, task.process_id).await?;
    let is_current = leases::renew(db, &tx.conn, task.lease()).await?;
    let job = if is_current { job_for(&tx.conn, &row, task).await?.ok() } else { None };
    tx.commit().await.map(|()| job)
}

/// `waiting` finds the next task of the process that `seen` belongs to.
async fn start(db: &Db, seen: &task::Model, waiting: Select<task::Entity>, worker_id: &str) -> Result<Option<Job>> {
    let (mut tx, process_id) = (table_tx::lock_table(db, seen.table_id).await?, seen.process_id);
    let (row, split) =
        (process::Entity::find_by_id(process_id).one(&tx.conn).await?, tasks::split_of(&tx.conn, process_id).await?);
    let (Some(task), Some(split)) = (waiting.one(&tx.conn).await?, split) else {
        return tx.commit().await.map(|()| None);
    };
    let is_paused = pauses::covering(&tx.conn, task.table_id).await?.is_some();
    let task = task::Model {
        state: RUNNING.to_owned(),
        claim: split.claims + 1,
        attempts: task.attempts + 1,
        worker_id: Some(worker_id.to_owned()),
        lease_until: tx.now + millis(db.timings.lease_ttl),
        advanced_at: tx.now,
        done: 0,
        started_at: Some(tx.now),
        ended_at: None,
        ..task
    };
    let mut transitions = Transitions::new(db);
    if let Some(row) = row.filter(|row| !is_paused && matches!(status_of(row), Status::Pending | Status::Running)) {
        match job_for(&tx.conn, &row, &task).await? {
            Ok(job) => {
                split::Model { claims: task.claim, ..split }
                    .into_active_model()
                    .reset_all()
                    .update_without_returning(&tx.conn)
                    .await?;
                task.into_active_model().reset_all().update_without_returning(&tx.conn).await?;
                return tx.commit().await.map(|()| Some(job));
            }
            Err(reason) if tx.lock.process_id != Some(process_id) => {
                transitions.advance(&mut tx, &row, Next::Finish(Status::Failed), &reason).await?;
            }
            Err(_) => {}
        }
    }
    (task::Entity::update_many().col_expr(task::Column::ReadyAt, Expr::val(tx.now + pauses::RECHECK_MS)))
        .filter(task::Column::ProcessId.eq(process_id).and(tasks::in_state(&[WAITING])))
        .exec(&tx.conn)
        .await?;
    transitions.commit(tx).await.map(|()| None)
}

/// The inner error says why the process can never go on.
async fn job_for(
    database: &impl ConnectionTrait,
    row: &process::Model,
    task: &task::Model,
) -> Result<Result<Job, String>> {
    let (job, parameters) = match JobInputs::load(database, vec![row.table_id]).await?.job_for(row) {
        Ok(made) => made,
        Err(reason) => return Ok(Err(reason)),
    };
    let work = TaskWork {
        action: parameters.action.name().to_owned(),
        terms: tasks::payload(database, task.process_id, TERMS).await?,
        work: tasks::payload(database, task.process_id, task.number).await?,
    };
    let claim_time = Some(timestamp(clock::now(database).await?));
    Ok(Ok(Job { lease: Some(task.lease()), work: Some(Work::Task(work)), claim_time, ..job }))
}
