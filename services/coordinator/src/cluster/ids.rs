//! Snowflake ids: 41 bits of milliseconds since 2018, 10 of machine id and 12 of sequence.
//!
//! No id is handed out unless its machine id and timestamp lie in a range that the database gave this generator.
//! A clock that steps back therefore delays ids, and never repeats one.

use std::time::Duration;

use snowflake_rs::{STANDARD_EPOCH, SnowFlakeId};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::cluster::machines::{self, IdRange};
use crate::db::pool::Db;
use crate::error::{Error, Result};

const RANGE_MS: i64 = 10_000;
const TIMESTAMP_SHIFT: u32 = 22;
/// How long a caller waits for a clock that has stepped back, before it is told to try elsewhere.
const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Ids {
    node_id: String,
    db: Db,
    lease: Mutex<Option<Lease>>,
}

struct Lease {
    range: IdRange,
    generator: SnowFlakeId,
    last_used_ms: i64,
}

impl Ids {
    pub(crate) fn new(node_id: &str, db: &Db) -> Self {
        Ids { node_id: node_id.to_owned(), db: db.clone(), lease: Mutex::new(None) }
    }

    /// May use the database, so it must not be called inside a transaction.
    pub(crate) async fn next(&self) -> Result<i64> {
        let deadline = Instant::now() + PATIENCE;
        let mut slot = self.lease.lock().await;
        loop {
            let now_ms = chrono::Utc::now().timestamp_millis();
            match slot.as_mut().filter(|lease| now_ms <= lease.range.until_ms) {
                Some(lease) => match lease.generate(now_ms) {
                    Some(id) => return Ok(id),
                    None if Instant::now() < deadline => tokio::time::sleep(Duration::from_millis(5)).await,
                    None => {
                        return Err(Error::Unavailable(
                            "this coordinator's clock has stepped back; ids wait for it".to_owned(),
                        ));
                    }
                },
                None => {
                    let last = slot.as_ref().map(|lease| lease.range);
                    let range = machines::reserve_ids(&self.db, &self.node_id, last, now_ms, now_ms + RANGE_MS).await?;
                    match slot.as_mut().filter(|lease| lease.range.machine_id == range.machine_id) {
                        Some(lease) => lease.range = range,
                        None => *slot = Some(Lease::new(range)),
                    }
                }
            }
        }
    }

    /// Frees the machine id for the next coordinator.
    pub(crate) async fn release(&self) -> Result<()> {
        let Some(lease) = self.lease.lock().await.take() else { return Ok(()) };
        machines::release_ids(&self.db, &self.node_id, lease.range, lease.last_used_ms).await
    }
}

impl Lease {
    fn new(range: IdRange) -> Self {
        Lease { range, generator: SnowFlakeId::new(range.machine_id, STANDARD_EPOCH), last_used_ms: range.after_ms }
    }

    fn generate(&mut self, now_ms: i64) -> Option<i64> {
        // The generator would overflow on a time before its epoch.
        if now_ms < STANDARD_EPOCH as i64 {
            return None;
        }
        let id = i64::try_from(self.generator.generate_id().ok()?).ok()?;
        let at_ms = (id >> TIMESTAMP_SHIFT) + STANDARD_EPOCH as i64;
        (self.range.after_ms < at_ms && at_ms <= self.range.until_ms).then(|| {
            self.last_used_ms = at_ms;
            id
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lease(from_now_ms: std::ops::Range<i64>) -> (Lease, i64) {
        let now = chrono::Utc::now().timestamp_millis();
        (
            Lease::new(IdRange {
                machine_id: 1023,
                after_ms: now + from_now_ms.start,
                until_ms: now + from_now_ms.end,
            }),
            now,
        )
    }

    #[test]
    fn an_id_holds_its_time_and_machine() {
        let (mut lease, now) = lease(-1..3_600_000);
        let id = lease.generate(now).unwrap();
        assert_eq!((id >> 12) & 0x3ff, 1023);
        assert!((now..now + 3_600_000).contains(&lease.last_used_ms));
    }

    #[test]
    fn no_id_is_made_outside_the_range() {
        for range in [3_600_000..7_200_000, -7_200_000..-3_600_000] {
            let (mut lease, now) = lease(range);
            assert_eq!(lease.generate(now), None);
        }
    }
}
