//! Which snapshots and refs stay: Iceberg's retention algorithm, and the holds on top. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use icesweep_lake::metadata::{MAIN_BRANCH, Metadata, RefKind, Removal, Snapshot, SnapshotRef};
use icesweep_settings::duration::millis;
use icesweep_settings::{Settings, names, quote};

use crate::reachability::flink::FlinkHolds;
use crate::{Error, Result};

/// The summary values with which Amoro marks its own commits.
const MAINTENANCE_MARKS: [&str; 3] = ["OPTIMIZE", DATA_EXPIRY_MARK, DANGLING_MARK];
pub(crate) const DATA_EXPIRY_MARK: &str = "DATA_EXPIRATION";
pub(crate) const DANGLING_MARK: &str = "CLEAN_DANGLING_DELETE";
/// Starts the summary key under which Kafka Connect's sink keeps its offsets. Its control topic and group follow.
const KAFKA_OFFSETS: &str = "kafka.connect.offsets.";

/// Why a snapshot stays. Where there are several reasons, the first in this order counts.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reason {
    Current,
    History,
    Branch(String),
    Tag(String),
    FlinkJob(String),
    KafkaConnect(String),
    LastCommit,
    Unplanned,
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reason::Current => write!(formatter, "the current snapshot"),
            Reason::History => write!(formatter, "the retention"),
            Reason::Branch(name) => write!(formatter, "branch {name}"),
            Reason::Tag(name) => write!(formatter, "tag {name}"),
            Reason::FlinkJob(job) => write!(formatter, "the newest checkpoint of Flink job {job}"),
            Reason::KafkaConnect(group) => write!(formatter, "the newest offsets of Kafka Connect's {group}"),
            Reason::LastCommit => write!(formatter, "the last commit that was not maintenance"),
            Reason::Unplanned => write!(formatter, "the plan"),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Retention {
    pub retained: BTreeMap<i64, Reason>,
    pub removal: Removal,
}

struct History<'a>(HashMap<i64, &'a Snapshot>);

impl<'a> History<'a> {
    /// From `head` back to the first parent that is gone. The bound ends a cycle in corrupt metadata.
    fn ancestry(&self, head: i64) -> impl Iterator<Item = &'a Snapshot> {
        let parent = |snapshot: &&'a Snapshot| self.0.get(&snapshot.parent_snapshot_id?).copied();
        std::iter::successors(self.0.get(&head).copied(), parent).take(self.0.len())
    }

    /// The snapshot that each Kafka Connect sink walks back to from `head`, to learn what it has committed.
    fn newest_offsets(&self, head: i64) -> BTreeMap<&'a str, &'a Snapshot> {
        let mut newest = BTreeMap::new();
        for snapshot in self.ancestry(head) {
            for group in snapshot.summary.keys().filter_map(|key| key.strip_prefix(KAFKA_OFFSETS)) {
                newest.entry(group).or_insert(snapshot);
            }
        }
        newest
    }
}

impl Retention {
    /// With a `limit`, nothing outside it is removed.
    pub(crate) fn decide(
        metadata: &Metadata,
        settings: &Settings,
        now_ms: i64,
        limit: Option<&Removal>,
    ) -> Result<Self> {
        let history = History(metadata.snapshots.iter().map(|snapshot| (snapshot.snapshot_id, snapshot)).collect());
        let default_age_ms = millis(settings.max_snapshot_age()?);
        let default_count = settings.min_snapshots()?;
        let default_ref_age_ms = settings.max_ref_age()?.map_or(i64::MAX, millis);
        let is_within = |snapshot: &Snapshot, age_ms: i64| snapshot.timestamp_ms >= now_ms.saturating_sub(age_ms);

        let mut retention = Retention::default();
        let mut branch_heads = Vec::new();
        let mut referenced = std::collections::HashSet::new();
        for (name, reference) in &metadata.refs {
            check_ref(name, reference)?;
            let target = history.0.get(&reference.snapshot_id);
            let is_young =
                target.is_some_and(|target| is_within(target, reference.max_ref_age_ms.unwrap_or(default_ref_age_ms)));
            if name != MAIN_BRANCH && !is_young && limit.is_none_or(|limit| limit.ref_names.contains(name)) {
                retention.removal.ref_names.insert(name.clone());
            } else if reference.kind == RefKind::Tag {
                retention.keep(reference.snapshot_id, Reason::Tag(name.clone()));
            } else {
                let reason = if name == MAIN_BRANCH { Reason::History } else { Reason::Branch(name.clone()) };
                let count = reference.min_snapshots_to_keep.map_or(default_count, i64::unsigned_abs);
                let age_ms = reference.max_snapshot_age_ms.unwrap_or(default_age_ms);
                let ancestry = (0..).zip(history.ancestry(reference.snapshot_id));
                for (_, snapshot) in
                    ancestry.take_while(|(kept, snapshot)| *kept < count || is_within(snapshot, age_ms))
                {
                    retention.keep(snapshot.snapshot_id, reason.clone());
                }
                referenced.extend(history.ancestry(reference.snapshot_id).map(|snapshot| snapshot.snapshot_id));
                branch_heads.push(reference.snapshot_id);
            }
        }
        // A young snapshot that no branch leads to may be a staged write.
        for snapshot in &metadata.snapshots {
            if !referenced.contains(&snapshot.snapshot_id) && is_within(snapshot, default_age_ms) {
                retention.keep(snapshot.snapshot_id, Reason::History);
            }
        }

        if let Some(main) = metadata.refs.get(MAIN_BRANCH).map(|main| main.snapshot_id) {
            retention.keep(main, Reason::Current);
            if let Some(commit) = history.ancestry(main).find(|snapshot| !is_maintenance(snapshot)) {
                retention.hold(&history, &[main], commit, &Reason::LastCommit);
            }
        }
        for (job, checkpoint) in FlinkHolds::of(metadata, settings, now_ms)?.checkpoints {
            retention.hold(&history, &branch_heads, checkpoint, &Reason::FlinkJob(job.to_owned()));
        }
        let checkpoint_age_ms = millis(settings.duration(&names::FLINK_RETENTION)?);
        for head in branch_heads {
            for (group, commit) in history.newest_offsets(head) {
                if is_within(commit, checkpoint_age_ms) {
                    retention.hold(&history, &[head], commit, &Reason::KafkaConnect(group.to_owned()));
                }
            }
        }

        for id in history.0.keys() {
            if limit.is_some_and(|limit| !limit.snapshot_ids.contains(id)) {
                retention.keep(*id, Reason::Unplanned);
            } else if !retention.retained.contains_key(id) {
                retention.removal.snapshot_ids.insert(*id);
            }
        }
        Ok(retention)
    }

    /// One line for each hold that keeps a snapshot which would otherwise go.
    pub(crate) fn holds(&self) -> Vec<String> {
        let mut counts: BTreeMap<&Reason, usize> = BTreeMap::new();
        let is_hold =
            |reason: &&Reason| matches!(reason, Reason::FlinkJob(_) | Reason::KafkaConnect(_) | Reason::LastCommit);
        for reason in self.retained.values().filter(is_hold) {
            *counts.entry(reason).or_default() += 1;
        }
        counts.into_iter().map(|(reason, count)| format!("{count} kept for {reason}")).collect()
    }

    fn keep(&mut self, snapshot_id: i64, reason: Reason) {
        let known = self.retained.entry(snapshot_id).or_insert_with(|| reason.clone());
        if reason < *known {
            *known = reason;
        }
    }

    /// A held snapshot is found by walking back from a branch's head, so the snapshots on the way stay too.
    fn hold(&mut self, history: &History<'_>, heads: &[i64], held: &Snapshot, reason: &Reason) {
        self.keep(held.snapshot_id, reason.clone());
        for head in heads {
            let distance = history.ancestry(*head).position(|snapshot| snapshot.snapshot_id == held.snapshot_id);
            for snapshot in history.ancestry(*head).take(distance.unwrap_or(0)) {
                self.keep(snapshot.snapshot_id, reason.clone());
            }
        }
    }
}

/// The next time at which a snapshot passes one of the ages that could keep it.
pub(crate) fn next_change_ms(metadata: &Metadata, settings: &Settings, now_ms: i64) -> Result<i64> {
    let defaults = [
        Some(settings.max_snapshot_age()?),
        settings.max_ref_age()?,
        Some(settings.duration(&names::FLINK_RETENTION)?),
    ];
    let of_refs = metadata.refs.values().flat_map(|known| [known.max_snapshot_age_ms, known.max_ref_age_ms]);
    let ages: BTreeSet<i64> = defaults.into_iter().map(|age| age.map(millis)).chain(of_refs).flatten().collect();
    let next = metadata.snapshots.iter().filter_map(|snapshot| {
        let age = ages.range(now_ms.saturating_sub(snapshot.timestamp_ms)..).next()?;
        Some(snapshot.timestamp_ms.saturating_add(*age))
    });
    Ok(next.min().unwrap_or(i64::MAX))
}

pub(crate) fn is_maintenance(snapshot: &Snapshot) -> bool {
    snapshot.summary.values().any(|value| MAINTENANCE_MARKS.contains(&value.as_str()))
}

fn check_ref(name: &str, reference: &SnapshotRef) -> Result<()> {
    let settings = [
        ("min-snapshots-to-keep", reference.min_snapshots_to_keep),
        ("max-snapshot-age-ms", reference.max_snapshot_age_ms),
        ("max-ref-age-ms", reference.max_ref_age_ms),
    ];
    match settings.into_iter().find_map(|(setting, value)| Some((setting, value.filter(|value| *value < 1)?))) {
        Some((setting, value)) => {
            Err(Error::Refused(format!("ref {} has {setting}={value}: expected at least 1", quote(name))))
        }
        None => Ok(()),
    }
}
