//! Runs one job to its end, whatever that is.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use icesweep_cleanup::journal::JournalError;
use icesweep_cleanup::{self as cleanup, Error, Mode, Report};
use icesweep_lake::storage::Access;
use icesweep_lake::{self as lake, Traffic, catalog};
use icesweep_proto::v1::attempt::Outcome;
use icesweep_proto::v1::job::Work;
use icesweep_proto::v1::{CompleteRequest, Failure, Job, ProcessWork};
use icesweep_proto::{fit_message, time};
use icesweep_runtime::now_ms;
use icesweep_runtime::trace::SpanRef;
use icesweep_settings::{Action, Properties, Settings, cause_chain, duration};

use crate::attempt::{Attempt, Stop};
use crate::journal::RemoteJournal;
use crate::link::Link;
use crate::tasks::RemoteTasks;
use crate::telemetry::{self, METRICS};
use crate::{inspections, wire};

/// How long a job that is cut short gets to settle the batch that it is deleting. After that, the table's next job does.
const STOP_GRACE: Duration = Duration::from_millis(250);
/// Clocks that differ by more are worth an operator's attention.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(60);

enum End {
    /// With what it has to say.
    Done(Box<CompleteRequest>),
    Failed(Failure, String),
    Stopped,
}

/// `None` if there is nothing to report, since the job is no longer this worker's.
pub(crate) async fn run(job: Job, attempt: Arc<Attempt>, link: Link, access: Access) -> Option<CompleteRequest> {
    let lease = attempt.lease;
    let (id, number) = (lease.job_id, lease.attempt);
    let table = job.source.as_ref().map(|source| source.name.clone()).unwrap_or_default();
    let action = match &job.work {
        Some(Work::Process(work)) => work.action.clone(),
        Some(Work::Task(work)) => work.action.clone(),
        _ => "errand".to_owned(),
    };
    let (span, start_ms, task) = (SpanRef::parse(&job.traceparent), now_ms(), (lease.task != 0).then_some(lease.task));
    let trace = span.as_ref().map(SpanRef::trace_id);
    if !lease.errand {
        tracing::info!(process = %id, attempt = number, task, table, action, trace, "job started");
        attempt.report.begin("loading the table", 0);
    }
    let end = supervise(job, attempt.clone(), link, access).await;
    if let Some(span) = span {
        let parent = task.map_or(span.attempt(number), |task| telemetry::export_task(span, (task, number), start_ms));
        telemetry::export_stages(parent, &attempt.report.phased_stages(), now_ms());
    }

    let mut request = CompleteRequest { lease: Some(lease), ..Default::default() };
    let (outcome, message) = match (end, attempt.stop_reason()) {
        (End::Done(results), _) => {
            request = CompleteRequest { lease: Some(lease), awaits_tasks: attempt.report.awaits_tasks(), ..*results };
            request.rest = attempt.report.idle().map(wire::idle);
            (Outcome::Succeeded, String::new())
        }
        (End::Failed(failure, message), _) => {
            request.set_failure(failure);
            (Outcome::Failed, fit_message(&message))
        }
        (End::Stopped, Some(Stop::Cancelled)) => (Outcome::Canceled, String::new()),
        (End::Stopped, Some(Stop::Paused)) => (Outcome::HandedBack, "deleting was paused".to_owned()),
        (End::Stopped, Some(Stop::Shutdown) | None) => (Outcome::HandedBack, "the worker was shut down".to_owned()),
        (End::Stopped, Some(Stop::Revoked)) => {
            tracing::warn!(process = %id, attempt = number, task, table, action, trace, "job stopped: its lease was lost");
            METRICS.lease_losses.with_label_values::<&str>(&[]).inc();
            return None;
        }
    };
    if outcome == Outcome::Failed {
        tracing::warn!(process = %id, attempt = number, task, table, action, trace, error = message, "job failed");
    } else if !lease.errand {
        tracing::info!(
            process = %id,
            attempt = number,
            task,
            table,
            action,
            trace,
            outcome = outcome.as_str_name(),
            "job ended"
        );
    }
    if let Ok(action) = action.parse().map(Action::name) {
        METRICS.attempts.with_label_values(&[action, &outcome.as_str_name().to_ascii_lowercase()]).inc();
        METRICS.durations.with_label_values(&[action]).observe((now_ms() - start_ms).max(0) as f64 / 1e3);
    }
    Some(CompleteRequest { outcome: outcome.into(), message, summary: attempt.report.summary(), ..request })
}

/// Each job has a thread of its own, so that neither its CPU work nor its panic can reach the heartbeat.
async fn supervise(job: Job, attempt: Arc<Attempt>, link: Link, access: Access) -> End {
    let runtime = tokio::runtime::Handle::current();
    let thread = tokio::task::spawn_blocking(move || {
        runtime.block_on(async {
            let out_of_grace = async {
                attempt.must_end().await;
                tokio::time::sleep(STOP_GRACE).await;
            };
            tokio::select! {
                result = execute(job, attempt.clone(), link, access) => result.map_or_else(|error| end_of(&error), |results| End::Done(Box::new(results))),
                () = out_of_grace => End::Stopped,
            }
        })
    });
    match thread.await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(end) => end,
        Err(Ok(panic)) => {
            End::Failed(Failure::Unspecified, format!("the job panicked: {}", panic_text(panic.as_ref())))
        }
        Err(Err(_)) => End::Stopped,
    }
}

async fn execute(job: Job, attempt: Arc<Attempt>, link: Link, access: Access) -> cleanup::Result<CompleteRequest> {
    let now_ms = agreed_now_ms(job.claim_time.map(time::epoch_ms), &attempt.report);
    let source = job.source.unwrap_or_default();
    let (config, table) = (source.catalog.as_ref().map(wire::catalog_config), wire::table_name(&source));
    let (catalog_name, catalog_properties) =
        config.clone().map(|config| (config.name, config.properties)).unwrap_or_default();
    let policies: Vec<_> = job.policies.into_iter().map(|policy| (policy.target, policy.settings)).collect();
    let settings = Settings::new(&job.settings, &Properties::new(), &catalog_properties).with_policies(&policies);
    if !table.table.is_empty() && !settings.table_filter()?.allows(&table.to_string()) {
        let reason = format!("table {} is left out by discovery.include or discovery.exclude", source.name);
        return Err(Error::Refused(reason));
    }
    let access = Access {
        traffic: Arc::new(Traffic::new(&catalog_name, &settings, telemetry::count_storage_request)?),
        ..access
    };
    let _counter = RequestCounter(access.traffic.clone(), attempt.report.clone());
    let catalog = catalog::connect(config.as_ref(), &access).await?;
    let tasks = RemoteTasks::of(job.work.as_ref(), &attempt, &link);
    let journal = Arc::new(RemoteJournal::new(attempt.clone(), link, tasks));
    let mut run = cleanup::Job {
        process_id: attempt.lease.job_id,
        mode: Mode::DryRun,
        overrides: job.settings,
        policies,
        catalog_properties,
        now_ms,
        storage: catalog.storage(&table),
        table,
        catalog,
        access,
        journal: journal.clone(),
        report: attempt.report.clone(),
    };
    match job.work {
        Some(Work::Process(work)) => {
            let action: Action =
                work.action.parse().map_err(|error| Error::Refused(format!("{error}; is this worker out of date?")))?;
            run.mode = mode_of(&work);
            run.run(action).await.map(|()| CompleteRequest::default())
        }
        Some(Work::Task(work)) => {
            run.mode = Mode::Asked;
            let result = run.run_task(&work.terms, &work.work).await?;
            Ok(CompleteRequest { task_result: result, ..Default::default() })
        }
        Some(Work::Errand(kind)) => {
            let result = inspections::run(kind.try_into().unwrap_or_default(), &run, &journal).await?;
            Ok(CompleteRequest { errand_result: Some(result), ..Default::default() })
        }
        None => Err(inspections::unknown_work()),
    }
}

/// The earlier of this worker's clock and the database's, so that one which is ahead makes nothing look old.
fn agreed_now_ms(database_ms: Option<i64>, report: &Report) -> i64 {
    let own_ms = now_ms();
    let database_ms = database_ms.unwrap_or(own_ms);
    let difference = Duration::from_secs(own_ms.abs_diff(database_ms) / 1_000);
    if difference > CLOCK_TOLERANCE {
        let side = if own_ms > database_ms { "ahead of" } else { "behind" };
        let note =
            format!("the worker's clock is {} {side} the database's; the earlier counts", duration::format(difference));
        tracing::warn!("{note}");
        report.note("clocks", note);
    }
    own_ms.min(database_ms)
}

/// Puts the counts of requests to object stores into the summary, however the job ends.
struct RequestCounter(Arc<Traffic>, Arc<Report>);

impl Drop for RequestCounter {
    fn drop(&mut self) {
        let counts = self.0.counts();
        if counts.iter().any(|(_, count)| *count > 0) {
            counts.iter().for_each(|(kind, count)| self.1.note(&format!("requests-{kind}"), count));
        }
    }
}

fn mode_of(work: &ProcessWork) -> Mode {
    match work {
        ProcessWork { dry_run: true, .. } => Mode::DryRun,
        ProcessWork { source_process_id: 0, scheduled: true, .. } => Mode::Scheduled,
        ProcessWork { source_process_id: 0, .. } => Mode::Asked,
        _ => Mode::ApplyPlan,
    }
}

fn end_of(error: &Error) -> End {
    let failure = match error {
        Error::Journal(JournalError::Stopped) => return End::Stopped,
        Error::Lake(lake::Error::NoSuchTable(_)) => Failure::NoSuchTable,
        Error::Damage(_) => Failure::Damage,
        _ if error.is_retryable() => Failure::Retryable,
        _ => Failure::Unspecified,
    };
    End::Failed(failure, cause_chain(error))
}

fn panic_text(panic: &(dyn Any + Send)) -> &str {
    panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or_else(|| panic.downcast_ref::<&str>().copied())
        .unwrap_or("no message")
}
