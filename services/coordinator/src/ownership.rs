//! Keeps this coordinator's lease, and its share of the buckets.

use std::sync::Arc;

use icesweep_settings::cause_chain;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::balance::moves_for;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::metrics::METRICS;
use crate::store::BucketLease;
use crate::wakes::Topic;

/// What the coordinator last knew itself to own. The database has the last word: see `Store::begin_as`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Holdings {
    pub buckets: Vec<BucketLease>,
    pub is_in_contact: bool,
}

pub(crate) struct Ownership {
    context: Arc<Context>,
    address: String,
    holdings: watch::Sender<Holdings>,
    renewed_at: Option<Instant>,
}

impl Ownership {
    pub(crate) fn new(context: Arc<Context>, address: String) -> Self {
        Ownership { context, address, holdings: watch::Sender::default(), renewed_at: None }
    }

    pub(crate) fn holdings(&self) -> watch::Receiver<Holdings> {
        self.holdings.subscribe()
    }

    pub(crate) async fn run(mut self) {
        let context = self.context.clone();
        let mut wakes = context.wakes.listen(Topic::Ownership);
        while !context.stopping.is_cancelled() {
            let was_in_contact = self.holdings.borrow().is_in_contact;
            if let Err(error) = self.step().await {
                self.renewed_at = None;
                self.holdings.send_replace(Holdings::default());
                if was_in_contact {
                    tracing::warn!(error = cause_chain(&error), "lost contact with the database");
                }
            }
            METRICS.buckets_owned.set(self.holdings.borrow().buckets.len() as f64);
            context.stopping.run_until_cancelled(wakes.wait(context.poll_interval())).await;
        }
    }

    pub(crate) async fn step(&mut self) -> Result<()> {
        let ttl = self.context.store.timings.lease_ttl;
        let too_slow = || Error::Unavailable("the database did not answer in time".to_owned());
        let buckets = tokio::time::timeout(ttl, self.balance()).await.map_err(|_| too_slow())??;
        let holdings = Holdings { buckets, is_in_contact: true };
        self.holdings.send_if_modified(|known| std::mem::replace(known, holdings) != *known);
        Ok(())
    }

    async fn balance(&mut self) -> Result<Vec<BucketLease>> {
        let Context { store, node_id, wakes, .. } = self.context.as_ref();
        if self.renewed_at.is_none_or(|then| then.elapsed() >= store.timings.lease_ttl / 5) {
            store.renew_node(node_id, &self.address).await?;
            if self.renewed_at.replace(Instant::now()).is_none() {
                wakes.wake(Topic::Ownership);
            }
        }
        let membership = store.membership().await?;
        let moves = moves_for(node_id, &membership);
        let mut buckets = moves.keep;
        let kept = buckets.len();
        for lease in &moves.release {
            store.release_bucket(*lease).await?;
        }
        for seen in &moves.take {
            let taken = store.take_bucket(node_id, *seen).await?;
            // One that was released has no lease to lapse.
            if taken.is_some() && membership.buckets.iter().any(|row| row.bucket == seen.bucket && row.lease_until > 0)
            {
                METRICS.takeovers.with_label_values::<&str>(&[]).inc();
            }
            buckets.extend(taken);
        }
        if !moves.release.is_empty() || !moves.take.is_empty() {
            tracing::info!(
                gained = buckets.len() - kept,
                released = moves.release.len(),
                owned = buckets.len(),
                "buckets moved"
            );
            wakes.wake(Topic::Ownership);
        }
        buckets.sort_by_key(|lease| lease.bucket);
        Ok(buckets)
    }
}
