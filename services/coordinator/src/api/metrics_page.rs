//! Serves `/metrics`, and reads the cluster's gauges from the database for it.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use icesweep_proto::time;
use icesweep_runtime::metrics;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::api::views;
use crate::db::pool::Db;
use crate::error::Result;
use crate::inventory::damage;
use crate::metrics::METRICS;

/// The page needs no token, so however often it is asked for, the database is asked this seldom.
const GAUGE_FRESHNESS: Duration = Duration::from_secs(1);
const DATABASE_PATIENCE: Duration = Duration::from_secs(3);

pub(crate) fn routes(db: Db) -> Router {
    let next_read = Arc::new(Mutex::new(Instant::now()));
    let page = async move || {
        let mut next_read = next_read.lock().await;
        if *next_read <= Instant::now() {
            let values = timeout(DATABASE_PATIENCE, read_cluster(&db)).await.ok().and_then(Result::ok);
            METRICS.database_up.set(f64::from(values.is_some()));
            // They keep their last values in an outage, so that an autoscaler does not take it for an empty queue.
            METRICS.cluster.iter().zip(values.into_iter().flatten()).for_each(|(gauge, value)| gauge.set(value));
            *next_read = Instant::now() + GAUGE_FRESHNESS;
        }
        metrics::page()
    };
    Router::new().route("/metrics", get(page))
}

/// In the order of [`Metrics::cluster`].
async fn read_cluster(db: &Db) -> Result<[f64; 11]> {
    let (queue, status) = (views::overview::queue(db).await?, views::cluster::status(db).await?);
    Ok([
        queue.pending_count as f64,
        queue.ready_count as f64,
        time::duration(queue.oldest_age).as_secs_f64(),
        queue.running_count as f64,
        (queue.ready_count + queue.running_count + queue.ready_task_count + queue.running_task_count) as f64,
        status.workers.len() as f64,
        status.buckets.iter().filter(|bucket| bucket.node_id.is_empty()).count() as f64,
        status.pauses.len() as f64,
        views::overview::count_unhealthy_tables(db).await? as f64,
        views::overview::count_plans_to_review(db).await? as f64,
        damage::damaged_tables(db).await?.len() as f64,
    ])
}
