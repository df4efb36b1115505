//! One job's requests to object stores: how many go at once, how fast, and how many there were.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use icesweep_settings::{SettingError, Settings, names};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

pub(crate) const REQUESTS_AT_ONCE: usize = 16;
/// How many good replies win back a slot that throttling took.
const RECOVERY: usize = 8;

/// The name of each [`RequestKind`].
pub const KINDS: [&str; 4] = ["list", "read", "write", "delete"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RequestKind {
    List,
    Read,
    Write,
    Delete,
}

pub struct Traffic {
    slots: Semaphore,
    withheld: AtomicUsize,
    good_replies: AtomicUsize,
    counts: [AtomicU64; 4],
    requests: Option<Pace>,
    deletes: Option<Pace>,
    on_request: fn(&'static str),
}

impl Default for Traffic {
    fn default() -> Self {
        let (withheld, good_replies, counts) = Default::default();
        Traffic {
            slots: Semaphore::new(REQUESTS_AT_ONCE),
            withheld,
            good_replies,
            counts,
            requests: None,
            deletes: None,
            on_request: |_| {},
        }
    }
}

impl Traffic {
    /// The rate limits are shared with this process's other jobs on `catalog`. `on_request` is told each one's kind.
    pub fn new(catalog: &str, settings: &Settings, on_request: fn(&'static str)) -> Result<Self, SettingError> {
        let pace = |setting: &'static names::Setting| {
            Ok(settings.optional(setting, Settings::count)?.map(|rate| Pace::shared(catalog, setting.name, rate)))
        };
        Ok(Traffic {
            requests: pace(&names::REQUEST_RATE)?,
            deletes: pace(&names::DELETE_RATE)?,
            on_request,
            ..Traffic::default()
        })
    }

    /// Every try counts.
    pub fn counts(&self) -> [(&'static str, u64); 4] {
        std::array::from_fn(|kind| (KINDS[kind], self.counts[kind].load(Ordering::Relaxed)))
    }

    /// Files a second.
    pub(crate) fn delete_rate(&self) -> Option<usize> {
        self.deletes.as_ref().map(|pace| pace.per_second as usize)
    }

    pub(crate) async fn pace_deletes(&self, files: usize) {
        if let Some(pace) = &self.deletes {
            pace.wait(files).await;
        }
    }

    pub(super) async fn admit(&self, kind: RequestKind) -> Slot<'_> {
        // The semaphore is never closed.
        let permit = self.slots.acquire().await.ok();
        if let Some(pace) = &self.requests {
            pace.wait(1).await;
        }
        self.counts[kind as usize].fetch_add(1, Ordering::Relaxed);
        (self.on_request)(KINDS[kind as usize]);
        Slot { traffic: self, permit }
    }
}

pub(super) struct Slot<'a> {
    traffic: &'a Traffic,
    permit: Option<SemaphorePermit<'a>>,
}

impl Slot<'_> {
    /// Each throttled request gives up its slot, down to the last one.
    pub(super) fn release(self, was_throttled: bool) {
        let Traffic { slots, withheld, good_replies, .. } = self.traffic;
        let change =
            |by: fn(usize) -> Option<usize>| withheld.fetch_update(Ordering::Relaxed, Ordering::Relaxed, by).is_ok();
        if was_throttled {
            if change(|count| Some(count + 1).filter(|count| *count < REQUESTS_AT_ONCE)) {
                self.permit.into_iter().for_each(SemaphorePermit::forget);
            }
        } else if good_replies.fetch_add(1, Ordering::Relaxed) % RECOVERY == RECOVERY - 1
            && change(|count| count.checked_sub(1))
        {
            slots.add_permits(1);
        }
    }
}

type NextTurn = Arc<Mutex<Instant>>;

struct Pace {
    per_second: u64,
    next_turn: NextTurn,
}

impl Pace {
    fn shared(catalog: &str, setting: &'static str, per_second: u64) -> Self {
        static TURNS: Mutex<BTreeMap<(String, &str), NextTurn>> = Mutex::new(BTreeMap::new());
        let mut turns = TURNS.lock().unwrap_or_else(PoisonError::into_inner);
        let next_turn = turns.entry((catalog.to_owned(), setting)).or_insert_with(|| Arc::new(Instant::now().into()));
        Pace { per_second, next_turn: next_turn.clone() }
    }

    async fn wait(&self, items: usize) {
        let turn = {
            let mut next = self.next_turn.lock().unwrap_or_else(PoisonError::into_inner);
            let turn = (*next).max(Instant::now());
            *next = turn + Duration::from_secs_f64(items as f64 / self.per_second as f64);
            turn
        };
        tokio::time::sleep_until(turn).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn throttling_narrows_to_one_request_and_good_replies_widen_again() {
        let traffic = Traffic::default();
        for (was_throttled, slots) in [(true, 1), (false, REQUESTS_AT_ONCE)] {
            for _ in 0..200 {
                traffic.admit(RequestKind::Read).await.release(was_throttled);
            }
            assert_eq!(traffic.slots.available_permits(), slots);
        }
        assert_eq!(traffic.counts()[1], ("read", 400));
    }
}
