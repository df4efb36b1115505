//! The calls that workers make.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use icesweep_proto::time;
use icesweep_proto::v1::worker_service_server::WorkerService;
use icesweep_proto::v1::*;
use tokio::time::Instant;
use tonic::{Request, Response};

use crate::api::checks::checked_id;
use crate::api::grpc::state::{Api, Reply, stopping};
use crate::cluster::membership;
use crate::cluster::notifier::Topic;
use crate::dispatch::claims::{self, Capacity};
use crate::dispatch::tasks::splits;
use crate::dispatch::{attempts, completion, journal};
use crate::error::{Error, Result};
use crate::inventory::discovery;
use crate::inventory::freshness::{self, Discoveries};
use crate::model::abilities::Abilities;

const MAX_JOBS_PER_CLAIM: i32 = 64;
const MAX_ITEMS: usize = 1_000;
/// So that one table whose row a frozen peer has locked does not hold up the worker's other leases.
const HEARTBEATS_AT_ONCE: usize = 4;
/// Well within a worker's patience for one call.
const LONGEST_WAIT_FOR_DISCOVERY: Duration = Duration::from_secs(5);

#[tonic::async_trait]
impl WorkerService for Api {
    async fn claim(&self, request: Request<ClaimRequest>) -> Reply<ClaimResponse> {
        let request = request.into_inner();
        let worker_id = worker_id(&request.worker_id)?;
        at_most("running", &request.running)?;
        let within = |capacity: i32| capacity.clamp(0, MAX_JOBS_PER_CLAIM) as usize;
        at_most("actions", &request.actions)?;
        let capacity = Capacity {
            processes: within(request.process_capacity),
            inspections: within(request.errand_capacity),
            takes_task: request.task_capacity > 0,
            abilities: Abilities::of(&request.actions),
        };
        // A frozen worker's claim must end before its leases do, or it would be handed its own lost job.
        let deadline = Instant::now() + time::duration(request.wait).min(self.db.timings.lease_ttl / 2);
        let mut listener = self.notifier.listen(if capacity.processes > 0 { Topic::Work } else { Topic::Inspection });
        loop {
            let jobs = claims::claim(
                &self.db,
                &self.turns,
                worker_id,
                &capacity,
                &request.running,
                self.foreground_node().as_deref(),
            )
            .await?;
            let time_left = deadline.saturating_duration_since(Instant::now());
            if !jobs.is_empty() || time_left.is_zero() {
                return Ok(Response::new(ClaimResponse { jobs }));
            }
            self.stopping
                .run_until_cancelled(listener.wait(time_left.min(self.poll_interval())))
                .await
                .ok_or_else(stopping)?;
        }
    }

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Reply<HeartbeatResponse> {
        let request = request.into_inner();
        let worker_id = worker_id(&request.worker_id)?;
        at_most("jobs", &request.jobs)?;
        let heartbeats: Vec<_> =
            request.jobs.iter().map(|heartbeat| attempts::heartbeat(&self.db, heartbeat)).collect();
        let directives =
            futures::stream::iter(heartbeats).buffered(HEARTBEATS_AT_ONCE).map_ok(i32::from).try_collect().await?;
        membership::touch_worker(&self.db, worker_id, request.concurrency).await?;
        Ok(Response::new(HeartbeatResponse { ttl: Some(self.db.timings.lease_ttl.into()), directives }))
    }

    async fn open_table(&self, request: Request<OpenTableRequest>) -> Reply<OpenTableResponse> {
        let OpenTableRequest { lease, table, swept_locations } = request.into_inner();
        at_most("swept_locations", &swept_locations)?;
        let opened =
            attempts::open_table(&self.db, lease.unwrap_or_default(), &table.unwrap_or_default(), &swept_locations)
                .await;
        Ok(Response::new(opened?))
    }

    async fn await_discovery(&self, request: Request<AwaitDiscoveryRequest>) -> Reply<AwaitDiscoveryResponse> {
        at_most("folders", &request.get_ref().folders)?;
        at_most("vanished_table_ids", &request.get_ref().vanished_table_ids)?;
        let deadline = Instant::now() + (self.db.timings.lease_ttl / 2).min(LONGEST_WAIT_FOR_DISCOVERY);
        let mut listener = self.notifier.listen(Topic::Work);
        let (demand, renewal) = attempts::demand_discovery(&self.db, request.get_ref()).await?;
        loop {
            let Discoveries { awaited, gaps } = freshness::discoveries_for(&self.db, &demand).await?;
            let (done, time_left) = (awaited.is_empty(), deadline.saturating_duration_since(Instant::now()));
            for name in &awaited {
                if !freshness::is_discovering(&self.db.pool, name, self.foreground_node().as_deref()).await? {
                    freshness::discover_soon(&self.db, name, self.ids.next().await?, self.foreground_node()).await?;
                    self.notifier.wake(Topic::Inspection);
                }
            }
            if done || time_left.is_zero() {
                let ask_time = Some(time::timestamp(demand.asked_at));
                return Ok(Response::new(AwaitDiscoveryResponse { renewal: Some(renewal), done, ask_time, gaps }));
            }
            let woken = listener.wait(time_left.min(self.poll_interval()));
            self.stopping.run_until_cancelled(woken).await.ok_or_else(stopping)?;
        }
    }

    async fn report_damage(&self, request: Request<ReportDamageRequest>) -> Reply<ReportDamageResponse> {
        attempts::report_damage(&self.db, request.get_ref()).await?;
        Ok(Response::new(ReportDamageResponse {}))
    }

    async fn read_journal(&self, request: Request<ReadJournalRequest>) -> Reply<ReadJournalResponse> {
        Ok(Response::new(journal::read_journal(&self.db, request.get_ref()).await?))
    }

    async fn journal(&self, request: Request<JournalRequest>) -> Reply<JournalResponse> {
        Ok(Response::new(journal::record_batch(&self.db, request.into_inner()).await?))
    }

    async fn settle(&self, request: Request<SettleRequest>) -> Reply<SettleResponse> {
        Ok(Response::new(SettleResponse { renewal: Some(journal::settle_batch(&self.db, request.get_ref()).await?) }))
    }

    async fn give_trash(&self, request: Request<GiveTrashRequest>) -> Reply<GiveTrashResponse> {
        journal::give_trash(&self.db, request.into_inner()).await?;
        Ok(Response::new(GiveTrashResponse {}))
    }

    async fn save_tasks(&self, request: Request<SaveTasksRequest>) -> Reply<SaveTasksResponse> {
        at_most("tasks", &request.get_ref().tasks)?;
        splits::save(&self.db, request.into_inner()).await?;
        self.notifier.wake(Topic::Work);
        Ok(Response::new(SaveTasksResponse {}))
    }

    async fn read_tasks(&self, request: Request<ReadTasksRequest>) -> Reply<ReadTasksResponse> {
        Ok(Response::new(splits::read(&self.db, request.into_inner()).await?))
    }

    async fn settle_tasks(&self, request: Request<SettleTasksRequest>) -> Reply<SettleTasksResponse> {
        splits::settle(&self.db, request.into_inner()).await?;
        Ok(Response::new(SettleTasksResponse {}))
    }

    async fn report_tables(&self, request: Request<ReportTablesRequest>) -> Reply<ReportTablesResponse> {
        let ReportTablesRequest { lease, tables } = request.into_inner();
        at_most("tables", &tables)?;
        discovery::report_tables(&self.db, lease.unwrap_or_default(), &tables).await?;
        Ok(Response::new(ReportTablesResponse {}))
    }

    async fn sight_tables(&self, request: Request<SightTablesRequest>) -> Reply<SightTablesResponse> {
        let SightTablesRequest { lease, tables } = request.into_inner();
        at_most("tables", &tables)?;
        Ok(Response::new(SightTablesResponse {
            stale: discovery::observe_tables(&self.db, lease.unwrap_or_default(), &tables).await?,
        }))
    }

    async fn list_unseen_tables(&self, request: Request<ListUnseenTablesRequest>) -> Reply<ListUnseenTablesResponse> {
        let ListUnseenTablesRequest { lease, after_table_id } = request.into_inner();
        Ok(Response::new(discovery::unseen_tables(&self.db, lease.unwrap_or_default(), after_table_id).await?))
    }

    async fn complete(&self, request: Request<CompleteRequest>) -> Reply<CompleteResponse> {
        completion::complete(&self.db, request.get_ref()).await?;
        self.notifier.wake(Topic::Work);
        Ok(Response::new(CompleteResponse {}))
    }

    async fn batch_complete(&self, request: Request<BatchCompleteRequest>) -> Reply<BatchCompleteResponse> {
        at_most("requests", &request.get_ref().requests)?;
        let stale = completion::complete_all(&self.db, &request.get_ref().requests).await?;
        self.notifier.wake(Topic::Work);
        Ok(Response::new(BatchCompleteResponse { stale }))
    }

    async fn leave(&self, request: Request<LeaveRequest>) -> Reply<LeaveResponse> {
        completion::dismiss_worker(&self.db, worker_id(&request.get_ref().worker_id)?, "the worker was shut down")
            .await?;
        self.notifier.wake(Topic::Work);
        Ok(Response::new(LeaveResponse {}))
    }
}

fn worker_id(id: &str) -> Result<&str> {
    checked_id("worker_id", id)?.ok_or_else(|| Error::Invalid("worker_id is required".to_owned()))
}

fn at_most<T>(field: &str, items: &[T]) -> Result<()> {
    (items.len() <= MAX_ITEMS)
        .then_some(())
        .ok_or_else(|| Error::Invalid(format!("{field} holds at most {MAX_ITEMS} items")))
}
