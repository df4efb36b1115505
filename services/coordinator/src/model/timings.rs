//! The durations that the flags set.

use std::time::Duration;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Timings {
    pub lease_ttl: Duration,
    pub stall_timeout: Duration,
    /// The wait before the first retry. Each later one waits twice as long.
    pub retry_backoff: Duration,
    pub discovery_interval: Duration,
    pub history_retention: Duration,
}
