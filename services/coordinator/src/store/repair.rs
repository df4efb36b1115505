//! Recovery. It reads only stored state, so a takeover, a restart and a timer all take the same path.

use std::collections::BTreeSet;

use icesweep_proto::v1::attempt::Outcome;
use icesweep_proto::v1::process::Status;
use icesweep_settings::duration::{self, millis};
use sea_orm::sea_query::{Expr, ExprTrait, Query};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QuerySelect, QueryTrait};

use super::entity::{errand, lock, process};
use super::table_tx::{ACTIVE, Next, STARTED, has_status, status_of};
use super::{Authority, Store, clock};
use crate::error::Result;
use crate::metrics::METRICS;

const REPAIRS_AT_ONCE: u64 = 500;

impl Store {
    /// The tables that look as if they need [`Self::repair_table`].
    pub(crate) async fn tables_to_repair(&self, authority: &Authority) -> Result<BTreeSet<i64>> {
        let mut tables = BTreeSet::new();
        let now = clock::now(&self.database).await?;
        for lock in self.held_locks().await?.iter().filter(|lock| self.may_keep_up(authority, lock.table_id)) {
            tables.extend(self.why_to_reap(&self.database, authority, lock, now).await?.map(|_| lock.table_id));
        }
        let is_held =
            Expr::col((lock::Entity, lock::Column::ProcessId)).equals((process::Entity, process::Column::ProcessId));
        let started_by_nobody = self.tables_with(authority, has_status(&STARTED)).filter(has_no_lock_that(is_held));
        tables.extend(started_by_nobody.into_tuple::<i64>().all(&self.database).await?);
        Ok(tables)
    }

    /// The tables that stand in no line, although plain SQL has queued a process for them.
    pub(crate) async fn unnoticed_tables(&self, authority: &Authority) -> Result<Vec<i64>> {
        let is_waiting = has_status(&[Status::Pending]).and(process::Column::ForegroundNode.is_null());
        let is_noticed = lock::Column::ProcessId.is_not_null().or(lock::Column::ReadyAt.is_not_null());
        // Grouped in a query of its own, so that a table's lock is looked up once however long its queue is.
        let waiting = self.tables_with(authority, is_waiting).limit(None).into_query();
        let mut unnoticed = Query::select();
        unnoticed.column(process::Column::TableId).from_subquery(waiting, process::Entity);
        let rows =
            self.database.query_all(unnoticed.and_where(has_no_lock_that(is_noticed)).limit(REPAIRS_AT_ONCE)).await?;
        Ok(rows.iter().map(|row| row.try_get_by_index(0)).collect::<Result<_, _>>()?)
    }

    fn tables_with(&self, authority: &Authority, condition: Expr) -> sea_orm::Select<process::Entity> {
        (process::Entity::find().select_only().column(process::Column::TableId).distinct())
            .filter(condition.and(self.in_buckets(authority, process::Column::TableId)))
            .limit(REPAIRS_AT_ONCE)
    }

    /// Ends a lost attempt, dispatches again what no attempt holds, and puts the table in line for a claim.
    pub(crate) async fn repair_table(&self, authority: &Authority, table_id: i64) -> Result<()> {
        let mut tx = self.lock_table_as(authority, table_id).await?;
        let lost = self.why_to_reap(&tx.db, authority, &tx.lock, tx.now).await?.map(|why| (tx.lock.process_id, why));
        if let Some((_, (outcome, message))) = &lost {
            tx.lock.end_attempt(&mut tx.pending, *outcome, message);
        }
        let started =
            process::Entity::find().filter(has_status(&STARTED)).filter(process::Column::TableId.eq(table_id));
        let holder = tx.lock.process_id;
        for row in started.all(&tx.db).await?.iter().filter(|row| Some(row.process_id) != holder) {
            let reason = match &lost {
                _ if status_of(row) == Status::Canceling => String::new(),
                Some((process_id, (_, message))) if *process_id == Some(row.process_id) => message.clone(),
                _ => format!("it was {} with no live attempt", row.status),
            };
            tx.advance(row, Next::RetryNow, &reason).await?;
        }
        tx.commit().await?;
        if let Some((_, (outcome, _))) = lost {
            METRICS.lease_losses.with_label_values(&[outcome.as_str_name().to_ascii_lowercase()]).inc();
        }
        Ok(())
    }

    async fn why_to_reap(
        &self,
        database: &impl ConnectionTrait,
        authority: &Authority,
        lock: &lock::Model,
        now: i64,
    ) -> Result<Option<(Outcome, String)>> {
        let Some(why) = self.why_lost(lock, now) else { return Ok(None) };
        Ok((*authority == Authority::Foreground || self.could_workers_renew(database, now).await?).then_some(why))
    }

    fn why_lost(&self, lock: &lock::Model, now: i64) -> Option<(Outcome, String)> {
        let worker = lock.worker_id.as_deref()?;
        if lock.lease_until < Some(now) {
            Some((Outcome::LeaseLost, format!("worker {worker} stopped renewing its lease")))
        } else if lock.advanced_at < now - millis(self.timings.stall_timeout) {
            let timeout = duration::format(self.timings.stall_timeout);
            Some((Outcome::Stalled, format!("worker {worker} made no progress for {timeout} while {}", lock.stage)))
        } else {
            None
        }
    }

    /// Cancels the waiting runs of foreground commands that have long been silent. Nobody else may claim them.
    pub(crate) async fn cancel_abandoned_runs(&self) -> Result<()> {
        let long_ago = clock::now_expr(&self.database).sub(millis(self.timings.lease_ttl));
        let waiting = process::Entity::find()
            .filter(has_status(&[Status::Pending]))
            .filter(process::Column::ForegroundNode.is_not_null());
        for row in waiting.filter(Expr::col(process::Column::ReadyAt).lt(long_ago)).all(&self.database).await? {
            if !self.live_workers().await?.iter().any(|worker| Some(&worker.worker_id) == row.foreground_node.as_ref())
            {
                self.cancel(row.process_id).await?;
            }
        }
        Ok(())
    }

    /// Clears up after a node, and the worker of the same name, that are known to have ended. No lease is waited out.
    pub(crate) async fn expel(&self, node_id: &str) -> Result<()> {
        let own =
            process::Entity::find().filter(has_status(&ACTIVE)).filter(process::Column::ForegroundNode.eq(node_id));
        for row in own.all(&self.database).await? {
            self.cancel(row.process_id).await?;
        }
        self.dismiss_worker(node_id, "the command that ran it has ended").await?;
        errand::Entity::delete_many().filter(errand::Column::ForegroundNode.eq(node_id)).exec(&self.database).await?;
        self.remove_node(node_id).await
    }
}

/// A value and not `NOT EXISTS`, which a planner may turn into a scan of every lock.
fn has_no_lock_that(condition: Expr) -> Expr {
    let of_table = Expr::col((lock::Entity, lock::Column::TableId)).equals((process::Entity, process::Column::TableId));
    Expr::from(
        lock::Entity::find().select_only().column(lock::Column::TableId).filter(of_table.and(condition)).into_query(),
    )
    .is_null()
}
