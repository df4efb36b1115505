//! Turns committed changes into metrics and spans.

use icesweep_proto::v1::attempt::Outcome;
use icesweep_proto::v1::process::Status;
use icesweep_runtime::trace::{self, Span, SpanRef};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder};

use super::entity::{attempt, process};
use super::summary::Summary;
use super::table_tx::{Next, status_of};
use super::{Store, tables};
use crate::error::Result;
use crate::metrics::{METRICS, action_label};

impl process::Model {
    fn callers_span(&self) -> Option<SpanRef> {
        SpanRef::parse(self.traceparent.as_deref()?)
    }

    pub(super) fn span(&self) -> SpanRef {
        SpanRef::top(self.callers_span(), &format!("process {}", self.process_id))
    }
}

/// What a transaction has made of a process.
pub(super) struct Step {
    process_id: i64,
    action: &'static str,
    next: Next,
    age_ms: i64,
}

impl Step {
    pub(super) fn new(row: &process::Model, next: Next, now: i64) -> Self {
        let age_ms = now.saturating_sub(row.create_time.timestamp_millis()).max(0);
        Step { process_id: row.process_id, action: action_label(&row.process_type), next, age_ms }
    }
}

impl Store {
    pub(super) async fn publish(&self, steps: Vec<Step>) {
        let mut finished = Vec::new();
        for Step { process_id, action, next, age_ms } in steps {
            let redispatch = |reason| METRICS.redispatches.with_label_values(&[reason]).inc();
            match next {
                Next::Finish(status) => {
                    METRICS.finished.with_label_values(&[action, &status.as_str_name().to_ascii_lowercase()]).inc();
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
            && let Err(error) = self.export_traces(finished).await
        {
            tracing::debug!(%error, "some traces were not exported");
        }
    }

    /// From the record, so that it makes no difference which coordinators and workers have come and gone.
    async fn export_traces(&self, ids: Vec<i64>) -> Result<()> {
        let attempts = attempt::Entity::find().filter(attempt::Column::ProcessId.is_in(ids.clone()));
        let attempts = attempts.order_by_asc(attempt::Column::Attempt).all(&self.database).await?;
        let rows = process::Entity::find().filter(process::Column::ProcessId.is_in(ids)).all(&self.database).await?;
        let table_ids: Vec<i64> = rows.iter().map(|row| row.table_id).collect();
        let tables = tables::find_many(&self.database, table_ids).await?;
        for row in &rows {
            let table = tables.get(&row.table_id).map(|table| table.name()).unwrap_or_default();
            export_process(row, table, attempts.iter().filter(|attempt| attempt.process_id == row.process_id));
        }
        Ok(())
    }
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
