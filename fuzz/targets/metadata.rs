//! A table metadata file: its identity, its fields, its layout, and the next version that a commit makes of it.
#![no_main]

use icesweep_fuzz::{METADATA_FILE, Memory, place, run, table};
use icesweep_lake::metadata::{Change, Identity, RefKind, SnapshotRef};
use icesweep_lake::{Table, fuzzing};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let identity = run(Identity::read(&Memory::everywhere(input), &place(METADATA_FILE))).unwrap();
    let Ok(base) = table(Memory::default(), input) else { return };
    assert_eq!(identity.last_updated_ms, Some(base.metadata.last_updated_ms));
    assert_eq!(identity.table_uuid.unwrap_or_default(), base.metadata.table_uuid);
    assert!(base.metadata.main_ancestry().len() <= base.metadata.snapshots.len());
    let _ = (base.outside_folders(), base.logged_metadata_files().count(), base.check_not_a_copy());
    let _ = base.layout().map(|layout| layout.current_columns());

    let change = change_of(&base);
    let Ok(contents) = fuzzing::next_metadata(&base, &change) else { return };
    let next = table(Memory::default(), &contents).expect("a patch of valid metadata parses");
    assert!(base.layout().is_err() || change.is_in(&next).unwrap());
    let ids = |table: &Table| table.metadata.snapshots.iter().map(|snapshot| snapshot.snapshot_id).collect::<Vec<_>>();
    let mut kept = ids(&base);
    kept.retain(|id| !change.removal.snapshot_ids.contains(id));
    assert_eq!(ids(&next), kept);
    assert_eq!(next.metadata.refs.get("main"), base.metadata.refs.get("main"));
    assert_eq!((&next.metadata.properties, &next.location), (&base.metadata.properties, &base.location));
});

/// Takes out every other ref and snapshot that may go, and tags the head.
fn change_of(base: &Table) -> Change {
    let (metadata, mut change) = (&base.metadata, Change::default());
    let head = metadata.refs.get("main").map(|main| main.snapshot_id);
    let ids = metadata.snapshots.iter().map(|snapshot| snapshot.snapshot_id);
    change.removal.snapshot_ids = ids.filter(|id| Some(*id) != head).step_by(2).collect();
    change.removal.ref_names = metadata.refs.keys().filter(|name| *name != "main").step_by(2).cloned().collect();
    if let Ok(layout) = base.layout() {
        let schemas = layout.schemas.iter().map(|schema| schema.id);
        change.unused.schema_ids = schemas.filter(|id| ![0, layout.current_schema_id].contains(id)).collect();
        let specs = layout.specs.iter().map(|spec| spec.id);
        change.unused.spec_ids = specs.filter(|id| ![0, layout.default_spec_id].contains(id)).collect();
    }
    let tag = head.map(|snapshot_id| SnapshotRef { snapshot_id, kind: RefKind::Tag, ..Default::default() });
    change.tag = tag.filter(|_| !metadata.refs.contains_key("new")).map(|tag| ("new".to_owned(), tag));
    change
}
