//! A worker and a real coordinator, with faults injected into the disk.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use icesweep_coordinator::{Config, Coordinator, Role};
use icesweep_lake::storage::{Child, FileStat, Found, LocalDisk, Skip, Storage, Transfer};
use icesweep_lake::{Place, Result};
use icesweep_proto::v1::cluster_service_client::ClusterServiceClient;
use icesweep_proto::v1::process::Status;
use icesweep_proto::v1::process_service_client::ProcessServiceClient;
use icesweep_proto::v1::{GetClusterStatusRequest, Process, SubmitProcessRequest, WatchProcessRequest};
use icesweep_runtime::client::Coordinators;
use icesweep_runtime::credentials::Credentials;
use icesweep_sample::{SampleTable, now_ms};
use tokio_util::sync::CancellationToken;

use crate::{Options, Worker};

/// Can read, and panics at anything else.
struct BrittleDisk {
    before_walking: Box<dyn Fn() + Send + Sync>,
}

fn snap() -> ! {
    panic!("snap {}", "é".repeat(500_000))
}

#[async_trait]
impl Storage for BrittleDisk {
    async fn read(&self, file: &Place) -> Result<Vec<u8>> {
        LocalDisk.read(file).await
    }
    async fn read_start(&self, file: &Place, length: u64) -> Result<Vec<u8>> {
        LocalDisk.read_start(file, length).await
    }
    async fn stat(&self, files: Vec<Place>) -> Result<Vec<Option<FileStat>>> {
        LocalDisk.stat(files).await
    }
    async fn children(&self, folder: &Place) -> Result<Option<Vec<Child>>> {
        LocalDisk.children(folder).await
    }
    fn walk(&self, _: &Place, _: Skip) -> BoxStream<'static, Result<Vec<Found>>> {
        (self.before_walking)();
        snap()
    }
    async fn create(&self, _: &Place, _: Vec<u8>) -> Result<bool> {
        snap()
    }
    async fn replace(&self, _: &Place, _: Vec<u8>) -> Result<()> {
        snap()
    }
    async fn delete(&self, _: Vec<Place>) -> Vec<Result<()>> {
        snap()
    }
    async fn move_files(&self, _: Vec<(Place, Place)>) -> Vec<Result<Transfer>> {
        snap()
    }
    async fn copy_files(&self, _: Vec<(Place, Place)>) -> Vec<Result<Transfer>> {
        snap()
    }
    async fn remove_empty_folders(&self, _: &Place) {
        snap()
    }
}

async fn run(coordinators: &Coordinators, action: &str, table: &SampleTable) -> Process {
    let connect = async |connection| Ok(tonic::Response::new(ProcessServiceClient::new(connection)));
    let mut client = coordinators.call_once(Duration::MAX, connect).await.unwrap();
    let request =
        SubmitProcessRequest { table: table.folder.display().to_string(), action: action.into(), ..Default::default() };
    let mut process = client.submit_process(request).await.unwrap().into_inner();
    let mut changes =
        client.watch_process(WatchProcessRequest { process_id: process.process_id }).await.unwrap().into_inner();
    while let Some(next) = changes.message().await.unwrap() {
        process = next;
    }
    process
}

/// Returns the coordinator, to keep it alive, and the way to it.
async fn start(folder: &Path, disk: BrittleDisk) -> (Coordinator, Coordinators) {
    let config = Config {
        node_id: "node".into(),
        role: Role::Foreground,
        database_url: format!("sqlite:{}/record.db", folder.display()),
        redis_url: None,
        options: icesweep_coordinator::Options::foreground(),
    };
    let mut coordinator = Coordinator::start(config).await.unwrap();
    let door = coordinator.open_private_door().await.unwrap();
    let coordinators = Coordinators::new(&door.address.to_string(), Credentials::of_token(&door.key)).unwrap();
    let mut worker = Worker::new("worker".into(), coordinators.clone(), &Options::default());
    worker.access.disk = Arc::new(disk);
    tokio::spawn(worker.run(CancellationToken::new()));
    (coordinator, coordinators)
}

async fn last_heartbeat_ms(coordinators: &Coordinators) -> i64 {
    let ask =
        async |connection| ClusterServiceClient::new(connection).get_cluster_status(GetClusterStatusRequest {}).await;
    let status = coordinators.call_once(Duration::MAX, ask).await.unwrap();
    status.workers.first().and_then(|worker| worker.heartbeat_time).map_or(0, |time| time.seconds * 1_000)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panic_fails_one_job_and_the_worker_carries_on() {
    let folder = tempfile::tempdir().unwrap();
    let table = SampleTable::create(&folder.path().join("t"), now_ms()).unwrap();
    let (_coordinator, coordinators) = start(folder.path(), BrittleDisk { before_walking: Box::new(|| ()) }).await;

    let failed = run(&coordinators, "clean-orphan-files", &table).await;
    assert_eq!((failed.status(), failed.retry_number), (Status::Failed, 0));
    assert!(failed.fail_message.starts_with("the job panicked: snap éé"));
    assert_eq!(failed.fail_message.chars().count(), 4_000);
    assert_eq!(run(&coordinators, "expire-snapshots", &table).await.status(), Status::Success);
}

/// The runtime has one thread, so a job that held it would stop every heartbeat.
#[tokio::test]
async fn heartbeats_go_on_while_a_job_never_yields() {
    let folder = tempfile::tempdir().unwrap();
    let table = SampleTable::create(&folder.path().join("t"), now_ms()).unwrap();
    let (stuck, released) = (CancellationToken::new(), CancellationToken::new());
    let (in_job, until) = (stuck.clone(), released.clone());
    let hold_the_thread = move || {
        in_job.cancel();
        let start = std::time::Instant::now();
        while !until.is_cancelled() {
            assert!(start.elapsed() < Duration::from_secs(60), "no heartbeat came");
            std::thread::sleep(Duration::from_millis(10));
        }
    };
    let (_coordinator, coordinators) =
        start(folder.path(), BrittleDisk { before_walking: Box::new(hold_the_thread) }).await;

    let await_a_heartbeat = async {
        stuck.cancelled().await;
        let since = now_ms();
        while last_heartbeat_ms(&coordinators).await <= since {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        released.cancel();
    };
    let (process, ()) = tokio::join!(run(&coordinators, "clean-orphan-files", &table), await_a_heartbeat);
    assert!(process.fail_message.starts_with("the job panicked: snap"), "{}", process.fail_message);
    assert_eq!(process.attempts.len(), 1);
}
