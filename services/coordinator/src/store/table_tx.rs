//! A transaction that holds the lock row of one table, or of several.
//!
//! Every change to a table's processes goes through one, so they happen one after another. The row names the one
//! attempt that may act on the table; a write that names any other attempt is refused.

use std::collections::HashMap;

use icesweep_proto::fit_message;
use icesweep_proto::v1::attempt::Outcome;
use icesweep_proto::v1::process::Status;
use icesweep_runtime::jitter;
use icesweep_settings::Properties;
use icesweep_settings::duration::millis;
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{
    ColumnTrait, ConnectionTrait, DatabaseTransaction, DbBackend, EntityTrait, Iterable, QueryFilter, QueryOrder,
    QuerySelect, QueryTrait, Select,
};

use super::entity::{identifier, lock, process};
use super::lanes::{Queue, catalog_of};
use super::pending::Pending;
use super::schedules::Ending;
use super::summary::Summary;
use super::telemetry::Step;
use super::{Authority, MAX_RETRIES, Store, clock, upsert};
use crate::error::{Error, Result};

/// Its changes to processes and attempts reach the database at [`Self::flush`] or at its commit.
pub(super) struct Tx<Lock> {
    pub db: DatabaseTransaction,
    pub lock: Lock,
    /// Read after the lock was taken, so one holder's times never precede the last one's.
    pub now: i64,
    pub pending: Pending,
    steps: Vec<Step>,
    store: Store,
}

pub(super) type TableTx = Tx<lock::Model>;
pub(super) type TablesTx = Tx<HashMap<i64, lock::Model>>;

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
            let catalog = identifier::Entity::find_by_id(table_id).one(&db).await?.map(|table| table.catalog_name);
            let lane = Queue::Idle.lane(&catalog.unwrap_or_default());
            upsert::<lock::Entity>(&db, [lock::Model { table_id, lane, ..Default::default() }], []).await?;
        }
    }

    /// `db` has already locked the rows.
    pub(super) async fn with_lock<Lock>(&self, db: DatabaseTransaction, lock: Lock) -> Result<Tx<Lock>> {
        Ok(Tx {
            now: clock::now(&db).await?,
            db,
            lock,
            pending: Pending::default(),
            steps: Vec::new(),
            store: self.clone(),
        })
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
    pub(super) async fn commit(self) -> Result<()> {
        let locks = vec![self.lock.clone()];
        self.commit_with(locks).await
    }
}

impl TablesTx {
    pub(super) async fn commit(mut self) -> Result<()> {
        let locks = self.lock.drain().map(|(_, lock)| lock).collect();
        self.commit_with(locks).await
    }
}

impl lock::Model {
    pub(super) fn is_held_by(&self, process_id: i64, attempt: i32) -> bool {
        self.process_id == Some(process_id) && self.attempt == attempt
    }

    /// Ends the attempt that holds the table, and frees the table.
    pub(super) fn end_attempt(&mut self, pending: &mut Pending, outcome: Outcome, message: &str) {
        pending.end_attempt(self.process_id.unwrap_or_default(), self.attempt, outcome, fit_message(message));
        *self = lock::Model { table_id: self.table_id, lane: std::mem::take(&mut self.lane), ..Default::default() };
    }
}

/// The head of each table's queue, among the processes of one foreground command or of none.
pub(super) fn first_waiting(
    backend: DbBackend,
    table_ids: Vec<i64>,
    foreground_node: Option<&str>,
) -> Select<process::Entity> {
    let whose = match foreground_node {
        Some(node) => process::Column::ForegroundNode.eq(node),
        None => process::Column::ForegroundNode.is_null(),
    };
    let head = (process::Entity::find().select_only().column(process::Column::ProcessId))
        .filter(has_status(&[Status::Pending]).and(whose))
        .filter(Expr::col((process::Entity, process::Column::TableId)).equals((lock::Entity, lock::Column::TableId)))
        .order_by_asc(process::Column::Scheduled)
        .order_by_asc(process::Column::ReadyAt)
        .order_by_asc(process::Column::ProcessId)
        .limit(1);
    let mut heads = process::Entity::find().filter(lock::Column::TableId.is_in(table_ids));
    // With its limit as a parameter, PostgreSQL would plan it anew each time.
    let head = Expr::cust(format!("({})", head.build(backend)));
    let is_head = Expr::col((process::Entity, process::Column::ProcessId)).eq(head);
    QueryTrait::query(&mut heads).inner_join(lock::Entity, is_head);
    heads
}

impl<Lock> Tx<Lock> {
    pub(super) async fn flush(&mut self) -> Result<()> {
        std::mem::take(&mut self.pending).write(&self.db, self.now).await
    }

    /// Puts each table in the lane that it now belongs to.
    async fn commit_with(mut self, mut locks: Vec<lock::Model>) -> Result<()> {
        self.flush().await?;
        let free: Vec<i64> = locks.iter().filter(|lock| lock.process_id.is_none()).map(|lock| lock.table_id).collect();
        let mut heads = HashMap::new();
        if !free.is_empty() {
            use process::Column::{ReadyAt, Scheduled, TableId};
            let rows = first_waiting(self.db.get_database_backend(), free, None)
                .select_only()
                .columns([TableId, Scheduled, ReadyAt]);
            let rows: Vec<(i64, bool, i64)> = rows.into_tuple().all(&self.db).await?;
            heads.extend(rows.into_iter().map(|(table_id, scheduled, ready_at)| (table_id, (scheduled, ready_at))));
        }
        for lock in &mut locks {
            let (scheduled, ready_at) = heads.remove(&lock.table_id).unzip();
            let queue = match scheduled {
                Some(true) => Queue::Scheduled,
                Some(false) => Queue::Asked,
                None if lock.process_id.is_some() => Queue::Running,
                None => Queue::Idle,
            };
            (lock.lane, lock.ready_at) = (queue.lane(catalog_of(&lock.lane)), ready_at);
        }
        upsert::<lock::Entity>(&self.db, locks, lock::Column::iter().skip(1)).await?;
        self.db.commit().await?;
        self.store.publish(self.steps).await;
        Ok(())
    }

    pub(super) fn update_process(
        &mut self,
        process_id: i64,
        values: impl IntoIterator<Item = (process::Column, Expr)>,
    ) {
        values.into_iter().for_each(|(column, value)| self.pending.set(process_id, column, value));
    }

    pub(super) fn add_notes(&mut self, row: &process::Model, notes: &Properties) {
        let mut summary = Summary::of(row);
        summary.add_notes(notes);
        self.update_process(row.process_id, [(process::Column::Summary, Expr::val(summary.into_json()))]);
    }

    /// Moves on a process that no attempt holds. `failure` is empty unless something went wrong.
    pub(super) async fn advance(&mut self, row: &process::Model, next: Next, failure: &str) -> Result<()> {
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
            Next::Finish(_) => {
                values.push((process::Column::FinishTime, clock::timestamp(&self.db, self.now)));
                self.pending.endings.extend(Ending::of(row, status));
            }
            Next::Requeue => {}
            Next::RetryNow | Next::RetryLater => {
                values.push((process::Column::RetryNumber, Expr::col(process::Column::RetryNumber).add(1)));
            }
        }
        if next == Next::RetryLater {
            let backoff = jitter(self.store.timings.retry_backoff * (1 << Ord::max(row.retry_number, 0)));
            values.push((process::Column::ReadyAt, Expr::val(self.now + millis(backoff))));
        }
        if !failure.is_empty() {
            let (process, table_id, action) = (row.process_id, row.table_id, row.process_type.as_str());
            let table = super::tables::find(&self.db, table_id).await?.map(|table| table.name());
            let (status, error) = (status.as_str_name(), fit_message(failure));
            tracing::warn!(%process,
                table_id,
                table,
                action,
                status,
                trace = row.span().trace_id(),
                error,
                "attempt failed"
            );
        }
        self.steps.push(Step::new(row, next, self.now));
        self.update_process(row.process_id, values);
        Ok(())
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

/// As rows may spell them.
pub(super) fn status_names(statuses: &[Status]) -> impl Iterator<Item = &'static str> {
    let unknown = statuses.contains(&Status::Submitted).then_some(AMORO_UNKNOWN);
    statuses.iter().map(Status::as_str_name).chain(unknown)
}

/// The names are in the statement's text, so that the planner knows how rare they are and which index holds them.
pub(super) fn has_status(statuses: &[Status]) -> Expr {
    let names = status_names(statuses).map(|name| Expr::Constant(name.into()));
    Expr::col((process::Entity, process::Column::Status)).is_in(names)
}
