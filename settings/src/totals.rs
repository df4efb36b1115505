//! The keys of a process's summary that count across its attempts.

pub const ORPHAN_DATA: &str = "orphan-data-files-cleaned";
pub const ORPHAN_METADATA: &str = "orphan-metadata-files-cleaned";
pub const SNAPSHOT_FILES: &str = "snapshot-files-cleaned";
pub const SNAPSHOTS: &str = "snapshots-expired";
pub const FILES_DELETED: &str = "files-deleted";
pub const BYTES_FREED: &str = "bytes-freed";
pub const FILES_TRASHED: &str = "files-trashed";
pub const BYTES_TRASHED: &str = "bytes-trashed";
pub const FILES_TAGGED: &str = "files-tagged";
pub const BYTES_TAGGED: &str = "bytes-tagged";
pub const FILES_SPARED: &str = "files-spared";
/// Each a count of files, and their size.
pub const DANGLING: [&str; 2] = ["dangling-delete-files-cleaned", "dangling-delete-files-size-bytes"];
pub const EXPIRED_DATA: [&str; 2] = ["expired-data-files-cleaned", "expired-data-files-size-bytes"];
pub const EXPIRED_DELETES: [&str; 2] = ["expired-delete-files-cleaned", "expired-delete-files-size-bytes"];
pub const EXPIRED_ROWS: &str = "expired-rows";

/// Each a count of files, their size, and their records. The names are Amoro's, but for the manifests'.
pub const INPUT_DATA: [&str; 3] =
    ["input-data-files(rewrite)", "input-data-size(rewrite)", "input-data-records(rewrite)"];
/// The data files whose equality deletes are folded.
pub const INPUT_READ_ONLY: [&str; 3] =
    ["input-data-files(read-only)", "input-data-size(read-only)", "input-data-records(read-only)"];
pub const INPUT_EQUALITY_DELETES: [&str; 3] =
    ["input-equality-delete-files", "input-equality-delete-size", "input-equality-delete-records"];
pub const INPUT_POSITION_DELETES: [&str; 3] =
    ["input-position-delete-files", "input-position-delete-size", "input-position-delete-records"];
pub const INPUT_MANIFESTS: [&str; 3] = ["input-manifest-files", "input-manifest-size", "input-manifest-records"];
pub const OUTPUT_DATA: [&str; 3] = ["output-data-files", "output-data-size", "output-data-records"];
pub const OUTPUT_DELETES: [&str; 3] = ["output-delete-files", "output-delete-size", "output-delete-records"];
pub const OUTPUT_MANIFESTS: [&str; 3] = ["output-manifest-files", "output-manifest-size", "output-manifest-records"];

pub(crate) const OF_DATA_REWRITES: [[&str; 3]; 6] =
    [INPUT_DATA, INPUT_READ_ONLY, INPUT_EQUALITY_DELETES, INPUT_POSITION_DELETES, OUTPUT_DATA, OUTPUT_DELETES];
