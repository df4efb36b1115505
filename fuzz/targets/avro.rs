//! A format version, a manifest list and a manifest: read, rewritten without one file, and read again.
#![no_main]

use icesweep_fuzz::{Memory, cut, place, run, table};
use icesweep_lake::manifest::{Dropping, FileEntry, ManifestRef, Totals};
use icesweep_lake::metadata::Snapshot;
use icesweep_lake::{Result, Table, fuzzing};

const LIST: &str = "s3://b/t/metadata/list.avro";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((version, files)) = input.split_first() else { return };
    let (list, manifest) = cut(files, b"\n--\n");
    let metadata = format!(
        r#"{{"format-version": {}, "location": "s3://b/t", "last-updated-ms": 1, "current-snapshot-id": 1,
            "snapshots": [{{"snapshot-id": 1, "timestamp-ms": 1, "manifest-list": "{LIST}"}}]}}"#,
        version % 3 + 1
    );
    let store = Memory::everywhere(&container(manifest)).with(LIST, &container(list));
    let _ = run(check(&table(store, metadata.as_bytes()).unwrap()));
});

/// Either a whole file, or a schema, a zero, a count and the records, which stay well framed as they are mutated.
fn container(input: &[u8]) -> Vec<u8> {
    let (schema, block) = cut(input, b"\0");
    let Some((count, records)) = block.split_first().filter(|_| !input.starts_with(b"Obj")) else {
        return input.to_vec();
    };
    let length = |bytes: &[u8]| [0, 7, 14].map(|shift| (bytes.len() << 1 >> shift) as u8 | 0x80);
    let sized = |bytes: &[u8]| [&length(bytes), &[0][..], bytes].concat();
    let sync = [7; 16];
    [b"Obj\x01\x02\x16avro.schema", &sized(schema)[..], &[0], &sync, &[*count], &sized(records), &sync].concat()
}

async fn check(table: &Table) -> Result<()> {
    let snapshot = &table.metadata.snapshots[0];
    let Some(manifest) = first_manifest(table, snapshot).await else {
        return table.read_manifest(ManifestRef::unlisted(place("s3://b/t/m.avro"))).await.map(drop);
    };
    let entries = table.read_entries(manifest.clone(), Some(1)).await?;
    let files = table.read_manifest(manifest.clone()).await?.live_files;
    assert!(files.iter().map(|file| (&file.place, file.content)).eq(entries.iter().map(|e| (&e.place, e.content))));

    let Some((dropped, kept)) = entries.split_first() else { return Ok(()) };
    let mut totals = Totals::default();
    entries.iter().for_each(|entry| totals.count(entry));
    let dropping = Dropping { files: vec![(&manifest.place, dropped)], totals, producer: "fuzz" };
    let snapshot = Some(table.draft_without(snapshot, &dropping, 2).await?);
    let change = icesweep_lake::metadata::Change { snapshot, ..Default::default() };
    let next = icesweep_fuzz::table(Memory::default(), &fuzzing::next_metadata(table, &change).unwrap()).unwrap();

    let rewritten = first_manifest(table, &next.metadata.snapshots[1]).await.expect("the new list is readable");
    let after = table.read_entries(rewritten, Some(1)).await.expect("the new manifest is readable");
    let facts = |e: &FileEntry| (e.place.clone(), e.size, e.rows, e.content, e.partition.key(), e.bounds.upper.clone());
    assert_eq!(after.iter().map(facts).collect::<Vec<_>>(), kept.iter().map(facts).collect::<Vec<_>>());
    Ok(())
}

async fn first_manifest(table: &Table, snapshot: &Snapshot) -> Option<ManifestRef> {
    table.read_manifest_list(snapshot).await.ok()?.manifests.into_iter().next()
}
