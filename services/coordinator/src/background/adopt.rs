//! Finds the processes that plain SQL has inserted, and puts their tables in a queue.

use std::sync::Arc;

use tokio::time::Instant;

use crate::background::reap;
use crate::background::rounds::{Rounds, report};
use crate::cluster::context::Context;
use crate::dispatch::recovery;

/// The search for rows that plain SQL has queued reads the whole queue, so it gets one part in this many of the time.
const QUEUE_SEARCH_SHARE: u32 = 100;

pub(super) async fn run(context: Arc<Context>, mut rounds: Rounds) {
    let mut next_search = Instant::now();
    loop {
        let authority = rounds.next_as_owner().await;
        let started = Instant::now();
        if rounds.take_buckets_changed() {
            next_search = started;
        }
        if next_search > started {
            continue;
        }
        let Some(unnoticed) = report(recovery::unnoticed_tables(&context.db, &authority).await) else { continue };
        if unnoticed.is_empty() {
            next_search = started + (started.elapsed() * QUEUE_SEARCH_SHARE).min(context.db.timings.lease_ttl);
        }
        reap::repair(&context, &authority, unnoticed).await;
    }
}
