//! The files that are rewritten together.

use crate::table::partition::PartitionValue;

#[derive(Debug, Clone, Default)]
pub struct File {
    /// As the table spells it, which is how position deletes name it.
    pub path: String,
    pub size: u64,
    /// Only an estimate, since some writers record it wrongly. The file's footer decides.
    pub rows: u64,
    /// Its data sequence number.
    pub sequence: i64,
}

#[derive(Debug, Clone, Default)]
pub struct DataFile {
    pub file: File,
    pub first_row_id: Option<i64>,
}

#[derive(Debug, Clone)]
pub struct DeleteFile {
    pub file: File,
    pub kind: DeleteKind,
}

#[derive(Debug, Clone)]
pub enum DeleteKind {
    Positions,
    Vector {
        target: String,
        offset: u64,
        length: u64,
    },
    /// By the ids of the key's fields.
    Equality(Vec<i32>),
}

/// Data files of one partition, and the delete files that may apply to them.
#[derive(Debug, Clone, Default)]
pub struct Group {
    pub partition: Vec<PartitionValue>,
    pub data: Vec<DataFile>,
    pub deletes: Vec<DeleteFile>,
}

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The size at which an output ends.
    pub target_bytes: u64,
    /// What the row group that is being written, or the keys of equality deletes, may take. They take it in turn.
    pub memory_bytes: u64,
    pub verifies: bool,
    /// Whether a merge may copy row groups without decoding them.
    pub copies: bool,
}
