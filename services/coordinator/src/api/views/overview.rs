//! The cluster at a glance: its queue, what it has freed, what is failing, and what could be freed.

use std::collections::BTreeSet;
use std::time::Duration;

use icesweep_proto::time::timestamp;
use icesweep_proto::v1::{Freed, Overview, Prospect, Queue};
use sea_orm::sea_query::{Condition, Expr};
use sea_orm::{ColumnTrait, EntityTrait, PaginatorTrait, QueryFilter, QueryOrder, QuerySelect};

use crate::api::views::tables;
use crate::db::clock;
use crate::db::entity::{estimate, freed, lock, process, schedule, state};
use crate::db::pool::Db;
use crate::db::queries::processes::has_status;
use crate::db::queries::tables::KnownTable;
use crate::db::queries::{self, queues, tasks};
use crate::error::Result;
use crate::inventory::damage;
use crate::model::process::Status;
use crate::model::schedule::FAILURES_OF_THE_UNHEALTHY;

const SHOWN: u64 = 20;

pub(crate) async fn read(db: &Db) -> Result<Overview> {
    let hours = freed::Entity::find().order_by_asc(freed::Column::HourAt).all(&db.pool).await?;
    let describe = |row: freed::Model| Freed {
        start_time: Some(timestamp(row.hour_at)),
        file_count: row.files,
        size_bytes: row.bytes,
    };
    Ok(Overview {
        queue: Some(queue(db).await?),
        freed: hours.into_iter().map(describe).collect(),
        table_count: state::Entity::find().filter(state::Column::Missing.eq(false)).count(&db.pool).await? as i64,
        failing_tables: tables::describe(db, failing_tables(db).await?).await?,
        plans_to_review: estimates(db, estimate::Column::NeedsReview.eq(true)).await?,
        most_to_reclaim: estimates(db, estimate::Column::Bytes.gt(0)).await?,
    })
}

pub(crate) async fn queue(db: &Db) -> Result<Queue> {
    let database = &db.pool;
    let ready = || lock::Entity::find().filter(queues::is_ready(database));
    // A row from plain SQL has no time of its own here.
    let oldest = ready().filter(lock::Column::ReadyAt.gt(0)).select_only().expr(lock::Column::ReadyAt.min());
    let oldest: Option<Option<i64>> = oldest.into_tuple().one(database).await?;
    let now = clock::now(database).await?;
    let (ready_tasks, running_tasks) = tasks::count_ready_and_running(database).await?;
    Ok(Queue {
        ready_task_count: ready_tasks as i64,
        running_task_count: running_tasks as i64,
        pending_count: process::Entity::find().filter(has_status(&[Status::Pending])).count(database).await? as i64,
        ready_count: ready().count(database).await? as i64,
        running_count: queues::held_locks(db).await?.len() as i64,
        oldest_age: Some(Duration::from_millis(oldest.flatten().map_or(0, |since| now.abs_diff(since))).into()),
    })
}

pub(crate) async fn count_unhealthy_tables(db: &Db) -> Result<u64> {
    let unhealthy = schedule::Entity::find().filter(schedule::Column::Failures.gte(FAILURES_OF_THE_UNHEALTHY));
    Ok(unhealthy.select_only().column(schedule::Column::TableId).distinct().count(&db.pool).await?)
}

pub(crate) async fn count_plans_to_review(db: &Db) -> Result<u64> {
    Ok(estimate::Entity::find().filter(estimate::Column::NeedsReview.eq(true)).count(&db.pool).await?)
}

async fn failing_tables(db: &Db) -> Result<Vec<KnownTable>> {
    let failed = (schedule::Entity::find().select_only().column(schedule::Column::TableId))
        .filter(schedule::Column::Failures.gt(0))
        .order_by_desc(schedule::Column::Failures);
    let troubled = (state::Entity::find().select_only().column(state::Column::TableId))
        .filter(state::Column::Missing.eq(false))
        .filter(Condition::any().add(state::Column::Problem.ne("")).add(state::Column::ScheduleProblem.ne("")));
    let mut ids = damage::damaged_tables(db).await?;
    ids.truncate(SHOWN as usize);
    ids.extend(failed.limit(SHOWN).into_tuple::<i64>().all(&db.pool).await?);
    ids.extend(troubled.limit(SHOWN).into_tuple::<i64>().all(&db.pool).await?);
    let mut found = queries::tables::find_many(&db.pool, ids.clone()).await?;
    Ok(ids.iter().filter_map(|id| found.remove(id)).take(SHOWN as usize).collect())
}

/// The largest of each table.
async fn estimates(db: &Db, condition: Expr) -> Result<Vec<Prospect>> {
    let rows = estimate::Entity::find().filter(condition).order_by_desc(estimate::Column::Bytes).limit(5 * SHOWN);
    let rows = rows.all(&db.pool).await?;
    let ids: BTreeSet<i64> = rows.iter().map(|row| row.table_id).collect();
    let mut tables = queries::tables::find_many(&db.pool, ids).await?;
    let describe = |row: estimate::Model| {
        Some(Prospect {
            table: tables.remove(&row.table_id).filter(|table| !table.state.missing)?.name(),
            action: row.process_type.to_ascii_lowercase(),
            process_id: row.process_id,
            size_bytes: row.bytes,
            create_time: Some(timestamp(row.noted_at)),
        })
    };
    Ok(rows.into_iter().filter_map(describe).take(SHOWN as usize).collect())
}
