//! Queues the work that nobody asks for: scheduled cleanups, and purges of lapsed trash.

use icesweep_settings::Action;
use icesweep_settings::duration::{DAY, MINUTE, millis};
use sea_orm::sea_query::Expr;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use super::entity::{batch, process, schedule, state};
use super::table_tx::{ACTIVE, TableTx, has_status};
use super::{Authority, NewProcess, Parameters, Store, clock, schedules};
use crate::error::Result;

const DUE_AT_ONCE: u64 = 500;
/// How long to leave trash that a purge could not empty.
const PURGE_RETRY_MS: i64 = 6 * 3_600_000;

impl Store {
    /// The tables and actions that are due in the owner's buckets.
    pub(crate) async fn due(&self, authority: &Authority) -> Result<Vec<(i64, Action)>> {
        let now = clock::now(&self.database).await?;
        let schedules = (schedule::Entity::find().filter(schedule::Column::NextRunAt.lte(now)))
            .filter(self.in_buckets(authority, schedule::Column::TableId))
            .order_by_asc(schedule::Column::NextRunAt)
            .limit(DUE_AT_ONCE);
        let schedules = schedules.all(&self.database).await?;
        let purges = (batch::Entity::find().select_only().column(batch::Column::TableId).distinct())
            .filter(batch::Column::PurgeAt.lte(now))
            .filter(self.in_buckets(authority, batch::Column::TableId))
            .limit(DUE_AT_ONCE);
        let purges: Vec<i64> = purges.into_tuple().all(&self.database).await?;
        let mut due: Vec<(i64, Action)> =
            schedules.into_iter().filter_map(|row| Some((row.table_id, row.process_type.parse().ok()?))).collect();
        // Actions that share a cron expression run in the order of `run all`.
        due.sort_by_key(|(_, action)| Action::CLEANUPS.iter().position(|known| known == action));
        due.extend(purges.into_iter().map(|table_id| (table_id, Action::PurgeTrash)));
        Ok(due)
    }

    /// Queues a due action, unless the last one has yet to finish or the table is paused, missing or at rest.
    /// Says whether it did.
    pub(crate) async fn run_due(
        &self,
        authority: &Authority,
        table_id: i64,
        action: Action,
        process_id: i64,
    ) -> Result<bool> {
        let tx = self.lock_table_as(authority, table_id).await?;
        let same_action = (process::Entity::find().filter(has_status(&ACTIVE)))
            .filter(process::Column::TableId.eq(table_id))
            .filter(process::Column::ProcessType.eq(action.process_type()));
        let state = state::Entity::find_by_id(table_id).one(&tx.db).await?.filter(|state| !state.missing);
        let is_blocked = state.is_none() || same_action.one(&tx.db).await?.is_some() || tx.pause().await?.is_some();
        let was_due = match action {
            Action::PurgeTrash => {
                tx.postpone_purge(if is_blocked { millis(self.timings.lease_ttl) } else { PURGE_RETRY_MS }).await?
            }
            _ => {
                // Only discovery can tell that a table has not changed.
                let lately = tx.now - millis((3 * self.timings.discovery_interval).max(10 * MINUTE));
                tx.postpone_schedule(action, state.filter(|state| state.seen_at > lately && state.problem.is_empty()))
                    .await?
            }
        };
        if was_due && !is_blocked {
            let parameters = Parameters::of(action);
            let new = NewProcess {
                process_id,
                table_id,
                parameters,
                scheduled: true,
                caller: None,
                request_id: None,
                foreground_node: None,
            };
            tx.insert_process(&new).await?;
        }
        tx.commit().await?;
        Ok(was_due && !is_blocked)
    }
}

impl TableTx {
    /// Moves a due schedule on, and says whether to run it.
    async fn postpone_schedule(&self, action: Action, fresh_state: Option<state::Model>) -> Result<bool> {
        let due = schedule::Entity::find_by_id((self.lock.table_id, action.process_type())).lock_exclusive();
        let Some(row) = due.one(&self.db).await?.filter(|row| row.next_run_at <= self.now) else { return Ok(false) };
        let (next_run_at, is_to_run) = if fresh_state.is_some_and(|state| row.is_resting(&state, self.now)) {
            // A change wakes it sooner. The daily look finds a discovery that has stopped.
            (row.next_run(row.rest_until.min(self.now + millis(DAY))), false)
        } else if row.next_open(self.now) > self.now {
            (row.next_open(self.now), false)
        } else {
            (row.next_run(self.now), true)
        };
        schedules::save(&self.db, vec![schedule::Model { next_run_at, ..row }]).await.map(|()| is_to_run)
    }

    async fn postpone_purge(&self, delay_ms: i64) -> Result<bool> {
        let postponed = (batch::Entity::update_many().col_expr(batch::Column::PurgeAt, Expr::val(self.now + delay_ms)))
            .filter(batch::Column::PurgeAt.lte(self.now))
            .filter(batch::Column::TableId.eq(self.lock.table_id));
        Ok(postponed.exec(&self.db).await?.rows_affected > 0)
    }
}
