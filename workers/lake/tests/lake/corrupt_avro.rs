//! Small manifests that ask for endless time, memory or stack. Each must be refused, for its own reason.

use std::fs;
use std::io::Write;

use icesweep_lake::manifest::{Datum, Dropping, ManifestRef, Totals};
use icesweep_lake::{Error, Result, Table};
use serde_json::{Value, json};

use crate::Fixture;

const SYNC: [u8; 16] = [7; 16];

fn long(number: i64) -> Vec<u8> {
    apache_avro::to_avro_datum(&apache_avro::Schema::Long, number).unwrap()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&long(bytes.len() as i64), bytes].concat()
}

fn record(name: &str, fields: impl IntoIterator<Item = (i64, Value)>) -> Value {
    let field = |(id, kind)| json!({"name": format!("field{id}"), "field-id": id, "type": kind});
    json!({"type": "record", "name": name, "fields": fields.into_iter().map(field).collect::<Value>()})
}

fn list_of(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

/// The least that an entry needs, and then the field `id`.
fn entry_schema(id: i64, kind: Value) -> Value {
    let file = record("file", [(100, json!("string")), (id, kind)]);
    record("entry", [(0, json!("int")), (1, json!("long")), (2, file)])
}

fn entry(last_field: &[u8]) -> Vec<u8> {
    [&long(1), &long(1), &sized(b"s3://b/f"), last_field].concat()
}

fn container(schema: &Value, codec: &str, blocks: &[(i64, Vec<u8>)]) -> Vec<u8> {
    let header = ["avro.schema", &schema.to_string(), "avro.codec", codec].map(|text| sized(text.as_bytes()));
    let blocks = blocks.iter().flat_map(|(count, block)| [long(*count), sized(block), SYNC.into()]);
    [b"Obj\x01".into(), long(2), header.concat(), long(0), SYNC.into()].into_iter().chain(blocks).flatten().collect()
}

fn one_entry(id: i64, kind: Value, last_field: &[u8]) -> Vec<u8> {
    container(&entry_schema(id, kind), "null", &[(1, entry(last_field))])
}

/// A table in which one manifest can be swapped for any other.
struct Swapped {
    table: Table,
    manifest: ManifestRef,
    sound: Vec<u8>,
    _fixture: Fixture,
}

impl Swapped {
    async fn new() -> Self {
        let fixture = Fixture::new().await;
        let table = fixture.load().await;
        let manifest = fixture.first_manifest(&table).await;
        Swapped { sound: fs::read(manifest.place.as_str()).unwrap(), table, manifest, _fixture: fixture }
    }

    fn swap(&self, contents: &[u8]) -> ManifestRef {
        fs::write(self.manifest.place.as_str(), contents).unwrap();
        self.manifest.clone()
    }

    async fn read(&self, contents: &[u8]) -> Result<()> {
        self.table.read_manifest(self.swap(contents)).await.map(drop)
    }

    async fn read_entries(&self, contents: &[u8]) -> Result<()> {
        self.table.read_entries(self.swap(contents), Some(1)).await.map(drop)
    }

    async fn rewrite(&self, contents: &[u8]) -> Result<()> {
        let entries = self.table.read_entries(self.swap(&self.sound), None).await.unwrap();
        let place = self.swap(contents).place;
        let dropping = Dropping { files: vec![(&place, &entries[0])], totals: Totals::default(), producer: "test" };
        self.table.draft_without(&self.table.metadata.snapshots[0], &dropping, 0).await.map(drop)
    }

    async fn all_refuse(&self, contents: &[u8], reason: &str) {
        assert_refused(self.read(contents).await, reason);
        assert_refused(self.read_entries(contents).await, reason);
        assert_refused(self.rewrite(contents).await, reason);
    }
}

#[track_caller]
fn assert_refused(outcome: Result<()>, reason: &str) {
    assert!(matches!(&outcome, Err(Error::Corrupt { problem, .. }) if problem.contains(reason)), "{outcome:?}");
}

/// A field that every reader skips, and one that is read whole for its bounds.
const SKIPPED: i64 = 9;
const WHOLE: i64 = 125;

#[tokio::test]
async fn a_deep_or_recursive_schema_is_refused() {
    let swapped = Swapped::new().await;
    let nested = |depth| (0..depth).fold(json!("int"), |items, _| list_of(items));
    swapped.all_refuse(&one_entry(SKIPPED, nested(40), &[0]), "nested too deeply").await;
    swapped.all_refuse(&one_entry(SKIPPED, nested(200), &[0]), "recursion limit").await;

    let chain = record("link", [(10, json!(["null", "link"]))]);
    swapped.all_refuse(&one_entry(SKIPPED, chain, &[2; 500_000]), "before it is defined").await;
}

#[tokio::test]
async fn named_records_cannot_multiply_a_schema_or_hide_its_depth() {
    let swapped = Swapped::new().await;
    let levels = |count: i64, uses: i64| {
        let below = |level: i64| if level == 0 { json!("int") } else { json!(format!("r{}", level - 1)) };
        let level = |level| (level, record(&format!("r{level}"), (0..uses).map(|id| (id, below(level)))));
        one_entry(SKIPPED, record("levels", (0..count).map(level)), &[])
    };
    swapped.all_refuse(&levels(10, 30), "too large").await;
    swapped.all_refuse(&levels(5_000, 1), "nested too deeply").await;
}

#[tokio::test]
async fn countless_values_that_take_no_bytes_are_refused() {
    let swapped = Swapped::new().await;
    // Each inner count is no larger than the block, but together they come to its square.
    let counts = [long(200_000), [long(200_000), long(0)].concat().repeat(200_000), long(0)].concat();
    for empty in [json!("null"), record("nothing", []), json!({"type": "fixed", "name": "none", "size": 0})] {
        for id in [SKIPPED, WHOLE] {
            swapped.all_refuse(&one_entry(id, list_of(list_of(empty.clone())), &counts), "take no bytes").await;
        }
    }
    let mostly_empty = record("wide", (0..1_000).map(|id| (id, json!(if id == 0 { "int" } else { "null" }))));
    swapped.all_refuse(&one_entry(SKIPPED, list_of(mostly_empty), &[0]), "take no bytes").await;
    swapped.all_refuse(&container(&record("entry", []), "null", &[(i64::MAX, vec![])]), "too many records").await;
}

#[tokio::test]
async fn a_count_or_size_that_no_bytes_stand_behind_is_refused() {
    let swapped = Swapped::new().await;
    swapped.all_refuse(&one_entry(SKIPPED, list_of(json!("boolean")), &long(500_000_000)), "sequence size").await;
    let huge = json!({"type": "fixed", "name": "huge", "size": 1_u64 << 60});
    swapped.all_refuse(&one_entry(SKIPPED, huge, &[]), "").await;
}

#[tokio::test]
async fn a_rewrite_checks_the_lists_that_a_read_skips_by_their_size() {
    let swapped = Swapped::new().await;
    let contents = one_entry(SKIPPED, list_of(json!("boolean")), &[long(-500_000_000), long(0), long(0)].concat());
    swapped.read_entries(&contents).await.unwrap();
    assert_refused(swapped.rewrite(&contents).await, "sequence size");
}

#[tokio::test]
async fn a_record_with_millions_of_values_is_not_held_in_memory() {
    let swapped = Swapped::new().await;
    let contents = one_entry(WHOLE, list_of(json!("int")), &[long(2_000_000), vec![0; 2_000_001]].concat());
    assert_refused(swapped.read_entries(&contents).await, "too many values");
    assert_refused(swapped.rewrite(&contents).await, "too many values");
}

#[tokio::test]
async fn a_decompression_bomb_is_refused_in_one_block_or_in_many() {
    let swapped = Swapped::new().await;
    let schema = entry_schema(SKIPPED, json!("bytes"));
    let block = entry(&sized(&vec![0; 8 << 20]));
    let packed = zstd::encode_all(&block[..], 1).unwrap();
    swapped.read(&container(&schema, "zstandard", &[(1, packed.clone())])).await.unwrap();
    swapped.all_refuse(&container(&schema, "zstandard", &[(100, packed.repeat(100))]), "would grow").await;
    assert_refused(swapped.read(&container(&schema, "zstandard", &vec![(1, packed); 100])).await, "would grow");

    let claims_a_gibibyte = b"\x80\x80\x80\x80\x04 crc".to_vec();
    swapped.all_refuse(&container(&schema, "snappy", &[(1, claims_a_gibibyte)]), "would grow").await;

    let mut tiny_entries = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
    tiny_entries.write_all(&entry(&[0]).repeat(1_000)).unwrap();
    let contents = container(&schema, "deflate", &[(5_000_000, tiny_entries.finish().unwrap())]);
    swapped.all_refuse(&contents, "too many records").await;
}

#[tokio::test]
async fn a_rewrite_takes_an_optional_record_and_refuses_what_is_none() {
    let swapped = Swapped::new().await;
    let file = json!(["null", record("file", [(100, json!("string"))])]);
    let schema = record("entry", [(0, json!("int")), (1, json!("long")), (2, file)]);
    let contents = container(&schema, "null", &[(1, [long(1), long(1), long(1), sized(b"s3://b/f")].concat())]);
    swapped.read_entries(&contents).await.unwrap();
    swapped.rewrite(&contents).await.unwrap();
    let null = container(&schema, "null", &[(1, [long(1), long(1), long(0)].concat())]);
    assert_refused(swapped.rewrite(&null).await, "is no record");
    assert_refused(swapped.rewrite(&container(&json!("int"), "null", &[(1, long(1))])).await, "no records");
}

#[tokio::test]
async fn a_field_that_is_there_twice_is_refused() {
    let swapped = Swapped::new().await;
    let mut by_name = entry_schema(SKIPPED, json!("int"));
    by_name["fields"][1] = json!({"name": "status", "type": "long"});
    let second_path = one_entry(100, json!("string"), &sized(b"s3://b/other"));
    for contents in [second_path, container(&by_name, "null", &[(1, entry(&[0]))])] {
        assert_refused(swapped.read(&contents).await, "twice");
        assert_refused(swapped.read_entries(&contents).await, "twice");
    }
}

/// PyIceberg defines a decimal's type again for each partition field that has it.
#[tokio::test]
async fn names_that_are_repeated_reused_or_forbidden_do_no_harm() {
    let swapped = Swapped::new().await;
    let decimal = json!({"type": "fixed", "name": "decimal_2_0", "size": 1, "aliases": ["not a name"]});
    let mut partition = record("r102", [(1_000, decimal.clone()), (1_001, decimal), (1_002, json!("decimal_2_0"))]);
    partition["fields"][0]["name"] = json!("1st field");
    let contents = one_entry(102, partition, &[1, 2, 3]);
    let entries = swapped.table.read_entries(swapped.swap(&contents), None).await.unwrap();
    assert_eq!(entries[0].partition.value(1_002), Some(&Datum::Bytes(vec![3])));
    swapped.rewrite(&contents).await.unwrap();
}
