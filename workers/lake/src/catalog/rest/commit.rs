//! A change as a REST catalog takes it: what must still be true, and what to do.

use serde_json::{Value, json};

use crate::metadata::Change;
use crate::{Result, Table};

/// Some servers take only one snapshot in each `remove-snapshots`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Removals {
    Together,
    OneByOne,
}

pub(super) fn request(base: &Table, change: &Change, removals: Removals) -> Result<Value> {
    Ok(json!({"requirements": requirements(base, change)?, "updates": updates(base, change, removals)}))
}

/// The protocol cannot say "and no other ref", so a ref that is made after `base` is not protected here.
fn requirements(base: &Table, change: &Change) -> Result<Vec<Value>> {
    let uuid = Some(&base.metadata.table_uuid).filter(|uuid| !uuid.is_empty());
    let mut all: Vec<Value> = uuid.map(|uuid| json!({"type": "assert-table-uuid", "uuid": uuid})).into_iter().collect();
    let known = base.metadata.refs.iter().map(|(name, known)| (name, Some(known.snapshot_id)));
    let refs = known.chain(change.tag.iter().map(|(name, _)| (name, None)));
    all.extend(refs.map(|(name, id)| json!({"type": "assert-ref-snapshot-id", "ref": name, "snapshot-id": id})));
    if !change.unused.is_empty() {
        let layout = base.layout()?;
        all.push(json!({"type": "assert-current-schema-id", "current-schema-id": layout.current_schema_id}));
        all.push(json!({"type": "assert-default-spec-id", "default-spec-id": layout.default_spec_id}));
    }
    Ok(all)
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
    let unused = [
        ("remove-partition-specs", "spec-ids", &change.unused.spec_ids),
        ("remove-schemas", "schema-ids", &change.unused.schema_ids),
    ];
    let unused = unused.into_iter().filter(|(.., ids)| !ids.is_empty());
    updates.extend(unused.map(|(action, field, ids)| json!({"action": action, field: ids})));
    updates.extend(change.snapshot.iter().map(|new| json!({"action": "add-snapshot", "snapshot": new})));
    for (name, target) in change.refs_set(&base.metadata) {
        let mut update = json!(target);
        (update["action"], update["ref-name"]) = ("set-snapshot-ref".into(), name.into());
        updates.push(update);
    }
    updates
}
