//! Recovery. It reads only stored state, so a takeover, a restart and a timer all take the same path.

use std::collections::BTreeSet;

use icesweep_proto::v1::attempt::Outcome;
use icesweep_settings::duration::{self, millis};
use sea_orm::sea_query::{Expr, ExprTrait, Query};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QuerySelect, QueryTrait};

use crate::cluster::{buckets, membership};
use crate::db::clock;
use crate::db::entity::{inspection, lock, process, split, task};
use crate::db::pool::Db;
use crate::db::queries::processes::{has_status, status_of};
use crate::db::queries::{queues, tasks};
use crate::dispatch::completion;
use crate::dispatch::tasks::endings;
use crate::dispatch::transitions::{self, Transitions};
use crate::error::Result;
use crate::metrics::METRICS;
use crate::model::cluster::Authority;
use crate::model::process::{ACTIVE, BLOCKED, STARTED, Status};
use crate::model::retry::Next;

const REPAIRS_AT_ONCE: u64 = 500;

/// The tables that look as if they need [`repair_table`].
pub(crate) async fn tables_to_repair(db: &Db, authority: &Authority) -> Result<BTreeSet<i64>> {
    let mut tables = BTreeSet::new();
    let now = clock::now(&db.pool).await?;
    for lock in queues::held_locks(db).await?.iter().filter(|lock| buckets::owns(db, authority, lock.table_id)) {
        tables.extend(why_to_reap(db, &db.pool, authority, lock.into(), now).await?.map(|_| lock.table_id));
    }
    for task in tasks::running().filter(buckets::is_owned(db, authority, task::Column::TableId)).all(&db.pool).await? {
        tables.extend(why_to_reap(db, &db.pool, authority, (&task).into(), now).await?.map(|_| task.table_id));
    }
    let abandoned = abandoned_splits().filter(buckets::is_owned(db, authority, split::Column::TableId));
    tables.extend(abandoned.all(&db.pool).await?.into_iter().map(|split| split.table_id));
    let is_held =
        Expr::col((lock::Entity, lock::Column::ProcessId)).equals((process::Entity, process::Column::ProcessId));
    let started_by_nobody = tables_with(db, authority, has_status(&STARTED)).filter(has_no_lock_that(is_held));
    let started_by_nobody = started_by_nobody.filter(has_status(&[Status::Running]).and(tasks::has_open_tasks()).not());
    tables.extend(started_by_nobody.into_tuple::<i64>().all(&db.pool).await?);
    Ok(tables)
}

/// The tables that stand in no line, although plain SQL has queued a process for them.
pub(crate) async fn unnoticed_tables(db: &Db, authority: &Authority) -> Result<Vec<i64>> {
    let is_waiting = has_status(&[Status::Pending])
        .and(process::Column::ForegroundNode.is_null())
        .and(process::Column::ReadyAt.ne(BLOCKED));
    let is_noticed = lock::Column::ProcessId.is_not_null().or(lock::Column::ReadyAt.is_not_null());
    // Grouped in a query of its own, so that a table's lock is looked up once however long its queue is.
    let waiting = tables_with(db, authority, is_waiting).limit(None).into_query();
    let mut unnoticed = Query::select();
    unnoticed.column(process::Column::TableId).from_subquery(waiting, process::Entity);
    let rows = db.pool.query_all(unnoticed.and_where(has_no_lock_that(is_noticed)).limit(REPAIRS_AT_ONCE)).await?;
    Ok(rows.iter().map(|row| row.try_get_by_index(0)).collect::<Result<_, _>>()?)
}

/// Those whose process plain SQL, or a coordinator of an older release, has ended.
fn abandoned_splits() -> sea_orm::Select<split::Entity> {
    let own =
        Expr::col((process::Entity, process::Column::ProcessId)).equals((split::Entity, split::Column::ProcessId));
    let active =
        process::Entity::find().select_only().column(process::Column::ProcessId).filter(own.and(has_status(&ACTIVE)));
    split::Entity::find().filter(split::Column::TableId.gte(0).and(Expr::from(active.into_query()).is_null()))
}

fn tables_with(db: &Db, authority: &Authority, condition: Expr) -> sea_orm::Select<process::Entity> {
    (process::Entity::find().select_only().column(process::Column::TableId).distinct())
        .filter(condition.and(buckets::is_owned(db, authority, process::Column::TableId)))
        .limit(REPAIRS_AT_ONCE)
}

/// Ends a lost attempt, dispatches again what no attempt holds, and puts the table in line for a claim.
pub(crate) async fn repair_table(db: &Db, authority: &Authority, table_id: i64) -> Result<()> {
    let mut tx = buckets::lock_table_as(db, authority, table_id).await?;
    let lost =
        why_to_reap(db, &tx.conn, authority, (&tx.lock).into(), tx.now).await?.map(|why| (tx.lock.process_id, why));
    if let Some((_, (outcome, message))) = &lost {
        tx.lock.end_attempt(&mut tx.pending, outcome.as_str_name(), message);
    }
    let (mut losses, mut has_failed_task) = (Vec::from_iter(lost.as_ref().map(|(_, (outcome, _))| *outcome)), false);
    for task in tasks::running().filter(task::Column::TableId.eq(table_id)).lock_exclusive().all(&tx.conn).await? {
        if let Some((outcome, message)) = why_to_reap(db, &tx.conn, authority, (&task).into(), tx.now).await? {
            has_failed_task |= endings::end(db, &tx, task, Next::RetryNow, &message).await?;
            losses.push(outcome);
        }
    }
    for split in abandoned_splits().filter(split::Column::TableId.eq(table_id)).all(&tx.conn).await? {
        if tx.lock.process_id != Some(split.process_id) {
            tasks::close(&tx.conn, split.process_id, tx.now).await?;
        }
    }
    let started = process::Entity::find().filter(has_status(&STARTED)).filter(process::Column::TableId.eq(table_id));
    let (holder, mut transitions) = (tx.lock.process_id, Transitions::new(db));
    for row in started.all(&tx.conn).await?.iter().filter(|row| Some(row.process_id) != holder) {
        let reason = match &lost {
            _ if status_of(row) == Status::Canceling => String::new(),
            Some((process_id, (_, message))) if *process_id == Some(row.process_id) => message.clone(),
            _ if status_of(row) == Status::Running && tasks::split_of(&tx.conn, row.process_id).await?.is_some() => {
                endings::review(&mut tx, row, has_failed_task).await?;
                continue;
            }
            _ => format!("it was {} with no live attempt", row.status),
        };
        transitions.advance(&mut tx, row, Next::RetryNow, &reason).await?;
    }
    transitions.commit(tx).await?;
    for outcome in losses {
        METRICS.lease_losses.with_label_values(&[outcome.as_str_name().to_ascii_lowercase()]).inc();
    }
    Ok(())
}

/// A worker's hold on a table, or on a task.
#[derive(Clone, Copy)]
struct Hold<'a> {
    worker_id: Option<&'a str>,
    lease_until: Option<i64>,
    advanced_at: i64,
    stage: &'a str,
}

impl<'a> From<&'a lock::Model> for Hold<'a> {
    fn from(lock::Model { worker_id, lease_until, advanced_at, stage, .. }: &'a lock::Model) -> Self {
        Hold { worker_id: worker_id.as_deref(), lease_until: *lease_until, advanced_at: *advanced_at, stage }
    }
}

impl<'a> From<&'a task::Model> for Hold<'a> {
    fn from(task::Model { worker_id, lease_until, advanced_at, .. }: &'a task::Model) -> Self {
        let stage = "running a task";
        Hold { worker_id: worker_id.as_deref(), lease_until: Some(*lease_until), advanced_at: *advanced_at, stage }
    }
}

async fn why_to_reap(
    db: &Db,
    database: &impl ConnectionTrait,
    authority: &Authority,
    hold: Hold<'_>,
    now: i64,
) -> Result<Option<(Outcome, String)>> {
    let Some(why) = why_lost(db, hold, now) else { return Ok(None) };
    Ok((*authority == Authority::Foreground || membership::could_workers_renew(db, database, now).await?)
        .then_some(why))
}

fn why_lost(db: &Db, hold: Hold<'_>, now: i64) -> Option<(Outcome, String)> {
    let worker = hold.worker_id?;
    if hold.lease_until < Some(now) {
        Some((Outcome::LeaseLost, format!("worker {worker} stopped renewing its lease")))
    } else if hold.advanced_at < now - millis(db.timings.stall_timeout) {
        let timeout = duration::format(db.timings.stall_timeout);
        Some((Outcome::Stalled, format!("worker {worker} made no progress for {timeout} while {}", hold.stage)))
    } else {
        None
    }
}

/// Cancels the waiting and the split runs of foreground commands that have long been silent. Nobody else may claim them.
pub(crate) async fn cancel_abandoned_runs(db: &Db) -> Result<()> {
    let long_ago = clock::now_expr(&db.pool).sub(millis(db.timings.lease_ttl));
    let waiting = process::Entity::find()
        .filter(has_status(&[Status::Pending]))
        .filter(process::Column::ForegroundNode.is_not_null());
    let split_ids =
        split::Entity::find().select_only().column(split::Column::ProcessId).filter(split::Column::TableId.gte(0));
    let split = process::Entity::find().filter(process::Column::ProcessId.in_subquery(split_ids.into_query()));
    let mut rows = split.filter(process::Column::ForegroundNode.is_not_null()).all(&db.pool).await?;
    rows.extend(waiting.filter(Expr::col(process::Column::ReadyAt).lt(long_ago)).all(&db.pool).await?);
    for row in rows {
        if !membership::live_workers(db)
            .await?
            .iter()
            .any(|worker| Some(&worker.worker_id) == row.foreground_node.as_ref())
        {
            transitions::cancel(db, row.process_id).await?;
        }
    }
    Ok(())
}

/// Clears up after a node, and the worker of the same name, that are known to have ended. No lease is waited out.
pub(crate) async fn expel(db: &Db, node_id: &str) -> Result<()> {
    let own = process::Entity::find().filter(has_status(&ACTIVE)).filter(process::Column::ForegroundNode.eq(node_id));
    for row in own.all(&db.pool).await? {
        transitions::cancel(db, row.process_id).await?;
    }
    completion::dismiss_worker(db, node_id, "the command that ran it has ended").await?;
    inspection::Entity::delete_many().filter(inspection::Column::ForegroundNode.eq(node_id)).exec(&db.pool).await?;
    membership::remove_node(db, node_id).await
}

/// A value and not `NOT EXISTS`, which a planner may turn into a scan of every lock.
fn has_no_lock_that(condition: Expr) -> Expr {
    let of_table = Expr::col((lock::Entity, lock::Column::TableId)).equals((process::Entity, process::Column::TableId));
    Expr::from(
        lock::Entity::find().select_only().column(lock::Column::TableId).filter(of_table.and(condition)).into_query(),
    )
    .is_null()
}
