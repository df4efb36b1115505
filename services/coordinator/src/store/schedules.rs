//! Work that nobody asks for: scheduled cleanups, and purges of lapsed trash.

use std::time::Duration;

use icesweep_proto::time::timestamp;
use icesweep_proto::v1::Schedule;
use icesweep_settings::duration::millis;
use icesweep_settings::{Action, Settings};
use sea_orm::sea_query::Expr;
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use super::entity::{batch, process, schedule, state};
use super::table_tx::{ACTIVE, TableTx, has_status};
use super::{Authority, NewProcess, Parameters, Store, clock, upsert};
use crate::error::Result;

const DUE_AT_ONCE: u64 = 500;
/// How long to leave trash that a purge could not empty.
const PURGE_RETRY_MS: i64 = 6 * 3_600_000;

/// Makes a table's schedules match its settings. Returns what is wrong with those, if anything.
pub(super) async fn align(
    database: &impl ConnectionTrait,
    table_id: i64,
    settings: &Settings,
    now: i64,
) -> Result<String> {
    let stored = schedule::Entity::find().filter(schedule::Column::TableId.eq(table_id)).all(database).await?;
    let mut problems = Vec::new();
    for action in Action::CLEANUPS {
        let process_type = action.process_type();
        let wanted = settings.schedule(action).unwrap_or_else(|error| {
            problems.push(format!("{action} is not scheduled: {error}"));
            None
        });
        let current = stored.iter().find(|row| row.process_type == process_type).map(|row| row.interval_ms);
        match wanted.map(millis) {
            wanted if wanted == current => {}
            None => _ = schedule::Entity::delete_by_id((table_id, process_type)).exec(database).await?,
            Some(interval_ms) => {
                let next_run_at = next_run(table_id, &process_type, interval_ms, now);
                let row = schedule::Model { table_id, process_type, interval_ms, next_run_at };
                upsert::<schedule::Entity>(database, row, [schedule::Column::IntervalMs, schedule::Column::NextRunAt])
                    .await?;
            }
        }
    }
    Ok(problems.join("; "))
}

/// Each table and action has its own fixed offset into the interval, which spreads runs out and keeps them from drifting.
pub(super) fn next_run(table_id: i64, process_type: &str, interval_ms: i64, now: i64) -> i64 {
    let interval_ms = interval_ms.max(1);
    let offset =
        xxhash_rust::xxh3::xxh3_64(format!("{table_id} {process_type}").as_bytes()) % interval_ms.unsigned_abs();
    now + interval_ms - (now - offset as i64).rem_euclid(interval_ms)
}

pub(super) fn describe(row: &schedule::Model) -> Schedule {
    Schedule {
        action: row.process_type.to_ascii_lowercase(),
        interval: Some(Duration::from_millis(row.interval_ms.unsigned_abs()).into()),
        next_run_time: Some(timestamp(row.next_run_at)),
    }
}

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
        let cleanups = schedules.into_iter().filter_map(|row| Some((row.table_id, row.process_type.parse().ok()?)));
        Ok(cleanups.chain(purges.into_iter().map(|table_id| (table_id, Action::PurgeTrash))).collect())
    }

    /// Queues a due action, unless the last one has yet to finish or the table is paused or missing. Says whether it did.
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
        let is_missing = state::Entity::find_by_id(table_id).one(&tx.db).await?.is_none_or(|state| state.missing);
        let is_blocked = is_missing || same_action.one(&tx.db).await?.is_some() || tx.pause().await?.is_some();
        let was_due = match action {
            Action::PurgeTrash => {
                tx.postpone_purge(if is_blocked { millis(self.timings.lease_ttl) } else { PURGE_RETRY_MS }).await?
            }
            _ => tx.postpone_schedule(action).await?,
        };
        if was_due && !is_blocked {
            let parameters = Parameters::of(action);
            tx.insert_process(&NewProcess {
                process_id,
                table_id,
                parameters,
                scheduled: true,
                request_id: None,
                foreground_node: None,
            })
            .await?;
        }
        tx.commit().await?;
        Ok(was_due && !is_blocked)
    }
}

impl TableTx {
    async fn postpone_schedule(&self, action: Action) -> Result<bool> {
        let due = schedule::Entity::find_by_id((self.lock.table_id, action.process_type()));
        let Some(row) = due.filter(schedule::Column::NextRunAt.lte(self.now)).one(&self.db).await? else {
            return Ok(false);
        };
        let next = next_run(row.table_id, &row.process_type, row.interval_ms, self.now);
        (schedule::Entity::update_many().col_expr(schedule::Column::NextRunAt, Expr::val(next)))
            .filter(schedule::Column::TableId.eq(row.table_id))
            .filter(schedule::Column::ProcessType.eq(row.process_type))
            .exec(&self.db)
            .await?;
        Ok(true)
    }

    async fn postpone_purge(&self, delay_ms: i64) -> Result<bool> {
        let postponed = (batch::Entity::update_many().col_expr(batch::Column::PurgeAt, Expr::val(self.now + delay_ms)))
            .filter(batch::Column::PurgeAt.lte(self.now))
            .filter(batch::Column::TableId.eq(self.lock.table_id));
        Ok(postponed.exec(&self.db).await?.rows_affected > 0)
    }
}
