//! The claim and heartbeat loops, and the drain at shutdown.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytesize::ByteSize;
use icesweep_lake::catalog::SecretSources;
use icesweep_lake::manifest::ManifestCache;
use icesweep_lake::storage::{Access, LocalDisk};
use icesweep_proto::time;
use icesweep_proto::v1::attempt::Outcome;
use icesweep_proto::v1::{ClaimRequest, CompleteRequest, HeartbeatRequest, Job, Lease, LeaveRequest};
use icesweep_runtime::client::Coordinators;
use icesweep_settings::{Action, cause_chain};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::attempt::{Attempt, Stop};
use crate::completions::Completions;
use crate::execute;
use crate::link::Link;
use crate::telemetry::METRICS;

/// Inspections have their own slots, so that a discovery never waits behind long cleanups.
const INSPECTION_SLOTS: usize = 4;
const CLAIM_WAIT: Duration = Duration::from_secs(5);
const SHORT_CLAIM_WAIT: Duration = Duration::from_millis(250);
/// Assumed until a coordinator has said.
const USUAL_TTL: Duration = Duration::from_secs(10);
/// A heartbeat also carries progress and brings cancellations.
const BUSY_HEARTBEAT: Duration = Duration::from_millis(500);
const DRAIN_PATIENCE: Duration = Duration::from_secs(2);

/// The flags that `icesweep-worker` and `icesweep serve` share.
#[derive(Debug, Clone, clap::Args)]
#[group(id = "worker-options")]
pub struct Options {
    /// How many processes and tasks to run at once. Tasks leave one slot free, unless there is only one.
    #[arg(long, env = "ICESWEEP_CONCURRENCY", value_name = "N", default_value_t = Options::default().concurrency, value_parser = clap::value_parser!(u16).range(1..=256))]
    pub concurrency: u16,
    /// A folder for the paths in large manifests, which spares reading them again. Losing it costs only time.
    /// [default: none; for `icesweep serve`, cache in the data directory]
    #[arg(long, env = "ICESWEEP_CACHE_DIR", value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    /// How large that folder may grow. 0 turns the cache off.
    #[arg(long, env = "ICESWEEP_CACHE_SIZE", value_name = "SIZE", default_value_t = Options::default().cache_size)]
    pub cache_size: ByteSize,
    /// A catalog may refer to this worker's variables that start with this, as ${env:NAME}. Empty for none.
    #[arg(long, env = "ICESWEEP_SECRET_ENV_PREFIX", value_name = "PREFIX", default_value_t = Options::default().secret_env_prefix)]
    pub secret_env_prefix: String,
    /// A catalog may refer to the files in this folder, as ${file:NAME}. [default: none]
    #[arg(long, env = "ICESWEEP_SECRET_DIR", value_name = "DIR")]
    pub secret_dir: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Options {
            concurrency: 4,
            cache_dir: None,
            cache_size: ByteSize::gib(1),
            secret_env_prefix: "ICESWEEP_SECRET_".to_owned(),
            secret_dir: None,
        }
    }
}

pub struct Worker {
    id: String,
    concurrency: usize,
    link: Link,
    completions: Completions,
    pub(crate) access: Access,
    skips_work: bool,
    /// An attempt stays here until the coordinator has heard of its end, so that no claim brings it again.
    running: Mutex<Vec<Arc<Attempt>>>,
    running_changed: Notify,
    tasks: TaskTracker,
    ready: watch::Sender<bool>,
}

impl Worker {
    pub fn new(id: String, coordinators: Coordinators, options: &Options) -> Self {
        let link = Link(coordinators);
        let cache =
            options.cache_dir.clone().map(|folder| Arc::new(ManifestCache::new(folder, options.cache_size.as_u64())));
        let secrets =
            SecretSources { env_prefix: options.secret_env_prefix.clone(), folder: options.secret_dir.clone() };
        METRICS.slots.set(options.concurrency.into());
        Worker {
            id,
            concurrency: options.concurrency.into(),
            completions: Completions::start(link.clone()),
            link,
            access: Access { cache, secrets: Arc::new(secrets), ..Access::new(Arc::new(LocalDisk)) },
            skips_work: false,
            running: Mutex::default(),
            running_changed: Notify::new(),
            tasks: TaskTracker::new(),
            ready: watch::Sender::new(false),
        }
    }

    /// Reports every job as done without running it. For measuring a coordinator, never for a real cluster.
    pub fn without_work(self) -> Self {
        Worker { skips_work: true, ..self }
    }

    /// True while a coordinator answers.
    pub fn readiness(&self) -> watch::Receiver<bool> {
        self.ready.subscribe()
    }

    /// Works until `stop`, then hands its jobs back.
    pub async fn run(self, stop: CancellationToken) {
        let worker = Arc::new(self);
        tracing::info!(worker = worker.id, concurrency = worker.concurrency, "worker started");
        let work = async { tokio::join!(worker.heartbeats(), worker.claims(false), worker.claims(true)) };
        stop.run_until_cancelled(work).await;
        worker.ready.send_replace(false);
        if timeout(DRAIN_PATIENCE, worker.drain()).await.is_err() && !worker.running().is_empty() {
            tracing::warn!("no coordinator took the jobs back; they run again when their leases end");
        }
        tracing::info!("worker stopped");
    }

    async fn drain(&self) {
        self.running().iter().for_each(|attempt| attempt.stop(Stop::Shutdown));
        self.tasks.close();
        self.tasks.wait().await;
        // This also hands back a job whose claim was cut off before its reply.
        let leave = self.link.call(async |mut client| client.leave(LeaveRequest { worker_id: self.id.clone() }).await);
        if let Err(status) = leave.await {
            tracing::warn!(error = status.message(), "could not take leave");
        }
    }

    async fn claims(self: &Arc<Self>, for_inspections: bool) {
        let slots = if for_inspections { INSPECTION_SLOTS } else { self.concurrency };
        let mut failures = 0;
        loop {
            // Jobs that end together are then replaced by one claim.
            tokio::task::yield_now().await;
            let changed = self.running_changed.notified();
            let attempts = self.running().clone();
            let running: Vec<Lease> = attempts.iter().map(|attempt| attempt.lease).collect();
            let own: Vec<_> = attempts.iter().filter(|attempt| attempt.lease.errand == for_inspections).collect();
            let free = free_slots(slots, own.len(), own.iter().filter(|attempt| attempt.has_ended()).count()) as i32;
            if free == 0 {
                changed.await;
                continue;
            }
            let (process_capacity, errand_capacity) = if for_inspections { (0, free) } else { (free, 0) };
            let tasks = own.iter().filter(|attempt| attempt.lease.task != 0 && !attempt.has_ended()).count();
            let task_capacity = process_capacity.min(task_slots(slots).saturating_sub(tasks) as i32);
            // The next task has to wait for the end of a claim that can take none.
            let wait = if process_capacity > 0 && task_capacity == 0 { SHORT_CLAIM_WAIT } else { CLAIM_WAIT };
            let request = ClaimRequest {
                worker_id: self.id.clone(),
                process_capacity,
                errand_capacity,
                running,
                wait: Some(wait.into()),
                actions: Action::ALL.map(|action| action.name().to_owned()).into(),
                task_capacity,
            };
            match self.link.call_once(CLAIM_WAIT * 3, async |mut client| client.claim(request).await).await {
                Ok(response) => {
                    failures = 0;
                    response.jobs.into_iter().for_each(|job| self.start(job));
                }
                Err(_) => {
                    failures += 1;
                    self.link.0.back_off(failures).await;
                }
            }
        }
    }

    fn start(self: &Arc<Self>, job: Job) {
        let attempt = Arc::new(Attempt::new(job.lease.unwrap_or_default()));
        self.running().push(attempt.clone());
        let slots_taken = f64::from(!attempt.lease.errand);
        METRICS.running.add(slots_taken);
        self.running_changed.notify_waiters();
        let worker = self.clone();
        self.tasks.spawn(async move {
            let end = match worker.skips_work {
                true => {
                    Some(CompleteRequest { lease: job.lease, outcome: Outcome::Succeeded.into(), ..Default::default() })
                }
                false => execute::run(job, attempt.clone(), worker.link.clone(), worker.access.clone()).await,
            };
            attempt.end();
            METRICS.running.sub(slots_taken);
            worker.running_changed.notify_waiters();
            if let Some(end) = end {
                worker.completions.send(end).await;
            }
            worker.running().retain(|other| other.lease != attempt.lease);
            worker.running_changed.notify_waiters();
        });
    }

    async fn heartbeats(&self) {
        let (mut ttl, mut failures) = (USUAL_TTL, 0);
        loop {
            let sent_at = Instant::now();
            let answer = self.heartbeat(sent_at, ttl).await;
            METRICS.connected.set(f64::from(answer.is_ok()));
            match answer {
                Ok(granted) => {
                    (ttl, failures) = (granted, 0);
                    if !self.ready.send_replace(true) {
                        tracing::info!("connected to a coordinator");
                    }
                    self.wait_for_next_heartbeat(sent_at, ttl).await;
                }
                Err(status) => {
                    failures += 1;
                    self.ready.send_replace(false);
                    if failures == 1 {
                        let error =
                            std::error::Error::source(&status).map_or_else(|| status.message().to_owned(), cause_chain);
                        tracing::warn!(error, "a heartbeat failed; trying each coordinator in turn");
                    }
                    // Capped, so that a lease is renewed within the grace that follows an outage.
                    let _ = timeout(ttl / 5, self.link.0.back_off(failures)).await;
                }
            }
        }
    }

    async fn wait_for_next_heartbeat(&self, last: Instant, ttl: Duration) {
        loop {
            let changed = self.running_changed.notified();
            let interval = if self.running().is_empty() { ttl / 5 } else { BUSY_HEARTBEAT.min(ttl / 5) };
            if tokio::time::timeout_at(last + interval, changed).await.is_err() {
                return;
            }
        }
    }

    /// Returns how long leases last.
    async fn heartbeat(&self, sent_at: Instant, ttl: Duration) -> Result<Duration, tonic::Status> {
        let mut attempts = self.running().clone();
        // A job that has only just been claimed has its whole lease, and a heartbeat costs a transaction.
        attempts.retain(|attempt| attempt.started.elapsed() >= ttl / 100);
        let (jobs, ticks): (Vec<_>, Vec<_>) = attempts.iter().map(|attempt| attempt.heartbeat()).unzip();
        let request = HeartbeatRequest { worker_id: self.id.clone(), concurrency: self.concurrency as i32, jobs };
        let response = self.link.call_once(ttl * 3 / 10, async |mut client| client.heartbeat(request).await).await?;
        let ttl = time::duration(response.ttl).max(Duration::from_millis(100));
        for ((attempt, ticks), directive) in attempts.iter().zip(ticks).zip(&response.directives) {
            attempt.heartbeat_answered(ticks);
            attempt.renew(sent_at, ttl, crate::wire::directive(*directive));
        }
        Ok(ttl)
    }

    fn running(&self) -> MutexGuard<'_, Vec<Arc<Attempt>>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Slots are refilled while the ends of their last jobs are being reported. A single slot keeps strict turns.
fn free_slots(slots: usize, held: usize, ended: usize) -> usize {
    (slots + ended.min(slots.saturating_sub(1))).saturating_sub(held)
}

/// One slot is kept from tasks, so that a long rewrite holds up no cleanup.
fn task_slots(slots: usize) -> usize {
    slots.saturating_sub(1).max(1)
}

#[cfg(test)]
mod tests {
    use super::free_slots;

    #[test]
    fn ended_jobs_free_their_slots_but_cannot_pile_up() {
        assert_eq!(
            [(0, 0), (4, 0), (4, 2), (4, 4), (7, 7)].map(|(held, ended)| free_slots(4, held, ended)),
            [4, 0, 2, 3, 0]
        );
        assert_eq!(free_slots(1, 1, 1), 0);
    }
}
