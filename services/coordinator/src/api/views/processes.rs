//! Processes, with their attempts and progress.

use std::collections::HashMap;

use icesweep_proto::time::timestamp;
use icesweep_proto::v1::attempt::Outcome;
use icesweep_proto::v1::{self, Attempt, Process, Progress, Task};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder};

use crate::db::entity::{attempt, lock, process, task};
use crate::db::pool::Db;
use crate::db::queries::processes::status_of;
use crate::db::queries::{self, listing, tables, tasks};
use crate::dispatch::summary::Summary;
use crate::error::Result;
use crate::model::json::from_json;
use crate::model::process::{ProcessFilter, Status};
use crate::model::task::{DRAFT, RUNNING, TaskCounts};
use crate::scheduler::pauses;

/// Thousands of them must fit in the 4 MiB that gRPC clients accept by default.
const MAX_TASK_MESSAGE_CHARS: usize = 300;

pub(crate) async fn get(db: &Db, process_id: i64) -> Result<Process> {
    with_tasks(db, without_tasks(db, process_id).await?).await
}

/// There can be thousands of tasks, so a watch has them only at its end.
pub(crate) async fn watched(db: &Db, process_id: i64) -> Result<Process> {
    let process = without_tasks(db, process_id).await?;
    if process.status().is_finished() { with_tasks(db, process).await } else { Ok(process) }
}

async fn with_tasks(db: &Db, process: Process) -> Result<Process> {
    let rows = tasks::of_process(process.process_id).filter(task::Column::State.ne(DRAFT));
    let rows = rows.order_by_asc(task::Column::Number).all(&db.pool).await?;
    Ok(Process { tasks: rows.into_iter().map(describe_task).collect(), ..process })
}

async fn without_tasks(db: &Db, process_id: i64) -> Result<Process> {
    let row = queries::processes::get(db, process_id).await?;
    let deletes = row.parameters().is_ok_and(|parameters| parameters.deletes());
    let mut process = describe(db, vec![row]).await?.pop().unwrap_or_default();
    if deletes && process.status() == v1::process::Status::Pending {
        let pause = pauses::covering(&db.pool, process.table_id).await?;
        process.progress = pause.map(|stage| Progress { stage, ..Default::default() }).or(process.progress);
    }
    let attempts = attempt::Entity::find().filter(attempt::Column::ProcessId.eq(process_id));
    let attempts = attempts.order_by_asc(attempt::Column::Attempt).all(&db.pool).await?;
    process.attempts = attempts.into_iter().map(describe_attempt).collect();
    Ok(process)
}

pub(crate) async fn get_many(db: &Db, ids: Vec<i64>) -> Result<Vec<Process>> {
    let rows = process::Entity::find().filter(process::Column::ProcessId.is_in(ids));
    describe(db, rows.order_by_asc(process::Column::ProcessId).all(&db.pool).await?).await
}

async fn describe(db: &Db, rows: Vec<process::Model>) -> Result<Vec<Process>> {
    let table_ids = || rows.iter().map(|row| row.table_id);
    let tables = tables::find_many(&db.pool, table_ids()).await?;
    let locks = lock::Entity::find().filter(lock::Column::TableId.is_in(table_ids())).all(&db.pool).await?;
    let mut of_tasks = HashMap::new();
    for row in rows.iter().filter(|row| row.is_rewrite() && !status_of(row).is_finished()) {
        if tasks::split_of(&db.pool, row.process_id).await?.is_some() {
            let TaskCounts { all, open, .. } = tasks::counts(&db.pool, row.process_id).await?;
            of_tasks.insert(row.process_id, Progress { stage: "tasks done".to_owned(), done: all - open, total: all });
        }
    }
    let progress = |process_id: i64| {
        let held = locks.iter().find(|lock| lock.process_id == Some(process_id));
        let held = held.map(|lock| Progress { stage: lock.stage.clone(), done: lock.done, total: lock.total });
        of_tasks.get(&process_id).cloned().or(held)
    };
    let describe = |row: process::Model| Process {
        process_id: row.process_id,
        table_id: row.table_id,
        table: tables.get(&row.table_id).map(|table| table.name()).unwrap_or_default(),
        status: describe_status(status_of(&row)).into(),
        retry_number: row.retry_number,
        create_time: Some(timestamp(row.create_time.timestamp_millis())),
        finish_time: row.finish_time.map(|time| timestamp(time.timestamp_millis())),
        process_parameters: from_json(row.process_parameters.as_deref()).unwrap_or_default(),
        summary: Summary::of(&row).into_properties(),
        attempts: Vec::new(),
        tasks: Vec::new(),
        progress: progress(row.process_id),
        scheduled: row.scheduled,
        dry_run: row.parameters().is_ok_and(|parameters| parameters.dry_run),
        trace_id: row.span().trace_id(),
        requester: row.requester.unwrap_or_default(),
        fail_message: row.fail_message.unwrap_or_default(),
        process_type: row.process_type,
    };
    Ok(rows.into_iter().map(describe).collect())
}

fn describe_attempt(row: attempt::Model) -> Attempt {
    Attempt {
        number: row.attempt,
        worker_id: row.worker_id,
        start_time: Some(timestamp(row.started_at)),
        end_time: row.ended_at.map(timestamp),
        outcome: row.outcome.as_deref().and_then(Outcome::from_str_name).unwrap_or_default().into(),
        message: row.message.unwrap_or_default(),
    }
}

fn describe_task(row: task::Model) -> Task {
    let progress = Progress { stage: "rewriting rows".to_owned(), done: row.done, total: row.total };
    Task {
        number: row.number,
        state: v1::task::State::from_str_name(&row.state).unwrap_or_default().into(),
        label: row.label,
        input_file_count: row.input_files,
        input_bytes: row.input_bytes,
        attempt_count: row.attempts,
        worker_id: row.worker_id.unwrap_or_default(),
        start_time: row.started_at.map(timestamp),
        end_time: row.ended_at.map(timestamp),
        message: row.message.chars().take(MAX_TASK_MESSAGE_CHARS).collect(),
        progress: (row.state == RUNNING).then_some(progress),
    }
}

pub(crate) async fn list(db: &Db, filter: ProcessFilter, limit: u64) -> Result<Vec<Process>> {
    describe(db, listing::list_processes(db, filter, limit).await?).await
}

pub(crate) fn status_from(status: v1::process::Status) -> Status {
    Status::from_name(status.as_str_name())
}

fn describe_status(status: Status) -> v1::process::Status {
    v1::process::Status::from_str_name(status.name()).unwrap_or_default()
}
