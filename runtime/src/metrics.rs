//! Prometheus metrics. One registry serves the whole program, so `icesweep serve` shows both of its halves.

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus::core::Collector;
use prometheus::{Gauge, HistogramOpts, HistogramVec, IntCounterVec, Opts, TextEncoder};

/// From an idle check to the sweep of a huge table.
const JOB_SECONDS: [f64; 11] = [0.1, 0.5, 2.0, 10.0, 30.0, 60.0, 300.0, 900.0, 3_600.0, 14_400.0, 86_400.0];

/// Each of `labels` is a name and all the values that it may have. Their series start at zero, so that `increase`
/// sees the first event. A label whose values are not listed has series only once they are used.
pub fn counter(name: &str, help: &str, labels: &[(&str, &[&str])]) -> IntCounterVec {
    let names: Vec<&str> = labels.iter().map(|(name, _)| *name).collect();
    let counter = register(IntCounterVec::new(options(name, help), &names));
    let combinations = labels.iter().fold(vec![Vec::new()], |earlier: Vec<Vec<&str>>, (_, values)| {
        earlier.iter().flat_map(|start| values.iter().map(|value| [&start[..], &[*value]].concat())).collect()
    });
    combinations.iter().for_each(|values| counter.with_label_values(values).inc_by(0));
    counter
}

pub fn gauge(name: &str, help: &str) -> Gauge {
    register(Gauge::with_opts(options(name, help)))
}

/// Of seconds, by action.
pub fn job_histogram(name: &str, help: &str) -> HistogramVec {
    register(HistogramVec::new(HistogramOpts::from(options(name, help)).buckets(JOB_SECONDS.to_vec()), &["action"]))
}

pub fn page() -> impl IntoResponse {
    let text = TextEncoder::new().encode_to_string(&prometheus::gather()).unwrap_or_default();
    ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)
}

fn options(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("icesweep")
}

fn register<C: Collector + Clone + 'static>(made: prometheus::Result<C>) -> C {
    let registered = made.and_then(|metric| prometheus::register(Box::new(metric.clone())).map(|()| metric));
    registered.expect("each metric has a valid name of its own, written in this program")
}
