//! The rows of split processes and their tasks. A change to a task's state holds its table's lock row.

use std::collections::HashMap;

use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{
    ColumnTrait, ConnectionTrait, DbErr, EntityTrait, PaginatorTrait, QueryFilter, QuerySelect, QueryTrait, Select,
};

use crate::db::clock;
use crate::db::entity::{payload, process, split, task};
use crate::db::queries::processes::has_status;
use crate::db::write::upsert;
use crate::error::Result;
use crate::model::process::{BLOCKED, Status};
use crate::model::task::{CANCELED, DRAFT, OPEN, RUNNING, TaskCounts, WAITING, WRITTEN};

/// The payloads that are no task's.
pub(crate) const TERMS: i32 = 0;
pub(crate) const LEDGER: i32 = -1;

pub(crate) fn of_process(process_id: i64) -> Select<task::Entity> {
    task::Entity::find().filter(task::Column::ProcessId.eq(process_id))
}

/// The names are in the statement's text, so that the planner knows how rare they are.
pub(crate) fn in_state(states: &[&str]) -> Expr {
    Expr::col((task::Entity, task::Column::State)).is_in(states.iter().map(|state| Expr::Constant((*state).into())))
}

pub(crate) fn ready(database: &impl ConnectionTrait) -> Select<task::Entity> {
    task::Entity::find()
        .filter(in_state(&[WAITING]).and(Expr::col(task::Column::ReadyAt).lte(clock::now_expr(database))))
}

pub(crate) fn running() -> Select<task::Entity> {
    task::Entity::find().filter(in_state(&[RUNNING]))
}

/// For a query of processes.
pub(crate) fn has_open_tasks() -> Expr {
    let own = Expr::col((task::Entity, task::Column::ProcessId)).equals((process::Entity, process::Column::ProcessId));
    let first = task::Entity::find().select_only().expr(task::Column::Number.min()).filter(own.and(in_state(&OPEN)));
    Expr::from(first.into_query()).is_not_null()
}

pub(crate) async fn count_ready_and_running(database: &impl ConnectionTrait) -> Result<(u64, u64)> {
    Ok((ready(database).count(database).await?, running().count(database).await?))
}

pub(crate) async fn split_of(database: &impl ConnectionTrait, process_id: i64) -> Result<Option<split::Model>> {
    Ok(split::Entity::find_by_id(process_id).one(database).await?)
}

/// The process that is split, for each of these tables that has one.
pub(crate) async fn splits_on(database: &impl ConnectionTrait, table_ids: Vec<i64>) -> Result<HashMap<i64, i64>> {
    let rows = split::Entity::find().filter(split::Column::TableId.is_in(table_ids)).all(database).await?;
    Ok(rows.into_iter().map(|row| (row.table_id, row.process_id)).collect())
}

pub(crate) async fn held_snapshots(database: &impl ConnectionTrait, table_key: &str) -> Result<Vec<i64>> {
    let rows = split::Entity::find().filter(split::Column::TableKey.eq(table_key)).all(database).await?;
    Ok(rows.into_iter().map(|row| row.snapshot_id).collect())
}

pub(crate) async fn counts(database: &impl ConnectionTrait, process_id: i64) -> Result<TaskCounts> {
    use task::Column::{CommitsLast, Number, State};
    let groups = of_process(process_id).select_only().columns([State, CommitsLast]).expr(Number.count());
    let groups: Vec<(String, bool, i64)> =
        groups.group_by(State).group_by(CommitsLast).into_tuple().all(database).await?;
    let mut counts = TaskCounts::default();
    for (state, commits_last, count) in groups.into_iter().filter(|(state, ..)| state != DRAFT) {
        counts.all += count;
        counts.open += if OPEN.contains(&&*state) { count } else { 0 };
        counts.written += if state == WRITTEN && !commits_last { count } else { 0 };
    }
    Ok(counts)
}

pub(crate) async fn payload(database: &impl ConnectionTrait, process_id: i64, number: i32) -> Result<Vec<u8>> {
    let row = payload::Entity::find_by_id((process_id, number)).one(database).await?;
    Ok(row.ok_or_else(|| DbErr::RecordNotFound(format!("payload {number} of process {process_id}")))?.contents)
}

pub(crate) async fn save_payloads(
    database: &impl ConnectionTrait,
    process_id: i64,
    payloads: impl IntoIterator<Item = (i32, Vec<u8>)>,
) -> Result<()> {
    let rows = payloads.into_iter().map(|(number, contents)| payload::Model { process_id, number, contents });
    upsert::<payload::Entity>(database, rows, [payload::Column::Contents]).await
}

/// Moves the process's tasks that meet a condition to `state`.
pub(crate) async fn set_state(
    database: &impl ConnectionTrait,
    process_id: i64,
    which: Expr,
    state: &str,
) -> Result<()> {
    let update = task::Entity::update_many().col_expr(task::Column::State, Expr::val(state));
    Ok(update.filter(task::Column::ProcessId.eq(process_id).and(which)).exec(database).await.map(drop)?)
}

/// Ends every wait for a retry or for a pause.
pub(crate) async fn make_ready(database: &impl ConnectionTrait, now: i64) -> Result<()> {
    let ready = task::Entity::update_many().col_expr(task::Column::ReadyAt, Expr::val(now));
    Ok(ready.filter(in_state(&[WAITING]).and(task::Column::ReadyAt.gt(now))).exec(database).await.map(drop)?)
}

/// What an attempt had saved of a plan when it ended.
pub(crate) async fn discard_drafts(database: &impl ConnectionTrait, process_id: i64) -> Result<()> {
    let drafts = task::Entity::delete_many().filter(task::Column::ProcessId.eq(process_id).and(in_state(&[DRAFT])));
    Ok(drafts.exec(database).await.map(drop)?)
}

/// Ends the process's split, if it has one: nothing is held for it any more, and the table's next rewrite may start.
pub(crate) async fn close(database: &impl ConnectionTrait, process_id: i64, now: i64) -> Result<()> {
    let Some(split) = split_of(database, process_id).await? else { return Ok(()) };
    split::Entity::delete_by_id(process_id).exec(database).await?;
    payload::Entity::delete_many().filter(payload::Column::ProcessId.eq(process_id)).exec(database).await?;
    set_state(database, process_id, in_state(&[WAITING, RUNNING, WRITTEN]), CANCELED).await?;
    (process::Entity::update_many().col_expr(process::Column::ReadyAt, Expr::val(now)))
        .filter(has_status(&[Status::Pending]).and(process::Column::TableId.eq(split.table_id)))
        .filter(process::Column::ReadyAt.eq(BLOCKED))
        .exec(database)
        .await?;
    Ok(())
}
