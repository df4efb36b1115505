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
