//! A coordinator and a worker in this process, talking gRPC over loopback like any others.

use std::fs::File;
use std::time::Duration;

use anyhow::{Result, anyhow};
use icesweep_coordinator::{Config, Coordinator, Options, PrivateDoor, Role};
use icesweep_runtime::process::stop_signal;
use icesweep_worker::Worker;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::args::Serve;
use crate::client::Client;
use crate::data_dir::DataDir;

const BURIAL_INTERVAL: Duration = Duration::from_secs(1);

pub struct Host {
    node_id: String,
    data_dir: DataDir,
    coordinator: Coordinator,
    door: PrivateDoor,
    worker: JoinHandle<()>,
    stop_worker: CancellationToken,
    _sign_of_life: File,
}

pub async fn serve(data_dir: DataDir, options: Serve) -> Result<()> {
    let stop = stop_signal()?;
    let mut lock = data_dir.lock_for_serving().await?;
    let host = Host::start(data_dir, Role::Server, options.coordinator, options.worker).await?;
    lock.publish(&host.door)?;
    stop.run_until_cancelled(host.keep_burying()).await;
    host.stop().await
}

impl Host {
    /// Runs only what `command` asks for. An interrupt cancels that.
    pub async fn for_one_command(data_dir: DataDir, command: impl AsyncFnOnce(&Client) -> Result<()>) -> Result<()> {
        let stop = stop_signal()?;
        let host = Host::start(data_dir, Role::Foreground, Options::foreground(), Default::default()).await?;
        let mut client = Client::at_door(&host.door)?;
        client.is_foreground = true;
        let outcome = tokio::select! {
            outcome = command(&client) => outcome,
            () = stop.cancelled() => Err(anyhow!("interrupted; whatever was running is cancelled")),
            () = host.keep_burying() => Ok(()),
        };
        outcome.and(host.stop().await)
    }

    async fn start(
        data_dir: DataDir,
        role: Role,
        options: Options,
        mut worker: icesweep_worker::Options,
    ) -> Result<Self> {
        worker.cache_dir.get_or_insert_with(|| data_dir.cache());
        let node_id = icesweep_runtime::new_node_id();
        let sign_of_life = data_dir.announce(&node_id)?;
        let config =
            Config { node_id: node_id.clone(), role, database_url: data_dir.database_url(), redis_url: None, options };
        let mut coordinator = Coordinator::start(config).await?;
        let door = coordinator.open_private_door().await?;
        bury(&data_dir, &coordinator).await?;
        let stop_worker = CancellationToken::new();
        let coordinators = Client::at_door(&door)?.coordinators;
        let worker = tokio::spawn(Worker::new(node_id.clone(), coordinators, &worker).run(stop_worker.clone()));
        Ok(Host { node_id, data_dir, coordinator, door, worker, stop_worker, _sign_of_life: sign_of_life })
    }

    /// Another command may die holding a table that this one waits for. Never returns.
    async fn keep_burying(&self) {
        loop {
            tokio::time::sleep(BURIAL_INTERVAL).await;
            if let Err(error) = bury(&self.data_dir, &self.coordinator).await {
                tracing::warn!(error = format!("{error:#}"), "could not clear up after an earlier command");
            }
        }
    }

    async fn stop(self) -> Result<()> {
        self.stop_worker.cancel();
        self.worker.await?;
        let expelled = self.coordinator.expel(&self.node_id).await;
        self.coordinator.stop().await;
        expelled.map(|()| self.data_dir.forget(&self.node_id))
    }
}

async fn bury(data_dir: &DataDir, coordinator: &Coordinator) -> Result<()> {
    for node_id in data_dir.dead_nodes()? {
        coordinator.expel(&node_id).await?;
        data_dir.forget(&node_id);
    }
    Ok(())
}
