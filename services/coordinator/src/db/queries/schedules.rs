//! The rows of schedules.

use sea_orm::sea_query::Expr;
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, Iterable, QueryFilter};

use crate::db::entity::{schedule, state};
use crate::db::write::upsert;
use crate::error::Result;
use crate::model::schedule::Schedule;

pub(crate) async fn of_tables(database: &impl ConnectionTrait, ids: Vec<i64>) -> Result<Vec<Schedule>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let rows = schedule::Entity::find().filter(schedule::Column::TableId.is_in(ids)).all(database).await?;
    Ok(rows.into_iter().map(Schedule::from).collect())
}

pub(crate) async fn save(database: &impl ConnectionTrait, schedules: Vec<Schedule>) -> Result<()> {
    let rows: Vec<_> = schedules.into_iter().map(schedule::Model::from).collect();
    upsert::<schedule::Entity>(database, rows, schedule::Column::iter().skip(2)).await
}

pub(crate) async fn remove(database: &impl ConnectionTrait, ids: &[i64]) -> Result<()> {
    let states = state::Entity::update_many().col_expr(state::Column::SettingsFingerprint, Expr::val(""));
    states.filter(state::Column::TableId.is_in(ids.to_vec())).exec(database).await?;
    schedule::Entity::delete_many().filter(schedule::Column::TableId.is_in(ids.to_vec())).exec(database).await?;
    Ok(())
}

impl From<schedule::Model> for Schedule {
    fn from(row: schedule::Model) -> Self {
        let schedule::Model {
            table_id,
            process_type,
            interval_ms,
            cron,
            run_window,
            time_zone,
            next_run_at,
            failures,
            idle_key,
            idle_until,
        } = row;
        Self {
            table_id,
            process_type,
            interval_ms,
            cron,
            run_window,
            time_zone,
            next_run_at,
            failures,
            idle_key,
            idle_until,
        }
    }
}

impl From<Schedule> for schedule::Model {
    fn from(schedule: Schedule) -> Self {
        let Schedule {
            table_id,
            process_type,
            interval_ms,
            cron,
            run_window,
            time_zone,
            next_run_at,
            failures,
            idle_key,
            idle_until,
        } = schedule;
        Self {
            table_id,
            process_type,
            interval_ms,
            cron,
            run_window,
            time_zone,
            next_run_at,
            failures,
            idle_key,
            idle_until,
        }
    }
}
