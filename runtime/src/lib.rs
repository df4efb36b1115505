//! What every icesweep binary needs: logs, traces, metrics, shutdown, probes, and a client that fails over.
//!
//! This crate is part of those programs, and is not meant as a library.

pub mod client;
pub mod credentials;
mod crypto;
pub mod logs;
pub mod metrics;
pub mod probes;
pub mod process;
pub mod text;
pub mod trace;

use std::time::Duration;

use icesweep_settings::duration::{self, DAY};

/// A name for this coordinator or worker that is new at each start, so that no earlier life can be taken for it.
pub fn new_node_id() -> String {
    let host: String = gethostname::gethostname().to_string_lossy().chars().take(63).collect();
    format!("{host}-{}-{:06x}", std::process::id(), rand::random::<u32>() >> 8)
}

/// Between half of `delay` and all of it, so that those who failed together do not come back together.
pub fn jitter(delay: Duration) -> Duration {
    delay.mul_f64(rand::random_range(0.5..=1.0))
}

pub fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, duration::millis)
}

/// Parses a flag that holds a duration.
pub fn duration_flag(text: &str) -> Result<Duration, String> {
    let span = duration::parse(text).map_err(|error| error.to_string())?;
    let is_sane = !span.is_zero() && span <= 36_500 * DAY;
    is_sane.then_some(span).ok_or_else(|| "expected more than 0 and at most 100 years".to_owned())
}
