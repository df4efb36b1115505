//! Whether a process gets another attempt, and how long it waits for it.

use std::time::Duration;

use crate::model::process::Status;

/// How often a job is tried again after a retryable failure, or a lost lease.
pub(crate) const MAX_RETRIES: i32 = 3;

/// What becomes of a process whose attempt is over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Next {
    Finish(Status),
    /// Wait again, in its old place in the queue, at no cost.
    Requeue,
    /// Use up a retry, at once: the worker is to blame, not the job.
    RetryNow,
    /// Use up a retry, after a backoff.
    RetryLater,
}

impl Next {
    /// What really comes next: a cancellation outranks everything, and a process with no retry left fails.
    pub(crate) fn for_process(self, status: Status, retries_used: i32) -> Next {
        match self {
            _ if status == Status::Canceling => Next::Finish(Status::Canceled),
            Next::RetryNow | Next::RetryLater if retries_used >= MAX_RETRIES => Next::Finish(Status::Failed),
            next => next,
        }
    }

    pub(crate) fn status(self) -> Status {
        if let Next::Finish(status) = self { status } else { Status::Pending }
    }
}

/// The longest wait before the next retry. It doubles with each one that has been used.
pub(crate) fn backoff(first: Duration, retries_used: i32) -> Duration {
    first * (1 << retries_used.clamp(0, MAX_RETRIES))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_stop_at_the_cap_and_a_cancellation_outranks_them() {
        let (failed, canceled) = (Next::Finish(Status::Failed), Next::Finish(Status::Canceled));
        for (wanted, status, retries_used, expected) in [
            (Next::RetryLater, Status::Running, 0, Next::RetryLater),
            (Next::RetryLater, Status::Running, 2, Next::RetryLater),
            (Next::RetryLater, Status::Running, 3, failed),
            (Next::RetryNow, Status::Running, 2, Next::RetryNow),
            (Next::RetryNow, Status::Submitted, i32::MAX, failed),
            (Next::Requeue, Status::Running, 3, Next::Requeue),
            (Next::Finish(Status::Success), Status::Running, 3, Next::Finish(Status::Success)),
            (Next::Requeue, Status::Canceling, 0, canceled),
            (Next::RetryNow, Status::Canceling, 3, canceled),
            (Next::Finish(Status::Success), Status::Canceling, 0, canceled),
        ] {
            assert_eq!(wanted.for_process(status, retries_used), expected, "{wanted:?} {status:?} {retries_used}");
        }
    }

    #[test]
    fn each_retry_waits_twice_as_long() {
        // Plain SQL can write any retry number.
        for (retries_used, seconds) in [(-7, 5), (0, 5), (1, 10), (2, 20), (i32::MAX, 40)] {
            assert_eq!(backoff(Duration::from_secs(5), retries_used).as_secs(), seconds, "{retries_used}");
        }
    }
}
