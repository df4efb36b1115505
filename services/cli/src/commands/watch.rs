//! Waits for a process, showing its progress on standard error.

use std::time::Duration;

use anyhow::Result;
use icesweep_proto::v1::{Process, WatchProcessRequest};
use icesweep_runtime::client::is_transient;
use tokio::time::timeout;

use super::progress::{LINE_INTERVAL, Progress};
use crate::client::Client;

/// The job goes on while coordinators restart, so the watch does too.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(120);

pub async fn until_finished(client: &Client, process_id: i64) -> Result<Process> {
    let mut client = client.clone();
    let mut progress = Progress::new();
    client.on_detach(format!(
        "the process goes on: follow it with `icesweep process watch {process_id}`, or stop it with \
         `icesweep process cancel {process_id}`"
    ));
    loop {
        let mut changes =
            client.call(async |api| api.processes().watch_process(WatchProcessRequest { process_id }).await).await?;
        client.patience = OUTAGE_PATIENCE;
        loop {
            match timeout(LINE_INTERVAL, changes.message()).await {
                Ok(Ok(Some(process))) if process.status().is_finished() => return Ok(process),
                Ok(Ok(Some(process))) => progress.update(&process),
                Ok(Err(status)) if !is_transient(&status) && status.code() != tonic::Code::Internal => {
                    return Err(client.explain(&status));
                }
                Ok(_) => break,
                Err(_) => {}
            }
            progress.tick();
        }
    }
}
