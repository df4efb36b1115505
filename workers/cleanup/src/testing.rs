//! Builders for the unit tests of decisions.

use chrono::NaiveDateTime;
use icesweep_lake::metadata::{MAIN_BRANCH, Metadata, Snapshot, SnapshotRef};
use icesweep_settings::{Properties, Settings};

pub(crate) fn properties(pairs: &[(&str, &str)]) -> Properties {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

/// Settings for one run, each given without `prefix`.
pub(crate) fn settings(prefix: &str, pairs: &[(&str, &str)]) -> Settings {
    let run = pairs.iter().map(|(name, value)| (format!("{prefix}{name}"), value.to_string())).collect();
    Settings::new(&icesweep_settings::check_overrides(&run).unwrap(), &Properties::new(), &Properties::new())
}

/// Takes `2024-03-10`, `2024-03-10 12:00` or `2024-03-10 12:00:00.001`, in UTC.
pub(crate) fn ms(time: &str) -> i64 {
    let whole = format!("{time}{}", "0000-00-00 00:00:00".get(time.len()..).unwrap_or_default());
    NaiveDateTime::parse_from_str(&whole, "%Y-%m-%d %H:%M:%S%.f").unwrap().and_utc().timestamp_millis()
}

/// A table whose `main` has one snapshot at each of `times`. Their ids count from 1.
pub(crate) fn history(times: &[i64]) -> Metadata {
    let mut metadata = Metadata::default();
    for (snapshot_id, timestamp_ms) in (1..).zip(times.iter().copied()) {
        let parent_snapshot_id = metadata.current_snapshot_id.replace(snapshot_id);
        metadata.snapshots.push(Snapshot { snapshot_id, parent_snapshot_id, timestamp_ms, ..Snapshot::default() });
        metadata.refs.insert(MAIN_BRANCH.to_owned(), SnapshotRef { snapshot_id, ..SnapshotRef::default() });
    }
    metadata
}
