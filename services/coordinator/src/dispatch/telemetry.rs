//! Turns committed changes into metrics and spans.

use icesweep_proto::v1::attempt::Outcome;
use icesweep_runtime::trace::{self, Span};
use icesweep_settings::cause_chain;
use icesweep_settings::duration::{HOUR, millis};
use sea_orm::sea_query::{Expr, ExprTrait, OnConflict};
use sea_orm::{ColumnTrait, EntityTrait, IntoActiveModel, QueryFilter, QueryOrder};

use crate::db::entity::{attempt, freed, process};
use crate::db::pool::Db;
use crate::db::queries::processes::status_of;
use crate::db::queries::tables;
use crate::dispatch::summary::Summary;
use crate::error::Result;
use crate::metrics::{METRICS, action_label};
use crate::model::process::Status;
use crate::model::retry::Next;

/// What a transaction has made of a process.
pub(crate) struct Step {
    process_id: i64,
    action: &'static str,
    next: Next,
    age_ms: i64,
}

impl Step {
    pub(crate) fn new(row: &process::Model, next: Next, now: i64) -> Self {
        let age_ms = Ord::max(now.saturating_sub(row.create_time.timestamp_millis()), 0);
        Step { process_id: row.process_id, action: action_label(&row.process_type), next, age_ms }
    }
}

pub(super) async fn publish(db: &Db, steps: Vec<Step>) {
    let mut finished = Vec::new();
    for Step { process_id, action, next, age_ms } in steps {
        let redispatch = |reason| METRICS.redispatches.with_label_values(&[reason]).inc();
        match next {
            Next::Finish(status) => {
                METRICS.finished.with_label_values(&[action, &status.name().to_ascii_lowercase()]).inc();
                METRICS.durations.with_label_values(&[action]).observe(age_ms as f64 / 1e3);
                finished.push(process_id);
            }
            Next::Requeue => redispatch("handed_back"),
            Next::RetryNow => redispatch("lost"),
            Next::RetryLater => redispatch("failed"),
        }
    }
    if trace::is_exporting()
        && !finished.is_empty()
        && let Err(error) = export_traces(db, finished).await
    {
        tracing::debug!(%error, "some traces were not exported");
    }
}

/// From the record, so that it makes no difference which coordinators and workers have come and gone.
async fn export_traces(db: &Db, ids: Vec<i64>) -> Result<()> {
    let attempts = attempt::Entity::find().filter(attempt::Column::ProcessId.is_in(ids.clone()));
    let attempts = attempts.order_by_asc(attempt::Column::Attempt).all(&db.pool).await?;
    let rows = process::Entity::find().filter(process::Column::ProcessId.is_in(ids)).all(&db.pool).await?;
    let table_ids: Vec<i64> = rows.iter().map(|row| row.table_id).collect();
    let tables = tables::find_many(&db.pool, table_ids).await?;
    for row in &rows {
        let table = tables.get(&row.table_id).map(|table| table.name()).unwrap_or_default();
        export_process(row, table, attempts.iter().filter(|attempt| attempt.process_id == row.process_id));
    }
    Ok(())
}

fn export_process<'a>(row: &process::Model, table: String, attempts: impl Iterator<Item = &'a attempt::Model>) {
    let (top, start) = (row.span(), row.create_time.timestamp_millis());
    let end = row.finish_time.map_or(start, |time| time.timestamp_millis());
    let span = Span::new(action_label(&row.process_type), top, row.callers_span(), start, end)
        .with("process_id", row.process_id.to_string())
        .with("table", table)
        .with("status", row.status.clone())
        .with("requester", row.requester.clone().unwrap_or_default())
        .with_error(row.fail_message.clone().filter(|_| status_of(row) == Status::Failed));
    let summary = Summary::of(row).into_properties().into_iter();
    summary.fold(span, |span, (key, value)| span.with(&format!("summary.{key}"), value)).export();

    let mut waiting_since = start;
    for attempt in attempts {
        let (number, ended_at) = (attempt.attempt, attempt.ended_at.unwrap_or(end));
        let outcome = attempt.outcome.as_deref().and_then(Outcome::from_str_name).unwrap_or_default();
        let went_wrong = matches!(outcome, Outcome::Failed | Outcome::LeaseLost | Outcome::Stalled);
        Span::new("queued", top.child(&format!("queued {number}")), Some(top), waiting_since, attempt.started_at)
            .export();
        Span::new("attempt", top.attempt(number), Some(top), attempt.started_at, ended_at)
            .with("attempt", i64::from(number))
            .with("worker", attempt.worker_id.clone())
            .with("outcome", outcome.as_str_name())
            .with_error(attempt.message.clone().filter(|_| went_wrong))
            .export();
        waiting_since = ended_at;
    }
}

/// After the settlement's commit, so that no job waits for another's hold on this row. The journal is the record.
pub(super) async fn note_freed(db: &Db, process_type: &str, (files, bytes): (i64, i64), now: i64) {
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
    if let Err(error) = insert.exec_without_returning(&db.pool).await {
        tracing::warn!(error = cause_chain(&error), "the overview will miss some freed files");
    }
}

pub(super) fn note_rewritten(process_type: &str, sides: [[i64; 2]; 2]) {
    for (side, [files, bytes]) in ["input", "output"].into_iter().zip(sides).filter(|(_, [files, _])| *files > 0) {
        let labels = [action_label(process_type), side];
        METRICS.files_rewritten.with_label_values(&labels).inc_by(files.unsigned_abs());
        METRICS.bytes_rewritten.with_label_values(&labels).inc_by(Ord::max(bytes, 0).unsigned_abs());
    }
}
