//! A task is a part of a rewrite that any worker can claim. Later attempts at its process commit it.

/// Its plan is still being saved.
pub(crate) const DRAFT: &str = "DRAFT";
pub(crate) const WAITING: &str = "WAITING";
pub(crate) const RUNNING: &str = "RUNNING";
pub(crate) const WRITTEN: &str = "WRITTEN";
pub(crate) const COMMITTED: &str = "COMMITTED";
pub(crate) const OVERTAKEN: &str = "OVERTAKEN";
pub(crate) const FAILED: &str = "FAILED";
pub(crate) const CANCELED: &str = "CANCELED";
pub(crate) const OPEN: [&str; 2] = [WAITING, RUNNING];
/// No other job may touch the files of such a task's latest claim.
pub(crate) const WITH_FILES: [&str; 2] = [RUNNING, WRITTEN];

/// Each commit reads the table's manifests, and may make a writer repeat its own.
const COMMITS_PER_PLAN: i64 = 10;
/// The longer finished work waits, the likelier a writer overtakes it.
const LONGEST_WAIT_MS: i64 = 300_000;

/// Counts of one process's tasks.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct TaskCounts {
    pub all: i64,
    pub open: i64,
    /// Without those that commit last.
    pub written: i64,
}

impl TaskCounts {
    pub(crate) fn is_commit_due(self, since_last_ms: i64) -> bool {
        let is_batch = self.written * COMMITS_PER_PLAN >= self.all || since_last_ms >= LONGEST_WAIT_MS;
        self.open == 0 || (self.written > 0 && is_batch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_waits_for_a_tenth_of_the_tasks_or_five_minutes_or_the_end() {
        let cases = [
            (90, 10, 0, true),
            (91, 9, 299_999, false),
            (99, 1, 300_000, true),
            (9, 0, 999_999, false),
            (0, 0, 0, true),
        ];
        for (open, written, since_last_ms, is_due) in cases {
            assert_eq!(TaskCounts { all: 100, open, written }.is_commit_due(since_last_ms), is_due, "{open} {written}");
        }
    }
}
