//! One rewrite on many workers. An attempt plans and saves tasks, each task writes and verifies some groups, and later
//! attempts commit the tasks that have finished.

mod committing;
mod running;
mod splitting;
mod stored;

pub(super) use self::committing::{commit_finished, of_earlier_attempt};
pub(crate) use self::running::run;
pub(super) use self::splitting::split;
