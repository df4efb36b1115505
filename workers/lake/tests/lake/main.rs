//! Reading and committing real tables, and the faults of the `iceberg` crate that this crate exists to avoid.
#![allow(clippy::unwrap_used)]

mod against_iceberg;
mod corrupt_avro;

use std::fs;
use std::sync::Arc;

use icesweep_lake::catalog::{Catalog, Commit, FilesystemCatalog};
use icesweep_lake::manifest::ManifestRef;
use icesweep_lake::metadata::{Change, Metadata, Removal};
use icesweep_lake::storage::LocalDisk;
use icesweep_lake::{Error, Table, TableName};
use icesweep_sample::{SampleTable, now_ms};
use serde_json::{Value, json};

struct Fixture {
    sample: SampleTable,
    snapshots: [i64; 2],
    catalog: FilesystemCatalog,
    _folder: tempfile::TempDir,
}

impl Fixture {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut sample = SampleTable::create(folder.path(), now_ms()).unwrap();
        let snapshots = [sample.append(0..2).await.unwrap(), sample.append(2..4).await.unwrap()];
        Fixture { sample, snapshots, catalog: FilesystemCatalog::by_path(Arc::new(LocalDisk)), _folder: folder }
    }

    async fn load(&self) -> Table {
        self.catalog
            .load(&TableName { namespace: String::new(), table: self.sample.folder.display().to_string() })
            .await
            .unwrap()
    }

    async fn first_manifest(&self, table: &Table) -> ManifestRef {
        table.read_manifest_list(&table.metadata.snapshots[0]).await.unwrap().manifests.remove(0)
    }

    async fn expire_first(&self, base: &Table) -> Commit {
        let removal = Removal { snapshot_ids: [self.snapshots[0]].into(), ..Removal::default() };
        self.catalog.commit(base, &Change { removal, ..Change::default() }, now_ms()).await.unwrap()
    }
}

fn through_iceberg_crate(metadata: &Value) -> Value {
    serde_json::to_value(serde_json::from_value::<iceberg::spec::TableMetadata>(metadata.clone()).unwrap()).unwrap()
}

#[tokio::test]
async fn a_commit_keeps_unknown_fields_to_the_byte_where_the_iceberg_crate_drops_them() {
    let fixture = Fixture::new().await;
    let unknown = r#""future":{"z":1.10, "a":123456789012345678901234567890}"#;
    let file = fixture.sample.metadata_file().unwrap();
    fs::write(&file, fs::read_to_string(&file).unwrap().replacen('{', &format!("\u{feff}{{\r\n{unknown},"), 1))
        .unwrap();

    assert!(matches!(fixture.expire_first(&fixture.load().await).await, Commit::Applied));
    assert!(fs::read_to_string(fixture.sample.metadata_file().unwrap()).unwrap().contains(unknown));
    assert_eq!(fixture.sample.snapshot_ids().unwrap(), fixture.snapshots[1..]);
    assert_eq!(through_iceberg_crate(&fixture.sample.metadata().unwrap()).get("future"), None);
}

#[tokio::test]
async fn a_v1_tables_tags_are_read_where_the_iceberg_crate_drops_them() {
    let fixture = Fixture::new().await;
    fixture.sample.tag("audit", fixture.snapshots[0]).unwrap();
    let mut metadata = fixture.sample.metadata().unwrap();
    (metadata["format-version"], metadata["schema"], metadata["partition-spec"]) =
        (json!(1), metadata["schemas"][0].clone(), json!([]));

    let ours = Metadata::parse(&fixture.load().await.metadata_file, metadata.to_string().as_bytes()).unwrap();
    assert_eq!(ours.refs["audit"].snapshot_id, fixture.snapshots[0]);
    let theirs: iceberg::spec::TableMetadata = serde_json::from_value(metadata).unwrap();
    assert!(theirs.snapshot_for_ref("audit").is_none());
}

#[tokio::test]
async fn a_manifest_cut_anywhere_is_refused_where_the_iceberg_crate_accepts_a_cut_between_blocks() {
    let fixture = Fixture::new().await;
    let table = fixture.load().await;
    let manifest = fixture.first_manifest(&table).await;
    let path = manifest.place.as_str();
    let whole = fs::read(path).unwrap();
    let marker = &whole[whole.len() - 16..];
    let header_end = whole.windows(16).position(|window| window == marker).unwrap() + 16;
    assert!(iceberg::spec::Manifest::parse_avro(&whole[..header_end]).unwrap().entries().is_empty());

    for cut in (0..header_end).step_by(97).chain(header_end..whole.len()) {
        fs::write(path, &whole[..cut]).unwrap();
        let error = table.read_manifest(manifest.clone()).await.unwrap_err();
        assert!(matches!(&error, Error::Corrupt { place, .. } if *place == manifest.place), "cut at {cut}: {error}");
    }
}

#[tokio::test]
async fn a_manifest_with_any_byte_changed_is_read_or_refused_without_a_panic() {
    let fixture = Fixture::new().await;
    let table = fixture.load().await;
    let manifest = fixture.first_manifest(&table).await;
    let whole = fs::read(manifest.place.as_str()).unwrap();
    for index in (0..whole.len()).filter(|index| index % 61 == 0 || whole.len() - index < 200) {
        let mut changed = whole.clone();
        changed[index] ^= 0xd5;
        fs::write(manifest.place.as_str(), changed).unwrap();
        let read = table.read_manifest(manifest.clone()).await;
        assert!(matches!(&read, Err(Error::Corrupt { .. })) || read.unwrap().live_files.len() == 1, "byte {index}");
    }
}

#[tokio::test]
async fn a_commit_on_a_stale_base_conflicts_even_if_the_next_version_was_cleaned_away() {
    let mut fixture = Fixture::new().await;
    let stale = fixture.load().await;
    fixture.sample.append(4..6).await.unwrap();
    let next = fixture.sample.metadata_file().unwrap();
    assert!(!fixture.catalog.is_head(&stale).await.unwrap());
    assert!(matches!(fixture.expire_first(&stale).await, Commit::Conflict));

    fixture.sample.append(6..8).await.unwrap();
    fs::remove_file(&next).unwrap();
    assert!(matches!(fixture.expire_first(&stale).await, Commit::Conflict));
    assert!(!next.exists());
    assert!(!fixture.catalog.is_head(&stale).await.unwrap());
}
