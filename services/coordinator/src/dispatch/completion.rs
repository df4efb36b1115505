//! Ending attempts, many in one transaction.

use std::collections::{BTreeSet, HashMap};

use icesweep_proto::time::epoch_ms;
use icesweep_proto::v1::attempt::Outcome;
use icesweep_proto::v1::{CompleteRequest, Failure, Lease};
use icesweep_settings::Properties;
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use crate::cluster::membership;
use crate::db::entity::{attempt, estimate, inspection, lock, process};
use crate::db::pool::Db;
use crate::db::queries::processes::{has_status, status_of};
use crate::db::queries::{estimates, tables};
use crate::db::table_tx::{self, TablesTx};
use crate::dispatch::tasks::{endings, leases};
use crate::dispatch::transitions::{self, Transitions};
use crate::dispatch::{attempts, inspections};
use crate::error::{Error, Result};
use crate::inventory::missing;
use crate::metrics::action_label;
use crate::model::process::Status;
use crate::model::retry::Next;
use crate::model::schedule::IdleReport;
use crate::scheduler::pauses;

pub(crate) async fn complete(db: &Db, request: &CompleteRequest) -> Result<()> {
    complete_all(db, std::slice::from_ref(request))
        .await?
        .pop()
        .map_or(Ok(()), |lease| Err(Error::StaleAttempt(lease.job_id, lease.attempt)))
}

/// Returns the leases that were no longer current.
pub(crate) async fn complete_all(db: &Db, requests: &[CompleteRequest]) -> Result<Vec<Lease>> {
    requests.iter().try_for_each(|request| next_after(request).map(drop))?;
    let (inspections, processes): (Vec<_>, Vec<_>) = requests.iter().partition(|request| lease_of(request).errand);
    let (processes, tasks): (Vec<_>, Vec<_>) = processes.into_iter().partition(|request| lease_of(request).task == 0);
    let mut stale = Vec::new();
    for request in tasks {
        if !endings::complete(db, request, next_after(request)?).await? {
            stale.push(lease_of(request));
        }
    }
    for request in complete_processes(db, processes).await? {
        if !has_ended_as(db, lease_of(request), request.outcome()).await? {
            stale.push(lease_of(request));
        }
    }
    for request in inspections {
        match inspections::complete(db, request).await {
            Err(Error::StaleAttempt(..)) => stale.push(lease_of(request)),
            other => other?,
        }
    }
    Ok(stale)
}

/// Returns the requests whose attempt does not hold its table.
async fn complete_processes<'a>(db: &Db, requests: Vec<&'a CompleteRequest>) -> Result<Vec<&'a CompleteRequest>> {
    if requests.is_empty() {
        return Ok(requests);
    }
    let running = (process::Entity::find().filter(has_status(&[Status::Running, Status::Canceling])))
        .filter(process::Column::ProcessId.is_in(requests.iter().map(|request| lease_of(request).job_id)));
    let txn = db.begin().await?;
    let table_ids: Vec<i64> =
        running.clone().select_only().column(process::Column::TableId).into_tuple().all(&txn).await?;
    let locks = lock::Entity::find().filter(lock::Column::TableId.is_in(BTreeSet::from_iter(table_ids)));
    let locks = locks.order_by_asc(lock::Column::TableId).lock_exclusive().all(&txn).await?;
    let mut tx: TablesTx =
        table_tx::with_lock(txn, locks.into_iter().map(|lock| (lock.table_id, lock)).collect()).await?;
    let rows: HashMap<i64, process::Model> =
        running.all(&tx.conn).await?.into_iter().map(|row| (row.process_id, row)).collect();

    let (mut refused, mut transitions) = (Vec::new(), Transitions::new(db));
    for request in requests {
        let lease = lease_of(request);
        let held = rows.get(&lease.job_id).and_then(|row| Some((row, tx.lock.get_mut(&row.table_id)?)));
        match held.filter(|(_, lock)| lock.is_held_by(lease.job_id, lease.attempt)) {
            Some((row, lock)) => {
                lock.end_attempt(&mut tx.pending, request.outcome().as_str_name(), &request.message);
                conclude(&mut tx, &mut transitions, row, request).await?;
            }
            None => refused.push(request),
        }
    }
    transitions.commit(tx).await.map(|()| refused)
}

/// True if this very completion was recorded before, and only its reply was lost.
async fn has_ended_as(db: &Db, lease: Lease, outcome: Outcome) -> Result<bool> {
    let row = attempt::Entity::find_by_id((lease.job_id, lease.attempt)).one(&db.pool).await?;
    Ok(row.is_some_and(|row| row.outcome.as_deref() == Some(outcome.as_str_name())))
}

/// Hands back all that a worker holds, and forgets the worker.
pub(crate) async fn dismiss_worker(db: &Db, worker_id: &str, reason: &str) -> Result<()> {
    let hand_back = |lease| CompleteRequest {
        lease: Some(lease),
        outcome: Outcome::HandedBack.into(),
        message: reason.to_owned(),
        ..Default::default()
    };
    let tasks = leases::held_by(db, worker_id).await?.into_iter().map(|task| task.lease());
    let requests: Vec<_> = attempts::leases_of(db, worker_id).await?.into_iter().chain(tasks).map(hand_back).collect();
    complete_all(db, &requests).await?;
    inspections::release(db, Expr::col(inspection::Column::WorkerId).eq(worker_id)).await?;
    membership::forget_worker(db, worker_id).await
}

fn lease_of(request: &CompleteRequest) -> Lease {
    request.lease.unwrap_or_default()
}

fn next_after(request: &CompleteRequest) -> Result<Next> {
    Ok(match (request.outcome(), request.failure()) {
        (Outcome::Succeeded, _) => Next::Finish(Status::Success),
        (Outcome::Failed, Failure::Retryable) => Next::RetryLater,
        (Outcome::Failed, _) => Next::Finish(Status::Failed),
        (Outcome::Canceled | Outcome::HandedBack, _) => Next::Requeue,
        _ => return Err(Error::Invalid("outcome must be SUCCEEDED, FAILED, CANCELED or HANDED_BACK".to_owned())),
    })
}

async fn conclude(
    tx: &mut TablesTx,
    transitions: &mut Transitions<'_>,
    row: &process::Model,
    request: &CompleteRequest,
) -> Result<()> {
    if !request.summary.is_empty() {
        transitions::add_notes(tx, row, &request.summary);
    }
    note_plan(&tx.conn, row, &request.summary, tx.now).await?;
    if request.awaits_tasks && request.outcome() == Outcome::Succeeded && status_of(row) == Status::Running {
        // A long process would otherwise use up its retries on the mishaps of many commits.
        tx.update_process(row.process_id, [(process::Column::RetryNumber, Expr::val(0))]);
        return endings::review(tx, row, false).await;
    }
    let failure = if request.outcome() == Outcome::Failed { request.message.as_str() } else { "" };
    transitions.advance(tx, row, next_after(request)?, failure).await?;
    if let Some(ending) = transitions.ending_of(row.process_id) {
        ending.idle = request.rest.as_ref().map(|idle| IdleReport {
            settings_fingerprint: idle.settings_fingerprint.clone(),
            head: idle.head.clone(),
            until: idle.expire_time.map_or(i64::MAX, epoch_ms),
        });
    }
    match request.failure() {
        Failure::NoSuchTable => {
            transitions.flush(tx).await?;
            missing::mark_gone(&tx.conn, tables::find(&tx.conn, row.table_id).await?).await
        }
        Failure::Damage => pauses::set_for_damage(&tx.conn, row.table_id, row.process_id).await,
        Failure::Retryable | Failure::Unspecified => Ok(()),
    }
}

/// If the process has saved a plan, records what that would free.
async fn note_plan(
    database: &impl ConnectionTrait,
    row: &process::Model,
    summary: &Properties,
    now: i64,
) -> Result<()> {
    let Some(plan) = summary.get("plan") else { return Ok(()) };
    let estimate = estimate::Model {
        table_id: row.table_id,
        process_type: action_label(&row.process_type).to_ascii_uppercase(),
        process_id: row.process_id,
        needs_review: plan == "needs-review",
        bytes: summary.get("bytes-planned").and_then(|bytes| bytes.parse().ok()).unwrap_or(0),
        noted_at: now,
    };
    estimates::save(database, estimate).await
}
