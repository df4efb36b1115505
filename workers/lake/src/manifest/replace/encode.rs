//! Avro values, and the schemas that the spec gives manifests and their lists.

use serde_json::{Value, json};

pub(super) use crate::manifest::container::put_long;
use crate::manifest::fields::{entry, list, name_of};

/// The optional fields of a file that a rewrite only passes on, in the order in which they are written.
pub(super) const PASSED_ON: [i64; 10] = [
    entry::COLUMN_SIZES,
    entry::VALUE_COUNTS,
    entry::NULL_COUNTS,
    entry::NAN_COUNTS,
    entry::LOWER_BOUNDS,
    entry::UPPER_BOUNDS,
    entry::KEY_METADATA,
    entry::SPLIT_OFFSETS,
    entry::EQUALITY_IDS,
    entry::SORT_ORDER_ID,
];

pub(super) const COUNTS: [i64; 6] = [
    list::ADDED_FILES,
    list::EXISTING_FILES,
    list::DELETED_FILES,
    list::ADDED_ROWS,
    list::EXISTING_ROWS,
    list::DELETED_ROWS,
];

pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

pub(super) fn put_optional<T>(out: &mut Vec<u8>, value: Option<T>, put: impl FnOnce(&mut Vec<u8>, T)) {
    put_long(out, value.is_some().into());
    if let Some(value) = value {
        put(out, value);
    }
}

/// `items` holds `count` of them.
pub(super) fn put_list(out: &mut Vec<u8>, (count, items): (usize, &[u8])) {
    if count > 0 {
        put_long(out, count as i64);
        out.extend_from_slice(items);
    }
    put_long(out, 0);
}

fn required(id: i64, kind: impl Into<Value>) -> Value {
    json!({"name": name_of(id), "type": kind.into(), "field-id": id})
}

fn optional(id: i64, kind: impl Into<Value>) -> Value {
    optional_named(name_of(id), id, kind.into())
}

pub(super) fn optional_named(name: &str, id: i64, kind: Value) -> Value {
    json!({"name": name, "type": ["null", kind], "default": null, "field-id": id})
}

fn record(name: &str, fields: impl IntoIterator<Item = Value>) -> Value {
    json!({"type": "record", "name": name, "fields": Vec::from_iter(fields)})
}

fn array(element_id: i64, items: impl Into<Value>) -> Value {
    json!({"type": "array", "items": items.into(), "element-id": element_id})
}

fn map(key_id: i64, values: &str) -> Value {
    let field = |name, kind, id| json!({"name": name, "type": kind, "field-id": id});
    let pair = [field("key", "int", key_id), field("value", values, key_id + 1)];
    json!({"type": "array", "logicalType": "map", "items": record(&format!("k{key_id}_v{}", key_id + 1), pair)})
}

/// Keeps the fields that this format version has.
fn of_version(version: u32, fields: Vec<(std::ops::RangeInclusive<u32>, Value)>) -> impl Iterator<Item = Value> {
    fields.into_iter().filter(move |(versions, _)| versions.contains(&version)).map(|(_, field)| field)
}

pub(super) fn entry_schema(version: u32, partition: Vec<Value>) -> String {
    let file = vec![
        (2..=3, required(entry::CONTENT, "int")),
        (1..=3, required(entry::PATH, "string")),
        (1..=3, required(entry::FORMAT, "string")),
        (1..=3, required(entry::PARTITION, record("r102", partition))),
        (1..=3, required(entry::ROWS, "long")),
        (1..=3, required(entry::SIZE, "long")),
        (1..=1, required(entry::BLOCK_SIZE, "long")),
        (1..=3, optional(entry::COLUMN_SIZES, map(117, "long"))),
        (1..=3, optional(entry::VALUE_COUNTS, map(119, "long"))),
        (1..=3, optional(entry::NULL_COUNTS, map(121, "long"))),
        (1..=3, optional(entry::NAN_COUNTS, map(138, "long"))),
        (1..=3, optional(entry::LOWER_BOUNDS, map(126, "bytes"))),
        (1..=3, optional(entry::UPPER_BOUNDS, map(129, "bytes"))),
        (1..=3, optional(entry::KEY_METADATA, "bytes")),
        (1..=3, optional(entry::SPLIT_OFFSETS, array(133, "long"))),
        (2..=3, optional(entry::EQUALITY_IDS, array(136, "int"))),
        (1..=3, optional(entry::SORT_ORDER_ID, "int")),
        (3..=3, optional(entry::FIRST_ROW_ID, "long")),
        (2..=3, optional(entry::REFERENCED, "string")),
        (3..=3, optional(entry::VECTOR_OFFSET, "long")),
        (3..=3, optional(entry::VECTOR_SIZE, "long")),
    ];
    let fields = vec![
        (1..=3, required(entry::STATUS, "int")),
        (1..=3, optional(entry::SNAPSHOT_ID, "long")),
        (2..=3, optional(entry::SEQUENCE, "long")),
        (2..=3, optional(entry::FILE_SEQUENCE, "long")),
        (1..=3, required(entry::FILE, record("r2", of_version(version, file)))),
    ];
    record("manifest_entry", of_version(version, fields)).to_string()
}

pub(super) fn list_schema(version: u32) -> String {
    let summary = [
        required(list::HAS_NULL, "boolean"),
        optional(list::HAS_NAN, "boolean"),
        optional(list::LOWER_BOUND, "bytes"),
        optional(list::UPPER_BOUND, "bytes"),
    ];
    let mut fields = vec![
        (1..=3, required(list::PATH, "string")),
        (1..=3, required(list::LENGTH, "long")),
        (1..=3, required(list::SPEC_ID, "int")),
        (2..=3, required(list::CONTENT, "int")),
        (2..=3, required(list::SEQUENCE, "long")),
        (2..=3, required(list::MIN_SEQUENCE, "long")),
        (1..=3, required(list::SNAPSHOT_ID, "long")),
    ];
    fields.extend(COUNTS.map(|id| (1..=3, required(id, if id < list::ADDED_ROWS { "int" } else { "long" }))));
    fields.extend([
        (1..=3, optional(list::PARTITIONS, array(508, record("r508", summary)))),
        (1..=3, optional(list::KEY_METADATA, "bytes")),
        (3..=3, optional(list::FIRST_ROW_ID, "long")),
    ]);
    record("manifest_file", of_version(version, fields)).to_string()
}
