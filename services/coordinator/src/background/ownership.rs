//! Keeps this coordinator's lease, and its share of the buckets.

use std::sync::Arc;

use icesweep_settings::cause_chain;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::cluster::context::Context;
use crate::cluster::notifier::Topic;
use crate::cluster::{buckets, membership};
use crate::error::{Error, Result};
use crate::metrics::METRICS;
use crate::model::balance::moves_for;
use crate::model::cluster::BucketLease;

/// What the coordinator last knew itself to own. The database has the last word: see [`buckets::begin_as`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Owned {
    pub buckets: Vec<BucketLease>,
    pub is_in_contact: bool,
}

pub(crate) struct Ownership {
    context: Arc<Context>,
    address: String,
    owned: watch::Sender<Owned>,
    renewed_at: Option<Instant>,
}

impl Ownership {
    pub(crate) fn new(context: Arc<Context>, address: String) -> Self {
        Ownership { context, address, owned: watch::Sender::default(), renewed_at: None }
    }

    pub(crate) fn owned(&self) -> watch::Receiver<Owned> {
        self.owned.subscribe()
    }

    pub(crate) async fn run(mut self) {
        let context = self.context.clone();
        let mut listener = context.notifier.listen(Topic::Ownership);
        while !context.stopping.is_cancelled() {
            let was_in_contact = self.owned.borrow().is_in_contact;
            if let Err(error) = self.step().await {
                self.renewed_at = None;
                self.owned.send_replace(Owned::default());
                if was_in_contact {
                    tracing::warn!(error = cause_chain(&error), "lost contact with the database");
                }
            }
            METRICS.buckets_owned.set(self.owned.borrow().buckets.len() as f64);
            context.stopping.run_until_cancelled(listener.wait(context.poll_interval())).await;
        }
    }

    pub(crate) async fn step(&mut self) -> Result<()> {
        let ttl = self.context.db.timings.lease_ttl;
        let too_slow = || Error::Unavailable("the database did not answer in time".to_owned());
        let buckets = tokio::time::timeout(ttl, self.balance()).await.map_err(|_| too_slow())??;
        let owned = Owned { buckets, is_in_contact: true };
        self.owned.send_if_modified(|known| std::mem::replace(known, owned) != *known);
        Ok(())
    }

    async fn balance(&mut self) -> Result<Vec<BucketLease>> {
        let Context { db, node_id, notifier, .. } = self.context.as_ref();
        if self.renewed_at.is_none_or(|then| then.elapsed() >= db.timings.lease_ttl / 5) {
            membership::renew_node(db, node_id, &self.address).await?;
            if self.renewed_at.replace(Instant::now()).is_none() {
                notifier.wake(Topic::Ownership);
            }
        }
        let membership = membership::read(db).await?;
        let moves = moves_for(node_id, &membership);
        let mut buckets = moves.keep;
        let kept = buckets.len();
        for lease in &moves.release {
            buckets::release(db, *lease).await?;
        }
        for seen in &moves.take {
            let taken = buckets::take(db, node_id, *seen).await?;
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
            notifier.wake(Topic::Ownership);
        }
        buckets.sort_by_key(|lease| lease.bucket);
        Ok(buckets)
    }
}
