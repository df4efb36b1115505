//! One suite, run on all three real databases. Time is moved by editing rows, never by waiting.
//!
//! `tests/run` starts the servers and sets `TEST_POSTGRES_URL` and `TEST_MYSQL_URL`.

/// Makes three tests of each `async fn(&Bench)`.
macro_rules! on_every_database {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use crate::tests::Bench;

            #[tokio::test(flavor = "multi_thread")]
            async fn sqlite() {
                super::$name(&Bench::new(None).await).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs a PostgreSQL server"]
            async fn postgres() {
                super::$name(&Bench::new(Some("TEST_POSTGRES_URL")).await).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs a MariaDB server"]
            async fn mysql() {
                super::$name(&Bench::new(Some("TEST_MYSQL_URL")).await).await;
            }
        }
    )*};
}

mod cluster;
mod discovery;
mod guards;
mod journal;
mod queue;
mod repair;
mod tasks;

use icesweep_proto::v1::attempt::Outcome;
use icesweep_proto::v1::process::Status;
use icesweep_proto::v1::{CompleteRequest, Failure, Job, Lease};
use icesweep_settings::Action;
use icesweep_settings::duration::{DAY, HOUR};
use sea_orm::{ConnectionTrait, Database};

use crate::api::views;
use crate::cluster::ids::Ids;
use crate::cluster::{buckets, membership};
use crate::db::pool::Db;
use crate::db::queries::tables;
use crate::dispatch::claims::{self, Capacity};
use crate::dispatch::fair_queue::Turns;
use crate::dispatch::{completion, history, recovery};
use crate::model::abilities::Abilities;
use crate::model::cluster::{Authority, BucketLease};
use crate::model::parameters::Parameters;
use crate::model::process::NewProcess;
use crate::model::timings::Timings;
use crate::scheduler::submissions;

/// So long that nothing lapses unless a test makes it.
const TIMINGS: Timings = Timings {
    lease_ttl: HOUR,
    stall_timeout: HOUR,
    retry_backoff: HOUR,
    discovery_interval: HOUR,
    history_retention: DAY,
};

struct Bench {
    db: Db,
    turns: Turns,
    ids: Ids,
    server: Option<String>,
    folder: tempfile::TempDir,
}

async fn empty_database(server: Option<&str>, folder: &tempfile::TempDir) -> String {
    let name = format!("test_{}", uuid::Uuid::new_v4().simple());
    let Some(server) = server else { return format!("sqlite:{}/{name}.db", folder.path().display()) };
    let admin = Database::connect(server).await.unwrap();
    admin.execute_unprepared(&format!("CREATE DATABASE {name}")).await.unwrap();
    format!("{server}/{name}")
}

impl Bench {
    async fn new(server_variable: Option<&str>) -> Self {
        let server = server_variable.map(|name| std::env::var(name).expect(name));
        let folder = tempfile::tempdir().unwrap();
        let db = Db::open(&empty_database(server.as_deref(), &folder).await, None, TIMINGS).await.unwrap();
        Bench { turns: Turns::default(), ids: Ids::new("node", &db), db, server, folder }
    }

    async fn sql(&self, statement: &str) {
        self.db.pool.execute_unprepared(statement).await.unwrap();
    }

    async fn table(&self, name: &str) -> i64 {
        tables::register_path(&self.db, &format!("/lake/{name}")).await.unwrap().unwrap().id()
    }

    async fn new_process(&self, table_id: i64) -> NewProcess {
        let (process_id, parameters) = (self.ids.next().await.unwrap(), Parameters::of(Action::CleanOrphanFiles));
        NewProcess {
            process_id,
            table_id,
            parameters,
            scheduled: false,
            requester: None,
            traceparent: None,
            request_id: None,
            foreground_node: None,
        }
    }

    async fn submit(&self, table_id: i64) -> i64 {
        submissions::submit(&self.db, &self.new_process(table_id).await).await.unwrap()
    }

    async fn claim(&self, worker: &str) -> Vec<Job> {
        claims::claim(&self.db, &self.turns, worker, &capacity(10, 10), &[], None).await.unwrap()
    }

    async fn claim_one(&self, worker: &str) -> Lease {
        let jobs = self.claim(worker).await;
        assert_eq!(jobs.len(), 1, "{jobs:?}");
        jobs[0].lease.unwrap()
    }

    /// Submits a process and claims it.
    async fn start(&self, table_id: i64) -> Lease {
        self.submit(table_id).await;
        self.claim_one("worker").await
    }

    async fn succeed(&self, lease: Lease) {
        completion::complete(&self.db, &completion(lease, Outcome::Succeeded, Failure::Unspecified, "")).await.unwrap();
    }

    /// Its status and retry number.
    async fn standing(&self, process_id: i64) -> (Status, i32) {
        let process = views::processes::get(&self.db, process_id).await.unwrap();
        (process.status(), process.retry_number)
    }

    async fn outcomes(&self, process_id: i64) -> Vec<Outcome> {
        views::processes::get(&self.db, process_id)
            .await
            .unwrap()
            .attempts
            .iter()
            .map(|attempt| attempt.outcome())
            .collect()
    }

    /// Takes every bucket from whoever has it.
    async fn own_all(&self, node_id: &str) -> Authority {
        self.sql("UPDATE cluster_bucket SET lease_until = 0").await;
        let mut leases = Vec::new();
        for row in membership::read(&self.db).await.unwrap().buckets {
            leases.push(
                buckets::take(&self.db, node_id, BucketLease { bucket: row.bucket, epoch: row.epoch })
                    .await
                    .unwrap()
                    .unwrap(),
            );
        }
        Authority::Buckets(leases)
    }

    /// Unless `is_steady`, the coordinator has just come back from an outage.
    async fn reconcile(&self, is_steady: bool) {
        membership::renew_node(&self.db, "node", "").await.unwrap();
        self.sql("UPDATE cluster_node SET steady_at = 1").await;
        if !is_steady {
            self.sql("UPDATE cluster_node SET lease_until = 1").await;
        }
        membership::renew_node(&self.db, "node", "").await.unwrap();
        let owner = self.own_all("node").await;
        let broken = async || {
            let unnoticed = recovery::unnoticed_tables(&self.db, &owner).await.unwrap();
            recovery::tables_to_repair(&self.db, &owner).await.unwrap().into_iter().chain(unnoticed).collect::<Vec<_>>()
        };
        for table_id in broken().await {
            recovery::repair_table(&self.db, &owner, table_id).await.unwrap();
        }
        assert_eq!(broken().await, [0; 0]);
    }

    async fn lapse_leases(&self) {
        self.sql("UPDATE table_lock SET lease_until = 1 WHERE lease_until IS NOT NULL").await;
    }

    /// Ages all finished and unfinished history past its retention, and trims.
    async fn trim_everything(&self) {
        self.sql("UPDATE table_process SET create_time = '2020-01-01 00:00:00.000', finish_time = NULL").await;
        assert!(!history::trim(&self.db, &self.own_all("node").await).await.unwrap());
    }
}

fn completion(lease: Lease, outcome: Outcome, failure: Failure, message: &str) -> CompleteRequest {
    CompleteRequest {
        lease: Some(lease),
        outcome: outcome.into(),
        failure: failure.into(),
        message: message.into(),
        ..Default::default()
    }
}

/// Of a worker of this release.
fn capacity(processes: usize, inspections: usize) -> Capacity {
    let abilities = Abilities::of(&Action::ALL.map(|action| action.name().to_owned()));
    Capacity { processes, inspections, takes_task: true, abilities }
}
