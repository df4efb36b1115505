//! What a Flink job needs in order to restart: its newest committed checkpoint, and its uncommitted manifests.

use std::collections::BTreeMap;

use icesweep_lake::metadata::{Metadata, Snapshot};
use icesweep_settings::{Settings, duration, names};

use crate::Result;

const CHECKPOINT_ID: &str = "flink.max-committed-checkpoint-id";
const JOB_ID_LENGTH: usize = 32;

pub(crate) struct FlinkHolds<'a> {
    /// Each job's newest checkpoint for each of its sinks, unless it is past the retention.
    pub checkpoints: Vec<(&'a str, &'a Snapshot)>,
    oldest_ms: i64,
}

impl<'a> FlinkHolds<'a> {
    pub(crate) fn of(metadata: &'a Metadata, settings: &Settings, now_ms: i64) -> Result<Self> {
        let oldest_ms = now_ms.saturating_sub(duration::millis(settings.duration(&names::FLINK_RETENTION)?));
        let mut newest: BTreeMap<(&str, &str), &Snapshot> = BTreeMap::new();
        for snapshot in metadata.snapshots.iter().filter(|snapshot| snapshot.summary.contains_key(CHECKPOINT_ID)) {
            let field = |name: &str| snapshot.summary.get(name).map_or("", String::as_str);
            let known = newest.entry((field("flink.job-id"), field("flink.operator-id"))).or_insert(snapshot);
            if snapshot.timestamp_ms >= known.timestamp_ms {
                *known = snapshot;
            }
        }
        let held = newest.into_iter().filter(|(_, snapshot)| snapshot.timestamp_ms >= oldest_ms);
        Ok(FlinkHolds { checkpoints: held.map(|((job, _), snapshot)| (job, snapshot)).collect(), oldest_ms })
    }

    /// True for a temporary manifest of a held job, or a recent one of a job that has yet to commit.
    pub(crate) fn holds_file(&self, name: &str, modified_ms: Option<i64>) -> bool {
        let job = name.split('-').next().unwrap_or_default();
        let is_temporary_manifest =
            job.len() == JOB_ID_LENGTH && job.chars().all(|c| c.is_ascii_hexdigit()) && name.ends_with(".avro");
        self.checkpoints.iter().any(|(job, _)| !job.is_empty() && name.starts_with(job))
            || (is_temporary_manifest && modified_ms >= Some(self.oldest_ms))
    }
}
