//! The ids that Iceberg's spec gives the fields of manifests and lists, and their names for a schema without ids.

use serde_json::Value;

/// Of a manifest's entries.
pub(super) mod entry {
    pub const STATUS: i64 = 0;
    pub const SNAPSHOT_ID: i64 = 1;
    pub const FILE: i64 = 2;
    pub const SEQUENCE: i64 = 3;
    pub const FILE_SEQUENCE: i64 = 4;
    pub const PATH: i64 = 100;
    pub const FORMAT: i64 = 101;
    pub const PARTITION: i64 = 102;
    pub const ROWS: i64 = 103;
    pub const SIZE: i64 = 104;
    pub const BLOCK_SIZE: i64 = 105;
    pub const COLUMN_SIZES: i64 = 108;
    pub const VALUE_COUNTS: i64 = 109;
    pub const NULL_COUNTS: i64 = 110;
    pub const LOWER_BOUNDS: i64 = 125;
    pub const UPPER_BOUNDS: i64 = 128;
    pub const KEY_METADATA: i64 = 131;
    pub const SPLIT_OFFSETS: i64 = 132;
    pub const CONTENT: i64 = 134;
    pub const EQUALITY_IDS: i64 = 135;
    pub const NAN_COUNTS: i64 = 137;
    pub const SORT_ORDER_ID: i64 = 140;
    pub const FIRST_ROW_ID: i64 = 142;
    pub const REFERENCED: i64 = 143;
    pub const VECTOR_OFFSET: i64 = 144;
    pub const VECTOR_SIZE: i64 = 145;
}

/// Of a manifest list's rows.
pub(super) mod list {
    pub const PATH: i64 = 500;
    pub const LENGTH: i64 = 501;
    pub const SPEC_ID: i64 = 502;
    pub const SNAPSHOT_ID: i64 = 503;
    pub const ADDED_FILES: i64 = 504;
    pub const EXISTING_FILES: i64 = 505;
    pub const DELETED_FILES: i64 = 506;
    pub const PARTITIONS: i64 = 507;
    pub const HAS_NULL: i64 = 509;
    pub const LOWER_BOUND: i64 = 510;
    pub const UPPER_BOUND: i64 = 511;
    pub const ADDED_ROWS: i64 = 512;
    pub const EXISTING_ROWS: i64 = 513;
    pub const DELETED_ROWS: i64 = 514;
    pub const SEQUENCE: i64 = 515;
    pub const MIN_SEQUENCE: i64 = 516;
    pub const CONTENT: i64 = 517;
    pub const HAS_NAN: i64 = 518;
    pub const KEY_METADATA: i64 = 519;
    pub const FIRST_ROW_ID: i64 = 520;
}

pub(super) fn name_of(id: i64) -> &'static str {
    match id {
        entry::STATUS => "status",
        entry::SNAPSHOT_ID => "snapshot_id",
        entry::FILE => "data_file",
        entry::SEQUENCE | list::SEQUENCE => "sequence_number",
        entry::FILE_SEQUENCE => "file_sequence_number",
        entry::PATH => "file_path",
        entry::FORMAT => "file_format",
        entry::PARTITION => "partition",
        entry::ROWS => "record_count",
        entry::SIZE => "file_size_in_bytes",
        entry::BLOCK_SIZE => "block_size_in_bytes",
        entry::COLUMN_SIZES => "column_sizes",
        entry::VALUE_COUNTS => "value_counts",
        entry::NAN_COUNTS => "nan_value_counts",
        entry::KEY_METADATA | list::KEY_METADATA => "key_metadata",
        entry::SPLIT_OFFSETS => "split_offsets",
        entry::EQUALITY_IDS => "equality_ids",
        entry::SORT_ORDER_ID => "sort_order_id",
        entry::NULL_COUNTS => "null_value_counts",
        entry::LOWER_BOUNDS => "lower_bounds",
        entry::UPPER_BOUNDS => "upper_bounds",
        entry::CONTENT | list::CONTENT => "content",
        entry::FIRST_ROW_ID | list::FIRST_ROW_ID => "first_row_id",
        entry::REFERENCED => "referenced_data_file",
        entry::VECTOR_OFFSET => "content_offset",
        entry::VECTOR_SIZE => "content_size_in_bytes",
        list::PATH => "manifest_path",
        list::LENGTH => "manifest_length",
        list::SPEC_ID => "partition_spec_id",
        list::SNAPSHOT_ID => "added_snapshot_id",
        list::ADDED_FILES => "added_files_count",
        list::EXISTING_FILES => "existing_files_count",
        list::DELETED_FILES => "deleted_files_count",
        list::ADDED_ROWS => "added_rows_count",
        list::EXISTING_ROWS => "existing_rows_count",
        list::DELETED_ROWS => "deleted_rows_count",
        list::MIN_SEQUENCE => "min_sequence_number",
        list::PARTITIONS => "partitions",
        list::HAS_NULL => "contains_null",
        list::HAS_NAN => "contains_nan",
        list::LOWER_BOUND => "lower_bound",
        list::UPPER_BOUND => "upper_bound",
        _ => "",
    }
}

/// Whether `field` of an Avro schema is the one with this id. Its `name` counts only if it has no id.
pub(super) fn is_field(field: &Value, name: &Value, id: i64) -> bool {
    match (field["field-id"].as_i64(), name.as_str()) {
        (Some(own), _) => own == id,
        // Java used to call the three counts `added_data_files_count` and so on.
        (None, Some(name)) => name.replace("_data_files_", "_files_") == name_of(id),
        (None, None) => false,
    }
}
