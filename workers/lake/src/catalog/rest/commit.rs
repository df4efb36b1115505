//! A change as a REST catalog takes it: what must still be true, and what to do.

use serde_json::{Value, json};

use crate::Table;
use crate::metadata::Change;

/// Some servers take only one snapshot in each `remove-snapshots`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Removals {
    Together,
    OneByOne,
}

pub(super) fn request(base: &Table, change: &Change, removals: Removals) -> Value {
    json!({"requirements": requirements(base), "updates": updates(base, change, removals)})
}

/// The protocol cannot say "and no other ref", so a ref that is made after `base` is not protected here.
fn requirements(base: &Table) -> Vec<Value> {
    let uuid = Some(&base.metadata.table_uuid).filter(|uuid| !uuid.is_empty());
    let refs = base.metadata.refs.iter().map(|(name, known)| (name, Some(known.snapshot_id)));
    let refs = refs.map(|(name, id)| json!({"type": "assert-ref-snapshot-id", "ref": name, "snapshot-id": id}));
    uuid.map(|uuid| json!({"type": "assert-table-uuid", "uuid": uuid})).into_iter().chain(refs).collect()
}

fn updates(base: &Table, change: &Change, removals: Removals) -> Vec<Value> {
    let removal = &change.removal;
    let mut updates: Vec<Value> =
        removal.ref_names.iter().map(|name| json!({"action": "remove-snapshot-ref", "ref-name": name})).collect();
    // Not every server drops a snapshot's statistics with it.
    let statistics = [
        ("remove-statistics", &base.metadata.statistics),
        ("remove-partition-statistics", &base.metadata.partition_statistics),
    ];
    for (action, files) in statistics {
        let doomed = files.iter().filter(|file| removal.snapshot_ids.contains(&file.snapshot_id));
        updates.extend(doomed.map(|file| json!({"action": action, "snapshot-id": file.snapshot_id})));
    }
    let ids: Vec<i64> = removal.snapshot_ids.iter().copied().collect();
    let groups = ids.chunks(if removals == Removals::OneByOne { 1 } else { usize::MAX });
    updates.extend(groups.map(|ids| json!({"action": "remove-snapshots", "snapshot-ids": ids})));
    updates
}
