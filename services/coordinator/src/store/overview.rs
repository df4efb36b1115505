//! The cluster at a glance: its queue, what it has freed, what is failing, and what could be freed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use icesweep_proto::time::timestamp;
use icesweep_proto::v1::process::Status;
use icesweep_proto::v1::{Freed, Overview, Prospect, Queue};
use icesweep_settings::duration::{DAY, HOUR, millis};
use icesweep_settings::{Properties, cause_chain};
use sea_orm::sea_query::{Condition, Expr, ExprTrait, OnConflict};
use sea_orm::{
    ColumnTrait, ConnectionTrait, EntityTrait, IntoActiveModel, PaginatorTrait, QueryFilter, QueryOrder, QuerySelect,
};

use super::entity::{freed, lock, process, prospect, schedule, state};
use super::schedules::FAILURES_OF_THE_UNHEALTHY;
use super::table_tx::has_status;
use super::{Store, clock, lanes, tables, upsert};
use crate::error::Result;
use crate::metrics::{METRICS, action_label};

const SHOWN: u64 = 20;
const DAYS_OF_FREED: u32 = 30;
/// The `process_type` of an explanation's prospect.
const EXPLAINED: &str = "";

impl Store {
    pub(crate) async fn overview(&self) -> Result<Overview> {
        let hours = freed::Entity::find().order_by_asc(freed::Column::HourAt).all(&self.database).await?;
        let describe = |row: freed::Model| Freed {
            start_time: Some(timestamp(row.hour_at)),
            file_count: row.files,
            size_bytes: row.bytes,
        };
        Ok(Overview {
            queue: Some(self.queue().await?),
            freed: hours.into_iter().map(describe).collect(),
            table_count: state::Entity::find().filter(state::Column::Missing.eq(false)).count(&self.database).await?
                as i64,
            failing_tables: self.describe_tables(self.failing_tables().await?).await?,
            plans_to_review: self.prospects(prospect::Column::NeedsReview.eq(true)).await?,
            most_to_reclaim: self.prospects(prospect::Column::Bytes.gt(0)).await?,
        })
    }

    pub(crate) async fn queue(&self) -> Result<Queue> {
        let database = &self.database;
        let ready = || lock::Entity::find().filter(lanes::is_ready(database));
        // A row from plain SQL has no time of its own here.
        let oldest = ready().filter(lock::Column::ReadyAt.gt(0)).select_only().expr(lock::Column::ReadyAt.min());
        let oldest: Option<Option<i64>> = oldest.into_tuple().one(database).await?;
        let now = clock::now(database).await?;
        Ok(Queue {
            pending_count: process::Entity::find().filter(has_status(&[Status::Pending])).count(database).await? as i64,
            ready_count: ready().count(database).await? as i64,
            running_count: self.held_locks().await?.len() as i64,
            oldest_age: Some(Duration::from_millis(oldest.flatten().map_or(0, |since| now.abs_diff(since))).into()),
        })
    }

    pub(crate) async fn count_unhealthy_tables(&self) -> Result<u64> {
        let unhealthy = schedule::Entity::find().filter(schedule::Column::Failures.gte(FAILURES_OF_THE_UNHEALTHY));
        Ok(unhealthy.select_only().column(schedule::Column::TableId).distinct().count(&self.database).await?)
    }

    pub(crate) async fn count_plans_to_review(&self) -> Result<u64> {
        Ok(prospect::Entity::find().filter(prospect::Column::NeedsReview.eq(true)).count(&self.database).await?)
    }

    async fn failing_tables(&self) -> Result<Vec<tables::KnownTable>> {
        let failed = (schedule::Entity::find().select_only().column(schedule::Column::TableId))
            .filter(schedule::Column::Failures.gt(0))
            .order_by_desc(schedule::Column::Failures);
        let troubled = (state::Entity::find().select_only().column(state::Column::TableId))
            .filter(state::Column::Missing.eq(false))
            .filter(Condition::any().add(state::Column::Problem.ne("")).add(state::Column::ScheduleProblem.ne("")));
        let mut ids = self.damaged_tables().await?;
        ids.truncate(SHOWN as usize);
        ids.extend(failed.limit(SHOWN).into_tuple::<i64>().all(&self.database).await?);
        ids.extend(troubled.limit(SHOWN).into_tuple::<i64>().all(&self.database).await?);
        let mut found = tables::find_many(&self.database, ids.clone()).await?;
        Ok(ids.iter().filter_map(|id| found.remove(id)).take(SHOWN as usize).collect())
    }

    /// The largest of each table.
    async fn prospects(&self, condition: Expr) -> Result<Vec<Prospect>> {
        let rows = prospect::Entity::find().filter(condition).order_by_desc(prospect::Column::Bytes).limit(5 * SHOWN);
        let rows = rows.all(&self.database).await?;
        let ids: BTreeSet<i64> = rows.iter().map(|row| row.table_id).collect();
        let mut tables = tables::find_many(&self.database, ids).await?;
        let describe = |row: prospect::Model| {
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

    pub(crate) async fn note_explanation(&self, table_id: i64, bytes: i64) -> Result<()> {
        let (process_type, noted_at) = (EXPLAINED.to_owned(), clock::now(&self.database).await?);
        save_prospect(&self.database, prospect::Model { table_id, process_type, bytes, noted_at, ..Default::default() })
            .await
    }

    /// After the settlement's commit, so that no job waits for another's hold on this row. The journal is the record.
    pub(super) async fn note_freed(&self, process_type: &str, (files, bytes): (i64, i64), now: i64) {
        if files == 0 {
            return;
        }
        METRICS.files_freed.with_label_values(&[action_label(process_type)]).inc_by(files.unsigned_abs());
        METRICS.bytes_freed.with_label_values(&[action_label(process_type)]).inc_by(Ord::max(bytes, 0).unsigned_abs());
        let mut add = OnConflict::column(freed::Column::HourAt);
        for (column, amount) in [(freed::Column::Files, files), (freed::Column::Bytes, bytes)] {
            add.value(column, Expr::col((freed::Entity, column)).add(amount));
        }
        let row = freed::Model { hour_at: now - now.rem_euclid(millis(HOUR)), files, bytes };
        let insert = freed::Entity::insert(row.into_active_model()).on_conflict(add);
        if let Err(error) = insert.exec_without_returning(&self.database).await {
            tracing::warn!(error = cause_chain(&error), "the overview will miss some freed files");
        }
    }

    pub(super) async fn trim_overview(&self, now: i64) -> Result<()> {
        let hours = freed::Column::HourAt.lt(now - millis(DAYS_OF_FREED * DAY));
        freed::Entity::delete_many().filter(hours).exec(&self.database).await?;
        let plans = prospect::Column::NotedAt.lt(now - millis(self.timings.history_retention));
        Ok(prospect::Entity::delete_many().filter(plans).exec(&self.database).await.map(drop)?)
    }
}

/// If the process has saved a plan.
pub(super) async fn note_plan(
    database: &impl ConnectionTrait,
    row: &process::Model,
    summary: &Properties,
    now: i64,
) -> Result<()> {
    let Some(plan) = summary.get("plan") else { return Ok(()) };
    let prospect = prospect::Model {
        table_id: row.table_id,
        process_type: action_label(&row.process_type).to_ascii_uppercase(),
        process_id: row.process_id,
        needs_review: plan == "needs-review",
        bytes: summary.get("bytes-planned").and_then(|bytes| bytes.parse().ok()).unwrap_or(0),
        noted_at: now,
    };
    save_prospect(database, prospect).await
}

/// A dry run replaces a plan that needs review, and then needs it too.
async fn save_prospect(database: &impl ConnectionTrait, row: prospect::Model) -> Result<()> {
    use prospect::Column::{Bytes, NeedsReview, NotedAt, ProcessId};
    let columns = [ProcessId, Bytes, NotedAt].into_iter().chain(row.needs_review.then_some(NeedsReview));
    upsert::<prospect::Entity>(database, [row], columns).await
}

/// For the tables on which each `process_type` has just succeeded.
pub(super) async fn end_prospects(database: &impl ConnectionTrait, cleaned: BTreeMap<String, Vec<i64>>) -> Result<()> {
    for (process_type, table_ids) in cleaned {
        let rows = prospect::Entity::delete_many().filter(prospect::Column::TableId.is_in(table_ids));
        rows.filter(prospect::Column::ProcessType.is_in([&process_type, EXPLAINED])).exec(database).await?;
    }
    Ok(())
}
