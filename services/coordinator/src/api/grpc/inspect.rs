//! Has a worker read a lake while the caller waits.

use icesweep_proto::v1::attempt::Outcome;
use icesweep_proto::v1::{Catalog, Errand as InspectionKind, ErrandResult, Failure};
use icesweep_settings::Properties;
use tokio::time::Instant;

use crate::api::grpc::state::{Api, stopping};
use crate::api::views;
use crate::cluster::membership;
use crate::cluster::notifier::Topic;
use crate::db::queries;
use crate::dispatch::inspections;
use crate::error::{Error, Result};
use crate::inventory::inspection_queue::{self, NewInspection};

impl Api {
    pub(super) async fn discover(&self, name: &str) -> Result<Catalog> {
        self.run_inspection(InspectionKind::Discover, (name, "", ""), Properties::new()).await?;
        views::catalogs::describe(&self.db, queries::catalogs::get(&self.db, name).await?).await
    }

    /// `address` is a catalog, a namespace and a table.
    pub(super) async fn run_inspection(
        &self,
        kind: InspectionKind,
        address: (&str, &str, &str),
        settings: Properties,
    ) -> Result<ErrandResult> {
        let inspection_id = self.ids.next().await?;
        let mut listener = self.notifier.listen(Topic::Work);
        inspection_queue::add(
            &self.db,
            &NewInspection { inspection_id, kind, address, settings, foreground_node: self.foreground_node() },
        )
        .await?;
        self.notifier.wake(Topic::Inspection);
        let mut worker_seen = Instant::now();
        loop {
            match inspections::result(&self.db, inspection_id).await? {
                Some(end) if end.outcome() == Outcome::Succeeded => return Ok(end.errand_result.unwrap_or_default()),
                Some(end) if end.failure() == Failure::NoSuchTable => return Err(Error::NotFound(end.message)),
                Some(end) => return Err(Error::Precondition(end.message)),
                None if !membership::live_workers(&self.db).await?.is_empty() => worker_seen = Instant::now(),
                None if worker_seen.elapsed() > self.db.timings.lease_ttl => {
                    return Err(Error::Precondition(
                        "only a worker can read a lake, and none is running; start icesweep-worker".to_owned(),
                    ));
                }
                None => {}
            }
            self.stopping.run_until_cancelled(listener.wait(self.poll_interval())).await.ok_or_else(stopping)?;
        }
    }
}
