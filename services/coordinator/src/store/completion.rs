//! Ending attempts, many in one transaction.

use std::collections::{BTreeSet, HashMap};

use icesweep_proto::v1::attempt::Outcome;
use icesweep_proto::v1::process::Status;
use icesweep_proto::v1::{CompleteRequest, Failure, Lease};
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use super::entity::{attempt, errand, lock, process};
use super::table_tx::{Next, TablesTx, has_status};
use super::{Store, overview, pauses, tables};
use crate::error::{Error, Result};

impl Store {
    pub(crate) async fn complete(&self, request: &CompleteRequest) -> Result<()> {
        self.complete_all(std::slice::from_ref(request))
            .await?
            .pop()
            .map_or(Ok(()), |lease| Err(Error::StaleAttempt(lease)))
    }

    /// Returns the leases that were no longer current.
    pub(crate) async fn complete_all(&self, requests: &[CompleteRequest]) -> Result<Vec<Lease>> {
        requests.iter().try_for_each(|request| next_after(request).map(drop))?;
        let (errands, processes): (Vec<_>, Vec<_>) = requests.iter().partition(|request| lease_of(request).errand);
        let mut stale = Vec::new();
        for request in self.complete_processes(processes).await? {
            if !self.has_ended_as(lease_of(request), request.outcome()).await? {
                stale.push(lease_of(request));
            }
        }
        for request in errands {
            match self.complete_errand(request).await {
                Err(Error::StaleAttempt(lease)) => stale.push(lease),
                other => other?,
            }
        }
        Ok(stale)
    }

    /// Returns the requests whose attempt does not hold its table.
    async fn complete_processes<'a>(&self, requests: Vec<&'a CompleteRequest>) -> Result<Vec<&'a CompleteRequest>> {
        if requests.is_empty() {
            return Ok(requests);
        }
        let running = (process::Entity::find().filter(has_status(&[Status::Running, Status::Canceling])))
            .filter(process::Column::ProcessId.is_in(requests.iter().map(|request| lease_of(request).job_id)));
        let db = self.begin().await?;
        let table_ids: Vec<i64> =
            running.clone().select_only().column(process::Column::TableId).into_tuple().all(&db).await?;
        let locks = lock::Entity::find().filter(lock::Column::TableId.is_in(BTreeSet::from_iter(table_ids)));
        let locks = locks.order_by_asc(lock::Column::TableId).lock_exclusive().all(&db).await?;
        let mut tx: TablesTx =
            self.with_lock(db, locks.into_iter().map(|lock| (lock.table_id, lock)).collect()).await?;
        let rows: HashMap<i64, process::Model> =
            running.all(&tx.db).await?.into_iter().map(|row| (row.process_id, row)).collect();

        let mut refused = Vec::new();
        for request in requests {
            let lease = lease_of(request);
            let held = rows.get(&lease.job_id).and_then(|row| Some((row, tx.lock.get_mut(&row.table_id)?)));
            match held.filter(|(_, lock)| lock.is_held_by(lease.job_id, lease.attempt)) {
                Some((row, lock)) => {
                    lock.end_attempt(&mut tx.pending, request.outcome(), &request.message);
                    conclude(&mut tx, row, request).await?;
                }
                None => refused.push(request),
            }
        }
        tx.commit().await.map(|()| refused)
    }

    /// True if this very completion was recorded before, and only its reply was lost.
    async fn has_ended_as(&self, lease: Lease, outcome: Outcome) -> Result<bool> {
        let row = attempt::Entity::find_by_id((lease.job_id, lease.attempt)).one(&self.database).await?;
        Ok(row.is_some_and(|row| row.outcome.as_deref() == Some(outcome.as_str_name())))
    }

    /// Hands back all that a worker holds, and forgets the worker.
    pub(crate) async fn dismiss_worker(&self, worker_id: &str, reason: &str) -> Result<()> {
        let hand_back = |lease| CompleteRequest {
            lease: Some(lease),
            outcome: Outcome::HandedBack.into(),
            message: reason.to_owned(),
            ..Default::default()
        };
        let requests: Vec<_> = self.leases_of(worker_id).await?.into_iter().map(hand_back).collect();
        self.complete_all(&requests).await?;
        self.release_errands(Expr::col(errand::Column::WorkerId).eq(worker_id)).await?;
        self.forget_worker(worker_id).await
    }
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

async fn conclude(tx: &mut TablesTx, row: &process::Model, request: &CompleteRequest) -> Result<()> {
    if !request.summary.is_empty() {
        tx.add_notes(row, &request.summary);
    }
    overview::note_plan(&tx.db, row, &request.summary, tx.now).await?;
    let failure = if request.outcome() == Outcome::Failed { request.message.as_str() } else { "" };
    tx.advance(row, next_after(request)?, failure).await?;
    if let Some(ending) = tx.pending.endings.last_mut().filter(|ending| ending.process_id == row.process_id) {
        ending.rest.clone_from(&request.rest);
    }
    match request.failure() {
        Failure::NoSuchTable => {
            tx.flush().await?;
            tables::mark_gone(&tx.db, tables::find(&tx.db, row.table_id).await?).await
        }
        Failure::Damage => pauses::set_for_damage(&tx.db, row.table_id, row.process_id).await,
        Failure::Retryable | Failure::Unspecified => Ok(()),
    }
}
