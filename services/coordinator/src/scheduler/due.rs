//! Queues the work that nobody asks for: scheduled cleanups, and purges of lapsed trash.

use icesweep_settings::Action;
use icesweep_settings::duration::{MINUTE, millis};
use sea_orm::sea_query::Expr;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use crate::cluster::buckets;
use crate::db::clock;
use crate::db::entity::{batch, process, schedule, state};
use crate::db::pool::Db;
use crate::db::queries::processes::{self, has_status};
use crate::db::queries::schedules;
use crate::db::table_tx::TableTx;
use crate::error::Result;
use crate::model::cluster::Authority;
use crate::model::parameters::Parameters;
use crate::model::process::{ACTIVE, NewProcess};
use crate::model::schedule::Schedule;
use crate::scheduler::pauses;

const DUE_AT_ONCE: u64 = 500;
/// How long to leave trash that a purge could not empty.
const PURGE_RETRY_MS: i64 = 6 * 3_600_000;

/// The tables and actions that are due in the owner's buckets.
pub(crate) async fn list(db: &Db, authority: &Authority) -> Result<Vec<(i64, Action)>> {
    let now = clock::now(&db.pool).await?;
    let schedules = (schedule::Entity::find().filter(schedule::Column::NextRunAt.lte(now)))
        .filter(buckets::is_owned(db, authority, schedule::Column::TableId))
        .order_by_asc(schedule::Column::NextRunAt)
        .limit(DUE_AT_ONCE);
    let schedules = schedules.all(&db.pool).await?;
    let purges = (batch::Entity::find().select_only().column(batch::Column::TableId).distinct())
        .filter(batch::Column::PurgeAt.lte(now))
        .filter(buckets::is_owned(db, authority, batch::Column::TableId))
        .limit(DUE_AT_ONCE);
    let purges: Vec<i64> = purges.into_tuple().all(&db.pool).await?;
    let mut due: Vec<(i64, Action)> =
        schedules.into_iter().filter_map(|row| Some((row.table_id, row.process_type.parse().ok()?))).collect();
    // Actions that share a cron expression run in the order of `run all`.
    due.sort_by_key(|(_, action)| Action::CLEANUPS.iter().position(|known| known == action));
    due.extend(purges.into_iter().map(|table_id| (table_id, Action::PurgeTrash)));
    Ok(due)
}

/// Queues a due action, unless the last one has yet to finish or the table is paused, missing or idle.
/// Says whether it did.
pub(crate) async fn enqueue(
    db: &Db,
    authority: &Authority,
    table_id: i64,
    action: Action,
    process_id: i64,
) -> Result<bool> {
    let tx = buckets::lock_table_as(db, authority, table_id).await?;
    let same_action = (process::Entity::find().filter(has_status(&ACTIVE)))
        .filter(process::Column::TableId.eq(table_id))
        .filter(process::Column::ProcessType.eq(action.process_type()));
    let state = state::Entity::find_by_id(table_id).one(&tx.conn).await?.filter(|state| !state.missing);
    let is_blocked = state.is_none()
        || same_action.one(&tx.conn).await?.is_some()
        || pauses::covering(&tx.conn, tx.lock.table_id).await?.is_some();
    let was_due = match action {
        Action::PurgeTrash => {
            postpone_purge(&tx, if is_blocked { millis(db.timings.lease_ttl) } else { PURGE_RETRY_MS }).await?
        }
        _ => {
            // Only discovery can tell that a table has not changed.
            let lately = tx.now - millis((3 * db.timings.discovery_interval).max(10 * MINUTE));
            postpone_schedule(&tx, action, state.filter(|state| state.seen_at > lately && state.problem.is_empty()))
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
            requester: None,
            traceparent: None,
            request_id: None,
            foreground_node: None,
        };
        processes::insert(&tx.conn, &new, tx.now).await?;
    }
    tx.commit().await?;
    Ok(was_due && !is_blocked)
}

/// Moves a due schedule on, and says whether to run it.
async fn postpone_schedule(tx: &TableTx, action: Action, fresh_state: Option<state::Model>) -> Result<bool> {
    let due = schedule::Entity::find_by_id((tx.lock.table_id, action.process_type())).lock_exclusive();
    let Some(row) = due.one(&tx.conn).await?.filter(|row| row.next_run_at <= tx.now) else { return Ok(false) };
    let mut schedule = Schedule::from(row);
    let is_to_run = schedule.postpone(fresh_state.as_ref().map(state::Model::fingerprints), tx.now);
    schedules::save(&tx.conn, vec![schedule]).await.map(|()| is_to_run)
}

async fn postpone_purge(tx: &TableTx, delay_ms: i64) -> Result<bool> {
    let postponed = (batch::Entity::update_many().col_expr(batch::Column::PurgeAt, Expr::val(tx.now + delay_ms)))
        .filter(batch::Column::PurgeAt.lte(tx.now))
        .filter(batch::Column::TableId.eq(tx.lock.table_id));
    Ok(postponed.exec(&tx.conn).await?.rows_affected > 0)
}
