//! Waits for a process, showing its progress on standard error.

use std::time::Duration;

use anyhow::Result;
use icesweep_proto::v1::{Process, WatchProcessRequest};
use icesweep_runtime::client::is_transient;
use tokio::time::{Instant, timeout};

use super::process_view;
use crate::client::Client;
use crate::output::remark;

/// The job goes on while coordinators restart, so the watch does too.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(120);
/// A run that is over sooner than this prints no progress at all.
const LINE_INTERVAL: Duration = Duration::from_secs(1);

pub async fn until_finished(client: &Client, process_id: i64) -> Result<Process> {
    let mut client = client.clone();
    let (mut shown, mut latest, mut shown_at) = (String::new(), String::new(), Instant::now());
    loop {
        let mut changes =
            client.call(async |api| api.processes().watch_process(WatchProcessRequest { process_id }).await).await?;
        client.patience = OUTAGE_PATIENCE;
        loop {
            match timeout(LINE_INTERVAL, changes.message()).await {
                Ok(Ok(Some(process))) if process.status().is_finished() => return Ok(process),
                Ok(Ok(Some(process))) => latest = line(&process),
                Ok(Err(status)) if !is_transient(&status) && status.code() != tonic::Code::Internal => {
                    return Err(client.explain(&status));
                }
                Ok(_) => break,
                Err(_) => {}
            }
            if latest != shown && shown_at.elapsed() >= LINE_INTERVAL {
                remark(&latest);
                (shown, shown_at) = (latest.clone(), Instant::now());
            }
        }
    }
}

fn line(process: &Process) -> String {
    let doing = match &process.progress {
        Some(progress) => process_view::progress(progress),
        None if process.fail_message.is_empty() => "waiting for a worker, or for the table".to_owned(),
        None => format!("waiting for retry {} after: {}", process.retry_number, process.fail_message),
    };
    format!("process {} {}: {doing}", process.process_id, process.status().as_str_name())
}
