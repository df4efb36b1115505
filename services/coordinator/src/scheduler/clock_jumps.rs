//! Recovery from a database clock that has stepped back, as it does when a jump ahead is corrected.
//!
//! Whatever was timed meanwhile lies in the future, and would wait for as long as the clock was wrong. So it is made
//! due. The end of a trash's retention is left alone: that is the one time which protects something.

use icesweep_settings::duration::millis;
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use crate::db::clock;
use crate::db::entity::{
    batch, bucket, clock_mark, former, inspection, lock, node, process, schedule, state, task, worker,
};
use crate::db::pool::Db;
use crate::db::queries::processes::has_status;
use crate::db::write::upsert;
use crate::error::Result;
use crate::model::process::Status;
use crate::model::schedule::Schedule;

/// The mark is moved on this seldom, and a smaller step back is simply waited out.
const SLACK_MS: i64 = 10_000;
const SCHEDULES_AT_ONCE: u64 = 500;

/// Any coordinator may call it at any time: after a jump, the leases that would say whose job it is are wrong too.
pub(crate) async fn watch_clock(db: &Db) -> Result<()> {
    // The mark first, so that another coordinator cannot move it past the time that is read here.
    let mark = clock_mark::Entity::find().one(&db.pool).await?.map_or(0, |row| row.latest_at);
    let now = clock::now(&db.pool).await?;
    if mark > now + SLACK_MS {
        tracing::warn!(
            seconds = (mark - now) / 1_000,
            "the database's clock has stepped back; making future times due"
        );
        pull_back_times(db, now).await?;
        pull_back_schedules(db, now).await?;
    }
    if (mark - now).abs() > SLACK_MS {
        let row = clock_mark::Model { clock_id: 0, latest_at: now };
        upsert::<clock_mark::Entity>(&db.pool, [row], [clock_mark::Column::LatestAt]).await?;
    }
    Ok(())
}

async fn pull_back_times(db: &Db, now: i64) -> Result<()> {
    let database = &db.pool;
    // A holder trusts its lease for no longer than this, whatever the database's clock said.
    let lease_end = || clock::now_expr(database).add(millis(db.timings.lease_ttl));
    cap::<node::Entity>(database, node::Column::LeaseUntil, lease_end()).await?;
    cap::<bucket::Entity>(database, bucket::Column::LeaseUntil, lease_end()).await?;
    cap::<lock::Entity>(database, lock::Column::LeaseUntil, lease_end()).await?;
    cap::<inspection::Entity>(database, inspection::Column::LeaseUntil, lease_end()).await?;
    cap::<task::Entity>(database, task::Column::LeaseUntil, lease_end()).await?;

    let present = || clock::now_expr(database);
    cap::<node::Entity>(database, node::Column::SteadyAt, present()).await?;
    cap::<worker::Entity>(database, worker::Column::HeartbeatAt, present()).await?;
    cap::<inspection::Entity>(database, inspection::Column::AdvancedAt, present()).await?;
    cap::<lock::Entity>(database, lock::Column::AdvancedAt, present()).await?;
    cap::<task::Entity>(database, task::Column::AdvancedAt, present()).await?;
    cap::<task::Entity>(database, task::Column::ReadyAt, present()).await?;
    cap::<state::Entity>(database, state::Column::SeenAt, present()).await?;
    cap::<former::Entity>(database, former::Column::VanishedAt, present()).await?;
    let waiting = process::Entity::update_many().col_expr(process::Column::ReadyAt, Expr::val(now));
    waiting.filter(has_status(&[Status::Pending])).filter(process::Column::ReadyAt.gt(now)).exec(database).await?;
    cap::<lock::Entity>(database, lock::Column::ReadyAt, present()).await?;
    cap::<batch::Entity>(database, batch::Column::PurgeAt, Expr::col(batch::Column::TrashUntil)).await
}

async fn pull_back_schedules(db: &Db, now: i64) -> Result<()> {
    use schedule::Column::{NextRunAt, ProcessType, TableId};
    let mut after = (i64::MIN, String::new());
    loop {
        let is_later = TableId.gt(after.0).or(TableId.eq(after.0).and(ProcessType.gt(&after.1)));
        let page = schedule::Entity::find().filter(is_later).order_by_asc(TableId).order_by_asc(ProcessType);
        let txn = db.begin().await?;
        let mut rows = page.limit(SCHEDULES_AT_ONCE).lock_exclusive().all(&txn).await?;
        let Some(last) = rows.last() else { return Ok(txn.commit().await?) };
        after = (last.table_id, last.process_type.clone());
        rows.iter_mut()
            .for_each(|row| row.next_run_at = Ord::min(row.next_run_at, Schedule::from(row.clone()).next_run(now)));
        upsert::<schedule::Entity>(&txn, rows, [NextRunAt]).await?;
        txn.commit().await?;
    }
}

/// Sets `column` to `latest` wherever it is later.
async fn cap<E: EntityTrait>(database: &impl ConnectionTrait, column: E::Column, latest: Expr) -> Result<()> {
    let capped = E::update_many().col_expr(column, latest.clone()).filter(Expr::col(column).gt(latest));
    Ok(capped.exec(database).await.map(drop)?)
}
