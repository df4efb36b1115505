//! Conversions for protobuf's time types.

use pbjson_types::{Duration, Timestamp};

pub fn timestamp(epoch_ms: i64) -> Timestamp {
    Timestamp { seconds: epoch_ms.div_euclid(1_000), nanos: (epoch_ms.rem_euclid(1_000) * 1_000_000) as i32 }
}

pub fn epoch_ms(timestamp: Timestamp) -> i64 {
    timestamp.seconds.saturating_mul(1_000).saturating_add(i64::from(timestamp.nanos) / 1_000_000)
}

/// An unset or negative duration counts as zero.
pub fn duration(duration: Option<Duration>) -> std::time::Duration {
    duration.and_then(|duration| duration.try_into().ok()).unwrap_or_default()
}
