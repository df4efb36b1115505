//! Has a worker read a lake while the caller waits.

use icesweep_proto::v1::attempt::Outcome;
use icesweep_proto::v1::{Errand, ErrandResult, Failure};
use icesweep_settings::Properties;
use tokio::time::Instant;

use super::{Api, stopping};
use crate::error::{Error, Result};
use crate::store::NewErrand;
use crate::wakes::Topic;

impl Api {
    /// `address` is a catalog, a namespace and a table.
    pub(super) async fn run_errand(
        &self,
        kind: Errand,
        address: (&str, &str, &str),
        settings: Properties,
    ) -> Result<ErrandResult> {
        let errand_id = self.ids.next().await?;
        let mut wakes = self.wakes.listen(Topic::Work);
        self.store
            .add_errand(&NewErrand { errand_id, kind, address, settings, foreground_node: self.foreground_node() })
            .await?;
        self.wakes.wake(Topic::Errand);
        let mut worker_seen = Instant::now();
        loop {
            match self.store.errand_result(errand_id).await? {
                Some(end) if end.outcome() == Outcome::Succeeded => return Ok(end.errand_result.unwrap_or_default()),
                Some(end) if end.failure() == Failure::NoSuchTable => return Err(Error::NotFound(end.message)),
                Some(end) => return Err(Error::Precondition(end.message)),
                None if !self.store.live_workers().await?.is_empty() => worker_seen = Instant::now(),
                None if worker_seen.elapsed() > self.store.timings.lease_ttl => {
                    return Err(Error::Precondition(
                        "only a worker can read a lake, and none is running; start icesweep-worker".to_owned(),
                    ));
                }
                None => {}
            }
            self.stopping.run_until_cancelled(wakes.wait(self.poll_interval())).await.ok_or_else(stopping)?;
        }
    }
}
