//! When a duty runs, and what it does with an error.

use std::sync::Arc;

use icesweep_settings::cause_chain;
use tokio::sync::watch;

use crate::background::ownership::Owned;
use crate::cluster::context::Context;
use crate::cluster::notifier::{Listener, Topic};
use crate::error::{Error, Result};
use crate::model::cluster::Authority;

/// Logs an error and goes on, since the next round tries again.
pub(super) fn report<T>(result: Result<T>) -> Option<T> {
    match result {
        Ok(value) => return Some(value),
        Err(Error::BucketLost) => tracing::debug!("left upkeep to a bucket's new owner"),
        Err(error) => tracing::warn!(error = cause_chain(&error), "upkeep failed, and will be tried again"),
    }
    None
}

/// Paces one duty. A round starts at once, and then after each poll interval or as soon as ownership changes.
pub(super) struct Rounds {
    context: Arc<Context>,
    listener: Listener,
    /// `None` in a foreground coordinator.
    owned: Option<watch::Receiver<Owned>>,
    has_started: bool,
    have_buckets_changed: bool,
}

impl Rounds {
    pub(super) fn new(context: Arc<Context>, owned: Option<watch::Receiver<Owned>>) -> Self {
        let listener = context.notifier.listen(Topic::Ownership);
        Rounds { context, listener, owned, has_started: false, have_buckets_changed: false }
    }

    /// Waits for the next round.
    pub(super) async fn next(&mut self) {
        if !std::mem::replace(&mut self.has_started, true) {
            return;
        }
        let owned = &mut self.owned;
        tokio::select! {
            () = self.listener.wait(self.context.poll_interval()) => {}
            Some(Ok(())) = async { Some(owned.as_mut()?.changed().await) } => self.have_buckets_changed = true,
        }
    }

    /// Waits for the next round in which this coordinator has tables to look after.
    pub(super) async fn next_as_owner(&mut self) -> Authority {
        loop {
            self.next().await;
            let Some(owned) = &self.owned else { return Authority::Foreground };
            let buckets = owned.borrow().buckets.clone();
            if !buckets.is_empty() {
                return Authority::Buckets(buckets);
            }
        }
    }

    /// True if buckets have been gained or lost since this was last asked.
    pub(super) fn take_buckets_changed(&mut self) -> bool {
        std::mem::take(&mut self.have_buckets_changed)
    }
}
