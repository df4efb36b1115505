//! A transaction that holds one table's lock row.
//!
//! Every change to a table's processes goes through one, so they happen one after another. The row names the one
//! attempt that may act on the table; a write that names any other attempt is refused.

use icesweep_proto::fit_message;
use icesweep_proto::v1::attempt::Outcome;
use icesweep_proto::v1::process::Status;
use icesweep_runtime::jitter;
use icesweep_settings::duration::millis;
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{
    ActiveModelTrait, ColumnTrait, DatabaseTransaction, EntityTrait, IntoActiveModel, QueryFilter, QueryOrder,
    QuerySelect,
};

use super::entity::{attempt, lock, process};
use super::{Authority, MAX_RETRIES, Store, Timings, clock, upsert};
use crate::error::{Error, Result};

pub(super) struct TableTx {
    pub db: DatabaseTransaction,
    pub lock: lock::Model,
    /// Read after the lock was taken, so one holder's times never precede the last one's.
    pub now: i64,
    timings: Timings,
}

/// What becomes of a process whose attempt is over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Next {
    Finish(Status),
    /// Wait again, in its old place in the queue, at no cost.
    Requeue,
    /// Use up a retry, at once: the worker is to blame, not the job.
    RetryNow,
    /// Use up a retry, after a backoff.
    RetryLater,
}

impl Store {
    pub(super) async fn lock_table(&self, table_id: i64) -> Result<TableTx> {
        self.lock_table_in(self.begin().await?, table_id).await
    }

    /// For upkeep, which only the owner of the table's bucket may do.
    pub(super) async fn lock_table_as(&self, authority: &Authority, table_id: i64) -> Result<TableTx> {
        self.lock_table_in(self.begin_as(authority, table_id).await?, table_id).await
    }

    async fn lock_table_in(&self, db: DatabaseTransaction, table_id: i64) -> Result<TableTx> {
        loop {
            if let Some(lock) = lock::Entity::find_by_id(table_id).lock_exclusive().one(&db).await? {
                return self.with_lock(db, lock).await;
            }
            upsert::<lock::Entity>(&db, lock::Model { table_id, ..Default::default() }, []).await?;
        }
    }

    /// `db` has already locked the row.
    pub(super) async fn with_lock(&self, db: DatabaseTransaction, lock: lock::Model) -> Result<TableTx> {
        Ok(TableTx { now: clock::now(&db).await?, db, lock, timings: self.timings })
    }

    /// Locks a process's table, and reads the process under that lock.
    pub(super) async fn lock_process(&self, process_id: i64) -> Result<(TableTx, process::Model)> {
        let missing = || Error::NotFound(format!("there is no process {process_id}"));
        let row = process::Entity::find_by_id(process_id).one(&self.database).await?.ok_or_else(missing)?;
        let tx = self.lock_table(row.table_id).await?;
        let row = process::Entity::find_by_id(process_id).one(&tx.db).await?.ok_or_else(missing)?;
        Ok((tx, row))
    }
}

impl TableTx {
    pub(super) async fn commit(mut self) -> Result<()> {
        self.lock.ready_at = match self.lock.process_id {
            Some(_) => None,
            None => self.first_waiting(None).await?.map(|first| first.ready_at),
        };
        self.lock.into_active_model().reset_all().update_without_returning(&self.db).await?;
        Ok(self.db.commit().await?)
    }

    /// The head of the table's queue, among the processes of one foreground command or of none.
    pub(super) async fn first_waiting(&self, foreground_node: Option<&str>) -> Result<Option<process::Model>> {
        let whose = match foreground_node {
            Some(node) => process::Column::ForegroundNode.eq(node),
            None => process::Column::ForegroundNode.is_null(),
        };
        let waiting = process::Entity::find()
            .filter(has_status(&[Status::Pending]))
            .filter(process::Column::TableId.eq(self.lock.table_id))
            .filter(whose);
        Ok(waiting
            .order_by_asc(process::Column::ReadyAt)
            .order_by_asc(process::Column::ProcessId)
            .one(&self.db)
            .await?)
    }

    pub(super) async fn update_process(
        &self,
        process_id: i64,
        values: impl IntoIterator<Item = (process::Column, Expr)>,
    ) -> Result<()> {
        let update = process::Entity::update_many().filter(process::Column::ProcessId.eq(process_id));
        values
            .into_iter()
            .fold(update, |update, (column, value)| update.col_expr(column, value))
            .exec(&self.db)
            .await?;
        Ok(())
    }

    /// Ends the attempt that holds the table, and frees the table.
    pub(super) async fn end_attempt(&mut self, outcome: Outcome, message: &str) -> Result<()> {
        attempt::Entity::update_many()
            .col_expr(attempt::Column::EndedAt, Expr::val(self.now))
            .col_expr(attempt::Column::Outcome, Expr::val(outcome.as_str_name()))
            .col_expr(attempt::Column::Message, Expr::val(fit_message(message)))
            .filter(attempt::Column::ProcessId.eq(self.lock.process_id))
            .filter(attempt::Column::Attempt.eq(self.lock.attempt))
            .exec(&self.db)
            .await?;
        self.lock = lock::Model { table_id: self.lock.table_id, ..Default::default() };
        Ok(())
    }

    /// Moves on a process that no attempt holds. `failure` is empty unless something went wrong.
    pub(super) async fn advance(&self, row: &process::Model, next: Next, failure: &str) -> Result<()> {
        let next = match next {
            _ if status_of(row) == Status::Canceling => Next::Finish(Status::Canceled),
            Next::RetryNow | Next::RetryLater if row.retry_number >= MAX_RETRIES => Next::Finish(Status::Failed),
            next => next,
        };
        let status = if let Next::Finish(status) = next { status } else { Status::Pending };
        let mut values = vec![(process::Column::Status, Expr::val(status.as_str_name()))];
        if !failure.is_empty() || status == Status::Success {
            let message = Some(fit_message(failure)).filter(|message| !message.is_empty());
            values.push((process::Column::FailMessage, Expr::val(message)));
        }
        match next {
            Next::Finish(_) => values.push((process::Column::FinishTime, clock::timestamp(&self.db, self.now))),
            Next::Requeue => {}
            Next::RetryNow | Next::RetryLater => {
                values.push((process::Column::RetryNumber, Expr::col(process::Column::RetryNumber).add(1)));
            }
        }
        if next == Next::RetryLater {
            let backoff = jitter(self.timings.retry_backoff * (1 << Ord::max(row.retry_number, 0)));
            values.push((process::Column::ReadyAt, Expr::val(self.now + millis(backoff))));
        }
        if !failure.is_empty() {
            let (process, table_id, action) = (row.process_id, row.table_id, row.process_type.as_str());
            let table = super::tables::find(&self.db, table_id).await?.map(|table| table.name());
            let (status, error) = (status.as_str_name(), fit_message(failure));
            tracing::warn!(process, table_id, table, action, status, error, "attempt failed");
        }
        self.update_process(row.process_id, values).await
    }
}

/// Amoro's UNKNOWN says only that the row was handed to some engine, as SUBMITTED does.
const AMORO_UNKNOWN: &str = "UNKNOWN";

/// The statuses in which a process needs a live attempt.
pub(super) const STARTED: [Status; 3] = [Status::Submitted, Status::Running, Status::Canceling];
pub(super) const ACTIVE: [Status; 4] = [Status::Pending, Status::Submitted, Status::Running, Status::Canceling];

pub(super) fn status_of(row: &process::Model) -> Status {
    if row.status == AMORO_UNKNOWN { Status::Submitted } else { Status::from_str_name(&row.status).unwrap_or_default() }
}

pub(super) fn has_status(statuses: &[Status]) -> Expr {
    let unknown = statuses.contains(&Status::Submitted).then_some(AMORO_UNKNOWN);
    process::Column::Status.is_in(statuses.iter().map(Status::as_str_name).chain(unknown))
}
