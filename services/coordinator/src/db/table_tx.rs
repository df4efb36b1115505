//! A transaction that holds the lock row of one table, or of several.
//!
//! Every change to a table's processes goes through one, so they happen one after another. The row names the one
//! attempt that may act on the table; a write that names any other attempt is refused.

use std::collections::HashMap;

use icesweep_proto::fit_message;
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{
    ColumnTrait, ConnectionTrait, DatabaseTransaction, DbBackend, EntityTrait, Iterable, QueryFilter, QueryOrder,
    QuerySelect, QueryTrait, Select,
};

use crate::db::clock;
use crate::db::entity::{identifier, lock, process};
use crate::db::pending::Pending;
use crate::db::pool::Db;
use crate::db::queries::processes::has_status;
use crate::db::write::upsert;
use crate::error::{Error, Result};
use crate::model::process::{BLOCKED, Status};
use crate::model::turns::{QueueKind, catalog_of};

/// Its changes to processes and attempts reach the database at [`Self::flush`] or at its commit.
pub(crate) struct Tx<Lock> {
    pub conn: DatabaseTransaction,
    pub lock: Lock,
    /// Read after the lock was taken, so one holder's times never precede the last one's.
    pub now: i64,
    pub pending: Pending,
}

pub(crate) type TableTx = Tx<lock::Model>;
pub(crate) type TablesTx = Tx<HashMap<i64, lock::Model>>;

pub(crate) async fn lock_table(db: &Db, table_id: i64) -> Result<TableTx> {
    lock_table_in(db.begin().await?, table_id).await
}

pub(crate) async fn lock_table_in(txn: DatabaseTransaction, table_id: i64) -> Result<TableTx> {
    loop {
        if let Some(lock) = lock::Entity::find_by_id(table_id).lock_exclusive().one(&txn).await? {
            return with_lock(txn, lock).await;
        }
        let catalog = identifier::Entity::find_by_id(table_id).one(&txn).await?.map(|table| table.catalog_name);
        let queue = QueueKind::Idle.queue(&catalog.unwrap_or_default());
        upsert::<lock::Entity>(&txn, [lock::Model { table_id, queue, ..Default::default() }], []).await?;
    }
}

/// `txn` has already locked the rows.
pub(crate) async fn with_lock<Lock>(txn: DatabaseTransaction, lock: Lock) -> Result<Tx<Lock>> {
    Ok(Tx { now: clock::now(&txn).await?, conn: txn, lock, pending: Pending::default() })
}

/// Locks a process's table, and reads the process under that lock.
pub(crate) async fn lock_process(db: &Db, process_id: i64) -> Result<(TableTx, process::Model)> {
    let missing = || Error::NotFound(format!("there is no process {process_id}"));
    let row = process::Entity::find_by_id(process_id).one(&db.pool).await?.ok_or_else(missing)?;
    let tx = lock_table(db, row.table_id).await?;
    let row = process::Entity::find_by_id(process_id).one(&tx.conn).await?.ok_or_else(missing)?;
    Ok((tx, row))
}

/// One lock row, or several.
pub(crate) trait Locks {
    fn into_rows(self) -> Vec<lock::Model>;
}

impl Locks for lock::Model {
    fn into_rows(self) -> Vec<lock::Model> {
        vec![self]
    }
}

impl Locks for HashMap<i64, lock::Model> {
    fn into_rows(self) -> Vec<lock::Model> {
        self.into_values().collect()
    }
}

impl lock::Model {
    pub(crate) fn is_held_by(&self, process_id: i64, attempt: i32) -> bool {
        self.process_id == Some(process_id) && self.attempt == attempt
    }

    /// Ends the attempt that holds the table, and frees the table.
    pub(crate) fn end_attempt(&mut self, pending: &mut Pending, outcome: &'static str, message: &str) {
        pending.end_attempt(self.process_id.unwrap_or_default(), self.attempt, outcome, fit_message(message));
        *self = lock::Model { table_id: self.table_id, queue: std::mem::take(&mut self.queue), ..Default::default() };
    }
}

/// The head of each table's queue, among the processes of one foreground command or of none.
pub(crate) fn first_waiting(
    backend: DbBackend,
    table_ids: Vec<i64>,
    foreground_node: Option<&str>,
) -> Select<process::Entity> {
    let whose = match foreground_node {
        Some(node) => process::Column::ForegroundNode.eq(node),
        None => process::Column::ForegroundNode.is_null(),
    };
    let head = (process::Entity::find().select_only().column(process::Column::ProcessId))
        .filter(has_status(&[Status::Pending]).and(whose).and(process::Column::ReadyAt.ne(BLOCKED)))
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

impl<Lock: Locks> Tx<Lock> {
    pub(crate) async fn flush(&mut self) -> Result<()> {
        std::mem::take(&mut self.pending).write(&self.conn, self.now).await
    }

    /// Puts each table in the queue that it now belongs to.
    pub(crate) async fn commit(mut self) -> Result<()> {
        self.flush().await?;
        let mut locks = self.lock.into_rows();
        let free: Vec<i64> = locks.iter().filter(|lock| lock.process_id.is_none()).map(|lock| lock.table_id).collect();
        let mut heads = HashMap::new();
        if !free.is_empty() {
            use process::Column::{ReadyAt, Scheduled, TableId};
            let rows = first_waiting(self.conn.get_database_backend(), free, None)
                .select_only()
                .columns([TableId, Scheduled, ReadyAt]);
            let rows: Vec<(i64, bool, i64)> = rows.into_tuple().all(&self.conn).await?;
            heads.extend(rows.into_iter().map(|(table_id, scheduled, ready_at)| (table_id, (scheduled, ready_at))));
        }
        for lock in &mut locks {
            let (scheduled, ready_at) = heads.remove(&lock.table_id).unzip();
            let kind = match scheduled {
                Some(true) => QueueKind::Scheduled,
                Some(false) => QueueKind::Asked,
                None if lock.process_id.is_some() => QueueKind::Running,
                None => QueueKind::Idle,
            };
            (lock.queue, lock.ready_at) = (kind.queue(catalog_of(&lock.queue)), ready_at);
        }
        upsert::<lock::Entity>(&self.conn, locks, lock::Column::iter().skip(1)).await?;
        Ok(self.conn.commit().await?)
    }

    pub(crate) fn update_process(
        &mut self,
        process_id: i64,
        values: impl IntoIterator<Item = (process::Column, Expr)>,
    ) {
        values.into_iter().for_each(|(column, value)| self.pending.set(process_id, column, value));
    }
}
