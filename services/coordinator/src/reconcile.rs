//! The upkeep of the buckets that this coordinator owns: repair, schedule, trim.
//!
//! A pass takes no input but the database. It runs when buckets are gained, on a notification and on a timer, so
//! recovery after a takeover is the everyday path, and start-up is only one case of it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use icesweep_settings::cause_chain;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::ownership::Holdings;
use crate::store::Authority;
use crate::wakes::Topic;

const TRIM_INTERVAL: Duration = Duration::from_secs(60);
/// The search for rows that plain SQL has queued reads the whole queue, so it gets one part in this many of the time.
const QUEUE_SEARCH_SHARE: u32 = 100;

/// Without `holdings`, the coordinator is a foreground one.
pub(crate) async fn run(context: Arc<Context>, mut holdings: Option<watch::Receiver<Holdings>>) {
    let mut wakes = context.wakes.listen(Topic::Ownership);
    let (mut next_trim, mut next_search) = (Instant::now(), Instant::now());
    loop {
        report(context.store.watch_clock().await);
        let authority = match &mut holdings {
            Some(holdings) => Authority::Buckets(holdings.borrow_and_update().buckets.clone()),
            None => Authority::Foreground,
        };
        if authority != Authority::Buckets(Vec::new()) {
            let mut broken = report(context.store.tables_to_repair(&authority).await).unwrap_or_default();
            if next_search <= Instant::now() {
                let started = Instant::now();
                let unnoticed = report(context.store.unnoticed_tables(&authority).await);
                if unnoticed.as_ref().is_some_and(Vec::is_empty) {
                    next_search =
                        started + (started.elapsed() * QUEUE_SEARCH_SHARE).min(context.store.timings.lease_ttl);
                }
                broken.extend(unnoticed.into_iter().flatten());
            }
            repair(&context, &authority, broken).await;
            if authority != Authority::Foreground {
                report(schedule(&context, &authority).await);
            }
            if next_trim <= Instant::now() && report(tidy(&context, &authority).await) != Some(true) {
                next_trim = Instant::now() + TRIM_INTERVAL.min(context.store.timings.history_retention / 2);
            }
        }
        tokio::select! {
            () = wakes.wait(context.poll_interval()) => {}
            Some(Ok(())) = async { Some(holdings.as_mut()?.changed().await) } => next_search = Instant::now(),
        }
    }
}

/// One table's trouble does not hold up the others.
async fn repair(context: &Context, authority: &Authority, tables: BTreeSet<i64>) {
    for table_id in tables {
        if report(context.store.repair_table(authority, table_id).await).is_some() {
            context.wakes.wake(Topic::Work);
        }
    }
}

async fn schedule(context: &Context, authority: &Authority) -> Result<()> {
    for catalog in context.store.catalogs_due(authority).await? {
        report(context.store.discover_due(authority, &catalog, context.ids.next().await?).await);
        context.wakes.wake(Topic::Errand);
    }
    for (table_id, action) in context.store.due(authority).await? {
        if report(context.store.run_due(authority, table_id, action, context.ids.next().await?).await) == Some(true) {
            context.wakes.wake(Topic::Work);
        }
    }
    Ok(())
}

/// Returns true if there may be more to do.
async fn tidy(context: &Context, authority: &Authority) -> Result<bool> {
    if *authority != Authority::Foreground {
        context.store.cancel_abandoned_runs().await?;
    }
    context.store.trim_history(authority).await
}

fn report<T>(result: Result<T>) -> Option<T> {
    match result {
        Ok(value) => return Some(value),
        Err(Error::BucketLost) => tracing::debug!("left upkeep to a bucket's new owner"),
        Err(error) => tracing::warn!(error = cause_chain(&error), "upkeep failed, and will be tried again"),
    }
    None
}
