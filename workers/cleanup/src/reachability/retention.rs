//! Which snapshots and refs stay: Iceberg's retention algorithm, and the holds on top. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use icesweep_lake::metadata::{MAIN_BRANCH, Metadata, RefKind, Removal, Snapshot, SnapshotRef};
use icesweep_settings::duration::millis;
use icesweep_settings::{Settings, names, quote};

use crate::reachability::flink::FlinkHolds;
use crate::{Error, Result};

/// The summary values with which Amoro marks its own commits.
const MAINTENANCE_MARKS: [&str; 3] = [REWRITE_MARK, DATA_EXPIRY_MARK, DANGLING_MARK];
pub(crate) const DATA_EXPIRY_MARK: &str = "DATA_EXPIRATION";
pub(crate) const REWRITE_MARK: &str = "OPTIMIZE";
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
    Rewrite,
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
            Reason::Rewrite => write!(formatter, "a running rewrite"),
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

    /// A rewrite reads the files of the snapshot that it planned from, and commits only if `main` leads back to that.
    pub(crate) fn hold_for_rewrites(&mut self, metadata: &Metadata, snapshot_ids: &[i64]) {
        let history = History(metadata.snapshots.iter().map(|snapshot| (snapshot.snapshot_id, snapshot)).collect());
        let main = Vec::from_iter(metadata.refs.get(MAIN_BRANCH).map(|main| main.snapshot_id));
        for held in snapshot_ids.iter().filter_map(|id| history.0.get(id)) {
            self.hold(&history, &main, held, &Reason::Rewrite);
        }
        self.removal.snapshot_ids.retain(|id| !self.retained.contains_key(id));
    }

    /// One line for each hold that keeps a snapshot which would otherwise go.
    pub(crate) fn holds(&self) -> Vec<String> {
        let mut counts: BTreeMap<&Reason, usize> = BTreeMap::new();
        let is_hold = |reason: &&Reason| {
            matches!(reason, Reason::FlinkJob(_) | Reason::KafkaConnect(_) | Reason::LastCommit | Reason::Rewrite)
        };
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{history, properties, settings};

    const DAY: i64 = 86_400_000;
    const NOW: i64 = 100 * DAY;

    /// Snapshots 1 to 5 are 9, 7, 5, 3 and 1 days old.
    fn table() -> Metadata {
        history(&[9, 7, 5, 3, 1].map(|days| NOW - days * DAY))
    }

    fn with_ref(name: &str, reference: SnapshotRef) -> Metadata {
        let mut metadata = table();
        metadata.refs.insert(name.to_owned(), reference);
        metadata
    }

    fn at(snapshot_id: i64, kind: RefKind) -> SnapshotRef {
        SnapshotRef { snapshot_id, kind, ..SnapshotRef::default() }
    }

    fn decide(metadata: &Metadata, pairs: &[(&str, &str)]) -> Retention {
        Retention::decide(metadata, &settings("history.expire.", pairs), NOW, None).unwrap()
    }

    fn expired(metadata: &Metadata, pairs: &[(&str, &str)]) -> Vec<i64> {
        decide(metadata, pairs).removal.snapshot_ids.into_iter().collect()
    }

    const NO_AGE: (&str, &str) = ("max-snapshot-age-ms", "0");

    #[test]
    fn a_snapshot_goes_once_it_is_both_too_old_and_past_the_count() {
        assert_eq!(expired(&table(), &[]), [1, 2]);
        assert_eq!(expired(&table(), &[("max-snapshot-age-ms", "431999999")]), [1, 2, 3]);
        assert_eq!(expired(&table(), &[("min-snapshots-to-keep", "4")]), [1]);
        assert_eq!(expired(&table(), &[NO_AGE]), [1, 2, 3, 4]);
        assert!(expired(&history(&[]), &[NO_AGE]).is_empty());
    }

    #[test]
    fn a_tag_keeps_one_snapshot_and_a_branch_goes_by_its_own_retention() {
        assert_eq!(expired(&with_ref("t", at(2, RefKind::Tag)), &[NO_AGE]), [1, 3, 4]);
        let two = SnapshotRef { min_snapshots_to_keep: Some(2), ..at(3, RefKind::Branch) };
        assert_eq!(expired(&with_ref("b", two), &[NO_AGE]), [1, 4]);
        let four_days = SnapshotRef { max_snapshot_age_ms: Some(4 * DAY), ..at(5, RefKind::Branch) };
        assert_eq!(expired(&with_ref("main", four_days), &[("max-snapshot-age-ms", "30d")]), [1, 2, 3]);
    }

    #[test]
    fn a_ref_lapses_by_its_snapshots_age_but_main_never_does() {
        let removal = decide(&with_ref("t", at(2, RefKind::Tag)), &[("max-ref-age-ms", "1")]).removal;
        assert_eq!((removal.ref_names, removal.snapshot_ids), (["t".to_owned()].into(), [1, 2].into()));
        let lasting = SnapshotRef { max_ref_age_ms: Some(7 * DAY), ..at(2, RefKind::Tag) };
        assert_eq!(expired(&with_ref("t", lasting), &[("max-ref-age-ms", "1")]), [1]);
    }

    #[test]
    fn a_snapshot_on_no_branch_stays_while_it_is_young() {
        let rolled_back = with_ref("main", at(1, RefKind::Branch));
        assert_eq!(expired(&rolled_back, &[("max-snapshot-age-ms", "4d")]), [2, 3]);
    }

    #[test]
    fn a_hold_keeps_its_snapshot_and_the_way_back_to_it() {
        let flink = [("flink.max-committed-checkpoint-id", "1"), ("flink.job-id", "j")];
        let kafka = [("kafka.connect.offsets.g", "{}")];
        for (summary, reason) in
            [(&flink[..], Reason::FlinkJob("j".into())), (&kafka, Reason::KafkaConnect("g".into()))]
        {
            let mut metadata = table();
            // Past the seven days of the checkpoint retention.
            metadata.snapshots[0].summary = properties(summary);
            assert_eq!(expired(&metadata, &[NO_AGE]), [1, 2, 3, 4]);
            metadata.snapshots[1].summary = properties(summary);
            metadata.snapshots[2].summary = properties(summary);
            assert_eq!(expired(&metadata, &[NO_AGE]), [1, 2]);
            assert_eq!(decide(&metadata, &[NO_AGE]).holds(), [format!("2 kept for {reason}")]);
        }
    }

    #[test]
    fn the_last_commit_that_was_not_maintenance_stays() {
        let mut metadata = table();
        metadata.snapshots[3].summary = properties(&[("snapshot.producer", "OPTIMIZE")]);
        metadata.snapshots[4].summary = properties(&[("snapshot.producer", DATA_EXPIRY_MARK)]);
        assert_eq!(expired(&metadata, &[NO_AGE]), [1, 2]);
    }

    #[test]
    fn nothing_outside_a_saved_plan_goes() {
        let (metadata, limit) =
            (with_ref("t", at(1, RefKind::Tag)), Removal { snapshot_ids: [1, 2, 5].into(), ..Removal::default() });
        let settings = settings("history.expire.", &[NO_AGE, ("max-ref-age-ms", "1")]);
        let removal = Retention::decide(&metadata, &settings, NOW, Some(&limit)).unwrap().removal;
        assert_eq!((removal.snapshot_ids, removal.ref_names.len()), ([2].into(), 0));
    }

    #[test]
    fn a_cycle_of_parents_ends_and_a_ref_that_keeps_nothing_is_refused() {
        let mut cyclic = table();
        cyclic.snapshots[0].parent_snapshot_id = Some(5);
        assert_eq!(expired(&cyclic, &[]), [1, 2]);
        let none = with_ref("b", SnapshotRef { min_snapshots_to_keep: Some(0), ..at(3, RefKind::Branch) });
        let error = Retention::decide(&none, &Settings::default(), NOW, None).unwrap_err();
        assert_eq!(error.to_string(), "ref \"b\" has min-snapshots-to-keep=0: expected at least 1");
    }

    #[test]
    fn the_next_change_is_when_a_snapshot_next_passes_an_age() {
        assert_eq!(next_change_ms(&history(&[NOW - 3 * DAY]), &Settings::default(), NOW).unwrap(), NOW + 2 * DAY);
        assert_eq!(next_change_ms(&history(&[NOW - 8 * DAY]), &Settings::default(), NOW).unwrap(), i64::MAX);
    }
}
