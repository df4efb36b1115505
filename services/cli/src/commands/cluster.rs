use anyhow::Result;
use icesweep_proto::v1::{Bucket, ClusterStatus, GetClusterStatusRequest, PauseClusterRequest, ResumeClusterRequest};

use crate::args::{ClusterCommand, PauseScope};
use crate::client::Client;
use crate::input;
use crate::output::{Format, Grid, joined, remark};

pub async fn run(client: &Client, command: ClusterCommand, format: Format) -> Result<()> {
    let status = match command {
        ClusterCommand::Status => {
            let status =
                client.call(async |api| api.cluster().get_cluster_status(GetClusterStatusRequest {}).await).await?;
            return Ok(format.print(
                &status,
                [nodes(&status, format), buckets(&status), workers(&status, format), pauses(&status, format)],
            )?);
        }
        ClusterCommand::Pause { scope, reason } => {
            let (catalog, table) = names(scope);
            let request = PauseClusterRequest { catalog, table, reason: reason.unwrap_or_default() };
            client.call(async |api| api.cluster().pause_cluster(request.clone()).await).await?
        }
        ClusterCommand::Resume(scope) => {
            let (catalog, table) = names(scope);
            let request = ResumeClusterRequest { catalog, table };
            client.call(async |api| api.cluster().resume_cluster(request.clone()).await).await?
        }
    };
    if status.pauses.is_empty() {
        remark("nothing is paused");
    }
    Ok(format.print(&status, [pauses(&status, format)])?)
}

fn names(scope: PauseScope) -> (String, String) {
    (scope.catalog.unwrap_or_default(), scope.table.as_deref().map(input::table).unwrap_or_default())
}

fn nodes(status: &ClusterStatus, format: Format) -> Grid {
    let mut grid = Grid::with_heading(&["COORDINATOR", "ADDRESS", "STARTED", "BUCKETS"]);
    for node in status.nodes.iter().cloned() {
        grid.push([node.node_id, node.address, format.when(node.start_time), node.bucket_count.to_string()]);
    }
    grid
}

fn buckets(status: &ClusterStatus) -> Grid {
    let mut grid = Grid::with_heading(&["BUCKET", "OWNER", "EPOCH"]);
    for Bucket { number, node_id, epoch, .. } in status.buckets.iter().cloned() {
        grid.push([number.to_string(), if node_id.is_empty() { "-".to_owned() } else { node_id }, epoch.to_string()]);
    }
    grid
}

fn workers(status: &ClusterStatus, format: Format) -> Grid {
    let mut grid = Grid::with_heading(&["WORKER", "STARTED", "LAST SEEN", "SLOTS", "PROCESSES"]);
    for worker in status.workers.iter().cloned() {
        let slots = format!("{}/{}", worker.process_ids.len(), worker.concurrency);
        grid.push([
            worker.worker_id,
            format.when(worker.start_time),
            format.when(worker.heartbeat_time),
            slots,
            joined(worker.process_ids),
        ]);
    }
    grid
}

fn pauses(status: &ClusterStatus, format: Format) -> Grid {
    if status.pauses.is_empty() {
        return Grid::default();
    }
    let mut grid = Grid::with_heading(&["PAUSED", "SINCE", "REASON"]);
    for pause in &status.pauses {
        let what = match (pause.catalog.as_str(), pause.table.as_str()) {
            ("", "") => "everything".to_owned(),
            (catalog, "") => format!("catalog {catalog}"),
            (_, table) => format!("table {table}"),
        };
        grid.push([what, format.when(pause.create_time), pause.reason.clone()]);
    }
    grid
}
