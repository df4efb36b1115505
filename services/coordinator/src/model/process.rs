//! A process is one action on one table, from the moment it is queued until it has finished.

use icesweep_settings::Action;

use crate::model::parameters::Parameters;

/// Amoro's UNKNOWN says only that the row was handed to some engine, as SUBMITTED does.
const AMORO_UNKNOWN: &str = "UNKNOWN";
/// The statuses in which a process needs a live attempt.
pub(crate) const STARTED: [Status; 3] = [Status::Submitted, Status::Running, Status::Canceling];
pub(crate) const ACTIVE: [Status; 4] = [Status::Pending, Status::Submitted, Status::Running, Status::Canceling];
pub(crate) const FINISHED: [Status; 5] =
    [Status::Success, Status::Failed, Status::Canceled, Status::Killed, Status::Closed];

/// The `ready_at` of a rewrite that waits for another's tasks. It stands in no queue, so it holds up nothing behind it.
pub(crate) const BLOCKED: i64 = i64::MAX;

pub(crate) struct NewProcess {
    pub process_id: i64,
    pub table_id: i64,
    pub parameters: Parameters,
    pub scheduled: bool,
    /// The name of whoever asked for it.
    pub requester: Option<String>,
    /// The span of the call that asked for it.
    pub traceparent: Option<String>,
    pub request_id: Option<String>,
    pub foreground_node: Option<String>,
}

#[derive(Default)]
pub(crate) struct ProcessFilter {
    pub table_id: Option<i64>,
    pub catalog: Option<String>,
    pub process_type: Option<String>,
    pub statuses: Vec<Status>,
    pub since_ms: Option<i64>,
    /// The create time and id of the last process on the page before.
    pub after: Option<(i64, i64)>,
}

/// The values of `process_type` for the actions that write files.
pub(crate) fn rewrite_types() -> impl Iterator<Item = String> {
    Action::ALL.into_iter().filter(|action| action.is_rewrite()).map(Action::process_type)
}

/// As rows may spell them.
pub(crate) fn status_names(statuses: &[Status]) -> impl Iterator<Item = &'static str> {
    let unknown = statuses.contains(&Status::Submitted).then_some(AMORO_UNKNOWN);
    statuses.iter().copied().map(Status::name).chain(unknown)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    /// Plain SQL has written a status that icesweep does not know.
    Unrecognized,
    Pending,
    Submitted,
    Running,
    Canceling,
    Success,
    Failed,
    Canceled,
    Killed,
    Closed,
}

impl Status {
    /// As the database and the API spell it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Status::Unrecognized => "",
            Status::Pending => "PENDING",
            Status::Submitted => "SUBMITTED",
            Status::Running => "RUNNING",
            Status::Canceling => "CANCELING",
            Status::Success => "SUCCESS",
            Status::Failed => "FAILED",
            Status::Canceled => "CANCELED",
            Status::Killed => "KILLED",
            Status::Closed => "CLOSED",
        }
    }

    pub(crate) fn from_name(name: &str) -> Self {
        if name == AMORO_UNKNOWN {
            return Status::Submitted;
        }
        ACTIVE.into_iter().chain(FINISHED).find(|status| status.name() == name).unwrap_or(Status::Unrecognized)
    }

    pub(crate) fn is_finished(self) -> bool {
        FINISHED.contains(&self)
    }
}
