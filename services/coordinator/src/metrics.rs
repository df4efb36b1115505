//! The coordinator's metrics. Counters count what this coordinator did; gauges describe the whole cluster.

use std::sync::LazyLock;

use icesweep_runtime::metrics::{counter, gauge, job_histogram};
use icesweep_settings::Action;
use prometheus::{Gauge, HistogramVec, IntCounterVec};

pub(crate) struct Metrics {
    pub calls: IntCounterVec,
    pub finished: IntCounterVec,
    pub durations: HistogramVec,
    pub files_freed: IntCounterVec,
    pub bytes_freed: IntCounterVec,
    pub files_rewritten: IntCounterVec,
    pub bytes_rewritten: IntCounterVec,
    pub redispatches: IntCounterVec,
    pub lease_losses: IntCounterVec,
    pub takeovers: IntCounterVec,
    pub buckets_owned: Gauge,
    pub database_up: Gauge,
    pub cluster: [Gauge; 11],
}

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let actions = Action::ALL.map(Action::name);
    let action = ("action", &actions[..]);
    let rewrites = Vec::from_iter(Action::ALL.into_iter().filter(|action| action.is_rewrite()).map(Action::name));
    let of_rewrites = [("action", &rewrites[..]), ("side", &["input", "output"])];
    Metrics {
        calls: counter("api_calls_total", "Calls to the API.", &[("method", &[]), ("code", &[])]),
        finished: counter(
            "processes_finished_total",
            "Processes that have finished.",
            &[action, ("status", &["success", "failed", "canceled"])],
        ),
        durations: job_histogram("process_duration_seconds", "Time from queueing a process to its finish."),
        files_freed: counter("freed_files_total", "Files deleted, or purged from a trash.", &[action]),
        bytes_freed: counter("freed_bytes_total", "The size of the files deleted or purged.", &[action]),
        files_rewritten: counter("rewrite_files_total", "Files that rewrites replaced, and added.", &of_rewrites),
        bytes_rewritten: counter("rewrite_bytes_total", "The size of the files replaced, and added.", &of_rewrites),
        redispatches: counter(
            "redispatches_total",
            "Processes put back in the queue.",
            &[("reason", &["handed_back", "lost", "failed"])],
        ),
        lease_losses: counter(
            "lease_losses_total",
            "Attempts ended because their worker fell silent or made no progress.",
            &[("reason", &["lease_lost", "stalled"])],
        ),
        takeovers: counter("bucket_takeovers_total", "Buckets taken from a coordinator that fell silent.", &[]),
        buckets_owned: gauge("buckets_owned", "Buckets that this coordinator owns."),
        database_up: gauge("database_up", "1 if the database answered for this scrape."),
        cluster: [
            gauge("queue_depth", "Processes that are PENDING."),
            gauge("queue_ready", "PENDING processes that could start now, at most one a table."),
            gauge("queue_oldest_age_seconds", "How long the oldest ready process has waited."),
            gauge("processes_running", "Processes that a worker holds."),
            gauge("slots_wanted", "Processes and tasks that are running or ready: what to scale workers by."),
            gauge("workers", "Live workers."),
            gauge("buckets_unowned", "Buckets that no live coordinator owns."),
            gauge("pauses", "Pauses in force."),
            gauge("tables_unhealthy", "Tables with a schedule that has failed three times in a row."),
            gauge("plans_to_review", "Sweeps that the brake has stopped."),
            gauge("tables_damaged", "Tables that were found to lack a file, and have not been verified whole since."),
        ],
    }
});

/// Plain SQL can put any text in `process_type`, and labels must stay few.
pub(crate) fn action_label(process_type: &str) -> &'static str {
    process_type.parse().map_or("unknown", Action::name)
}
