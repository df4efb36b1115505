//! The worker's metrics and spans.

use std::sync::LazyLock;

use icesweep_cleanup::{Phase, Stage};
use icesweep_lake::REQUEST_KINDS;
use icesweep_runtime::metrics::{counter, gauge, job_histogram};
use icesweep_runtime::trace::{Span, SpanRef};
use icesweep_settings::Action;
use prometheus::{Gauge, HistogramVec, IntCounterVec};

pub(crate) struct Metrics {
    pub slots: Gauge,
    pub running: Gauge,
    pub connected: Gauge,
    pub attempts: IntCounterVec,
    pub durations: HistogramVec,
    pub lease_losses: IntCounterVec,
    storage_requests: IntCounterVec,
}

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    slots: gauge("worker_slots", "Processes that this worker may run at once."),
    running: gauge("worker_processes_running", "Processes that this worker holds."),
    connected: gauge("worker_connected", "1 if a coordinator answered the latest heartbeat."),
    attempts: counter(
        "worker_attempts_total",
        "Attempts that this worker has ended.",
        &[("action", &Action::ALL.map(Action::name)), ("outcome", &["succeeded", "failed", "canceled", "handed_back"])],
    ),
    durations: job_histogram("worker_attempt_duration_seconds", "How long this worker's attempts took."),
    lease_losses: counter(
        "worker_lease_losses_total",
        "Jobs that this worker stopped because it lost their lease.",
        &[],
    ),
    storage_requests: counter("storage_requests_total", "Requests to object stores.", &[("kind", &REQUEST_KINDS)]),
});

pub(crate) fn count_storage_request(kind: &'static str) {
    METRICS.storage_requests.with_label_values(&[kind]).inc();
}

/// A span for each phase of an attempt, and under it one for each of its stages.
pub(crate) fn export_stages(attempt: SpanRef, stages: &[(Phase, Stage)], end_ms: i64) {
    let ends = stages.iter().skip(1).map(|(_, next)| next.start_ms).chain([end_ms]);
    let stages: Vec<_> = stages.iter().zip(ends).collect();
    for (index, run) in stages.chunk_by(|(a, _), (b, _)| a.0 == b.0).enumerate() {
        let (Some(((kind, first), _)), Some((_, end_ms))) = (run.first(), run.last()) else { continue };
        let phase = attempt.child(&index.to_string());
        Span::new(kind.name(), phase, Some(attempt), first.start_ms, *end_ms).export();
        for (index, ((_, stage), end_ms)) in run.iter().enumerate() {
            let span = Span::new(stage.name, phase.child(&index.to_string()), Some(phase), stage.start_ms, *end_ms);
            span.with("items", stage.done as i64).export();
        }
    }
}

/// Returns the span of this claim of a task, which ends now.
pub(crate) fn export_task(process: SpanRef, (task, claim): (i32, i32), start_ms: i64) -> SpanRef {
    let span = process.child(&format!("task {claim}"));
    Span::new("task", span, Some(process), start_ms, icesweep_runtime::now_ms()).with("task", i64::from(task)).export();
    span
}
