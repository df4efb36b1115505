//! One running attempt's standing with the coordinator.
//!
//! A lease is trusted from when the request that renewed it was sent, less a margin, on the monotonic clock. So the
//! worker always stops deleting before any coordinator can give its job to another.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use icesweep_cleanup::Report;
use icesweep_cleanup::journal::JournalError;
use icesweep_proto::v1::{Directive, JobPulse, Lease, Progress};
use tokio::sync::watch;
use tokio::time::Instant;
use tonic::{Code, Status};

const TRUST_MARGIN: Duration = Duration::from_secs(1);

/// Why a job must stop. A later reason outranks an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stop {
    Paused,
    Shutdown,
    Cancelled,
    Revoked,
}

#[derive(Debug, Default)]
struct Standing {
    trusted_until: Option<Instant>,
    /// How often the lease has been renewed after a time in which it could not be trusted.
    term: u64,
    stop: Option<Stop>,
    has_acted: bool,
    has_ended: bool,
}

impl Standing {
    fn is_trusted(&self) -> bool {
        self.trusted_until > Some(Instant::now())
    }
}

pub(crate) struct Attempt {
    pub lease: Lease,
    pub report: Arc<Report>,
    pub started: Instant,
    standing: watch::Sender<Standing>,
    /// The job's progress count at the last heartbeat that was answered.
    reported_ticks: AtomicU64,
}

impl Attempt {
    pub(crate) fn new(lease: Lease) -> Self {
        Attempt {
            lease,
            report: Arc::default(),
            started: Instant::now(),
            standing: watch::Sender::default(),
            reported_ticks: AtomicU64::new(0),
        }
    }

    /// What a heartbeat says about this job, and the progress count to pass to [`Self::heartbeat_answered`].
    pub(crate) fn heartbeat(&self) -> (JobPulse, u64) {
        let stage = self.report.stage();
        let name = if stage.name.is_empty() { "starting" } else { stage.name };
        let progress = Progress { stage: name.to_owned(), done: stage.done as i64, total: stage.total as i64 };
        let advanced = stage.ticks != self.reported_ticks.load(Ordering::Relaxed);
        (JobPulse { lease: Some(self.lease), progress: Some(progress), advanced }, stage.ticks)
    }

    pub(crate) fn heartbeat_answered(&self, ticks: u64) {
        self.reported_ticks.store(ticks, Ordering::Relaxed);
    }

    pub(crate) fn renew(&self, sent_at: Instant, ttl: Duration, directive: Directive) {
        match directive {
            Directive::Unspecified => {
                let until = sent_at + (ttl - TRUST_MARGIN.min(ttl / 4));
                self.standing.send_modify(|standing| {
                    standing.term += u64::from(!standing.is_trusted());
                    standing.trusted_until = standing.trusted_until.max(Some(until));
                });
            }
            Directive::Cancel => self.stop(Stop::Cancelled),
            Directive::Pause => self.stop(Stop::Paused),
            Directive::Revoked => self.stop(Stop::Revoked),
        }
    }

    pub(crate) fn stop(&self, reason: Stop) {
        self.standing.send_modify(|standing| standing.stop = standing.stop.max(Some(reason)));
    }

    /// What a coordinator's refusal means for the job.
    pub(crate) fn refused(&self, status: &Status) -> JournalError {
        if status.code() != Code::Aborted {
            return JournalError::Failed(status.message().to_owned());
        }
        self.stop(Stop::Revoked);
        JournalError::Stopped
    }

    /// Its job is over, and only the report of that is left.
    pub(crate) fn end(&self) {
        self.standing.send_modify(|standing| standing.has_ended = true);
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.standing.borrow().has_ended
    }

    pub(crate) fn stop_reason(&self) -> Option<Stop> {
        self.standing.borrow().stop
    }

    /// Returns when the job must be cut short. One that is paused or cancelled after it began to delete is left to
    /// end by itself, so that it settles its batch and checks what went.
    pub(crate) async fn must_end(&self) {
        let is_urgent = |stop: Stop| matches!(stop, Stop::Shutdown | Stop::Revoked);
        self.until(|standing| standing.stop.is_some_and(|stop| is_urgent(stop) || !standing.has_acted)).await;
    }

    /// Waits until the lease can be trusted. False if the job must stop instead.
    pub(crate) async fn may_act(&self) -> bool {
        self.until(|standing| standing.stop.is_some() || standing.is_trusted()).await;
        self.standing.send_modify(|standing| standing.has_acted |= standing.stop.is_none());
        self.stop_reason().is_none()
    }

    /// `None` unless the job may act now. The number changes with every break in the lease.
    pub(crate) fn lease_term(&self) -> Option<u64> {
        let standing = self.standing.borrow();
        (standing.stop.is_none() && standing.is_trusted()).then_some(standing.term)
    }

    async fn until(&self, condition: impl FnMut(&Standing) -> bool) {
        // The sender is ours, so the channel cannot close.
        let _ = self.standing.subscribe().wait_for(condition).await;
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const TTL: Duration = Duration::from_secs(10);

    #[tokio::test]
    async fn trust_runs_from_the_request_and_ends_a_second_early() {
        let attempt = Attempt::new(Lease::default());
        assert_eq!(attempt.may_act().now_or_never(), None);
        attempt.renew(Instant::now() - Duration::from_secs(9), TTL, Directive::Unspecified);
        assert_eq!(attempt.may_act().now_or_never(), None);
        attempt.renew(Instant::now(), TTL * 1_000, Directive::Unspecified);
        assert_eq!(attempt.may_act().now_or_never(), Some(true));
    }

    #[test]
    fn a_lease_that_lapsed_starts_a_new_term_though_nobody_waited_for_it() {
        let attempt = Attempt::new(Lease::default());
        attempt.renew(Instant::now(), TTL * 1_000, Directive::Unspecified);
        let first = attempt.lease_term().unwrap();
        attempt.renew(Instant::now(), TTL * 1_000, Directive::Unspecified);
        assert_eq!(attempt.lease_term(), Some(first));

        attempt.standing.send_modify(|standing| standing.trusted_until = Some(Instant::now()));
        assert_eq!(attempt.lease_term(), None);
        attempt.renew(Instant::now(), TTL * 1_000, Directive::Unspecified);
        assert_eq!(attempt.lease_term(), Some(first + 1));
    }

    #[tokio::test]
    async fn a_pause_cuts_short_only_a_job_that_has_deleted_nothing() {
        let (idle, deleting) = (Attempt::new(Lease::default()), Attempt::new(Lease::default()));
        deleting.renew(Instant::now(), TTL * 1_000, Directive::Unspecified);
        assert!(deleting.may_act().await);
        [&idle, &deleting].iter().for_each(|attempt| attempt.stop(Stop::Paused));
        assert_eq!((idle.must_end().now_or_never(), deleting.must_end().now_or_never()), (Some(()), None));
    }

    #[tokio::test]
    async fn a_late_renewal_cannot_undo_a_revocation() {
        let attempt = Attempt::new(Lease::default());
        attempt.renew(Instant::now(), TTL, Directive::Revoked);
        attempt.renew(Instant::now(), TTL, Directive::Unspecified);
        attempt.stop(Stop::Shutdown);
        assert_eq!((attempt.may_act().await, attempt.stop_reason()), (false, Some(Stop::Revoked)));
    }
}
