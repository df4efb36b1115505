//! `icesweep demo --failover`: a real cluster of child processes, of which half is killed in the middle of a sweep.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use icesweep_coordinator::{Config, Coordinator, Options, Role};
use icesweep_proto::v1::{ClusterStatus, GetClusterStatusRequest, GetProcessRequest, Process, SubmitProcessRequest};
use icesweep_runtime::client::Coordinators;
use icesweep_runtime::credentials::Credentials;
use icesweep_sample::{DAY_MS, SampleTable, now_ms, set_modified};
use icesweep_settings::{Action, names};
use icesweep_worker::Worker;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio_util::sync::CancellationToken;

use super::{Outcome, comparison, measure};
use crate::args::DemoNode;
use crate::client::Client;
use crate::commands::{process, process_view, watch};
use crate::data_dir::DataDir;
use crate::output::{Format, joined, remark};

const ORPHANS: usize = 500;
/// Slow enough to be caught in the act.
const DELETES_A_SECOND: &str = "50";
const LEASE_TTL: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(120);
const TOKEN_VARIABLE: &str = "ICESWEEP_TOKEN";

pub(super) async fn run(folder: &Path, table: &SampleTable, format: Format) -> Result<()> {
    for number in 0..ORPHANS {
        set_modified(&table.plant(&format!("data/failed-{number}.parquet"), 4_096)?, now_ms() - 9 * DAY_MS)?;
    }
    let (before, rows_before) = measure(table).await?;
    let mut cluster = Cluster::start(&folder.join("record")).await?;
    let client = cluster.client.clone();
    let is_up = |status: &ClusterStatus| {
        status.workers.len() == 2 && status.nodes.iter().filter(|node| node.bucket_count == 8).count() == 2
    };
    let status = until("the cluster to form", async || Ok(Some(cluster.status().await?).filter(is_up))).await?;
    remark(&format!("started two coordinators and two workers: {}", shares(&status)));

    let request = SubmitProcessRequest {
        table: table.folder.to_string_lossy().into_owned(),
        action: Action::CleanOrphanFiles.to_string(),
        settings: [(names::DELETE_RATE.name.to_owned(), DELETES_A_SECOND.to_owned())].into(),
        request_id: "failover".to_owned(),
        ..Default::default()
    };
    let process_id = client.call(async |api| api.processes().submit_process(request.clone()).await).await?.process_id;
    remark(&format!("process {process_id} sweeps the table, at {DELETES_A_SECOND} files a second"));
    let look =
        async || client.call(async |api| api.processes().get_process(GetProcessRequest { process_id }).await).await;
    let is_midway = |process: &Process| deleted(process) != "0" || process.status().is_finished();
    let midway = until("the first deletes", async || Ok(Some(look().await?).filter(is_midway))).await?;
    ensure!(!midway.status().is_finished(), "the sweep ended too soon: {}", midway.fail_message);

    let buckets = cluster.status().await?.buckets;
    let owner = &buckets.get(midway.table_id as usize % buckets.len()).context("the table has no bucket")?.node_id;
    let worker = &midway.attempts.last().context("the sweep has no worker")?.worker_id;
    cluster.kill([owner, worker]).await?;
    let killed_at = Instant::now();
    remark(&format!(
        "{} files are gone; kill -9 {worker}, which runs it, and {owner}, which owns its table",
        deleted(&midway)
    ));
    let tell = |news: String| remark(&format!("after {:.1}s {news}", killed_at.elapsed().as_secs_f64()));
    let has_all =
        |status: &ClusterStatus| status.buckets.iter().all(|one| ![owner.as_str(), ""].contains(&one.node_id.as_str()));
    tell(shares(&until("the takeover", async || Ok(Some(cluster.status().await?).filter(has_all))).await?));
    let next =
        until("another attempt", async || Ok(look().await?.attempts.get(midway.attempts.len()).cloned())).await?;
    tell(format!("{} carries on with the same process", next.worker_id));

    let finished = watch::until_finished(&client, process_id).await?;
    process::succeeded(&finished)?;
    let (after, rows_after) = measure(table).await?;
    ensure!(rows_after == rows_before, "the table's rows changed");
    let attempts = process_view::attempts(&finished, format);
    let outcome = Outcome { table: table.folder.clone(), before, after: Some(after), processes: vec![finished] };
    Ok(format
        .print(&outcome, [comparison(&outcome, format), process_view::list(&outcome.processes, format), attempts])?)
}

fn deleted(process: &Process) -> &str {
    process.summary.get("files-deleted").map_or("0", String::as_str)
}

fn shares(status: &ClusterStatus) -> String {
    let owners = status.nodes.iter().filter(|node| node.bucket_count > 0);
    joined(owners.map(|node| format!("{} owns {} buckets", node.node_id, node.bucket_count)))
}

async fn until<T>(what: &str, look: impl AsyncFn() -> Result<Option<T>>) -> Result<T> {
    let started = Instant::now();
    loop {
        if let Some(found) = look().await? {
            return Ok(found);
        }
        ensure!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

struct Cluster {
    children: BTreeMap<String, Child>,
    client: Client,
}

impl Cluster {
    async fn start(record: &Path) -> Result<Self> {
        let secret = uuid::Uuid::new_v4().simple().to_string();
        let spawn = |kind: &str, id: &str, argument: &std::ffi::OsStr| {
            let mut command = Command::new(std::env::current_exe()?);
            command.args(["demo-node", kind, id]).arg(argument).env(TOKEN_VARIABLE, &secret);
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()
        };
        let (mut children, mut addresses) = (BTreeMap::new(), Vec::new());
        for id in ["coordinator-1", "coordinator-2"] {
            let mut child = spawn("coordinator", id, record.as_os_str())?;
            let mut lines = BufReader::new(child.stdout.take().context("a child has no output")?).lines();
            addresses.push(lines.next_line().await?.with_context(|| format!("{id} did not start"))?);
            children.insert(id.to_owned(), child);
        }
        let addresses = addresses.join(",");
        for id in ["worker-1", "worker-2"] {
            children.insert(id.to_owned(), spawn("worker", id, addresses.as_ref())?);
        }
        Ok(Cluster { children, client: Client::remote(&addresses, Credentials::of_token(&format!("admin-{secret}")))? })
    }

    async fn status(&self) -> Result<ClusterStatus> {
        self.client.call(async |api| api.cluster().get_cluster_status(GetClusterStatusRequest {}).await).await
    }

    async fn kill(&mut self, ids: [&String; 2]) -> Result<()> {
        for id in ids {
            self.children.remove(id).with_context(|| format!("{id:?} is none of the demo's"))?.kill().await?;
        }
        Ok(())
    }
}

/// Lives until the demo closes its standard input, which it does however it ends.
pub async fn run_node(node: DemoNode) -> Result<()> {
    let secret = std::env::var(TOKEN_VARIABLE).context("only `icesweep demo --failover` starts this")?;
    let _coordinator = match node {
        DemoNode::Worker { id, addresses } => {
            let coordinators = Coordinators::new(&addresses, Credentials::of_token(&format!("worker-{secret}")))?;
            tokio::spawn(Worker::new(id, coordinators, &Default::default()).run(CancellationToken::new()));
            None
        }
        DemoNode::Coordinator { id, folder } => {
            let mut options = Options { lease_ttl: LEASE_TTL, ..Options::foreground() };
            options.security.tokens = Some(format!("admin demo admin-{secret}, worker demo worker-{secret}"));
            let database_url = DataDir::open(Some(folder))?.database_url();
            let coordinator =
                Coordinator::start(Config { node_id: id, role: Role::Server, database_url, redis_url: None, options })
                    .await?;
            println!("{}", coordinator.address().context("it has no address")?);
            Some(coordinator)
        }
    };
    tokio::task::spawn_blocking(|| std::io::copy(&mut std::io::stdin(), &mut std::io::sink())).await??;
    Ok(())
}
