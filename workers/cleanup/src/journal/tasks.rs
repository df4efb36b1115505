//! The tasks of a process that is split among workers. The coordinator stores their bytes, and reads none of them.

use async_trait::async_trait;

use super::failure::JournalError;

#[async_trait]
pub trait Tasks: Send + Sync {
    /// True if an earlier attempt has saved tasks.
    fn is_split(&self) -> bool;

    /// They start once all are saved. Earlier tasks must have been settled.
    async fn save(&self, split: Split, tasks: Vec<NewTask>) -> Result<(), JournalError>;

    async fn read(&self) -> Result<Standing, JournalError>;

    /// Says what became of finished tasks. Their reserved names are then the table's to settle.
    async fn settle(&self, ledger: Vec<u8>, committed: Vec<i32>, overtaken: Vec<i32>) -> Result<(), JournalError>;

    /// Cancels all that are not settled, with the same effect on their names.
    async fn cancel(&self) -> Result<(), JournalError>;
}

/// What the tasks of one plan share.
#[derive(Default)]
pub struct Split {
    /// No expiry takes this snapshot, or a later one, while the process runs.
    pub snapshot_id: i64,
    /// Each task gets them.
    pub terms: Vec<u8>,
    /// What the attempts that commit tell each other.
    pub ledger: Vec<u8>,
}

pub struct NewTask {
    pub label: String,
    pub input_files: u64,
    pub input_bytes: u64,
    /// It waits for the commit that follows the last task.
    pub commits_last: bool,
    pub work: Vec<u8>,
}

#[derive(Default)]
pub struct Standing {
    pub split: Split,
    /// False only if `finished` holds all that there will be.
    pub has_open_tasks: bool,
    /// The number and the result of each that is ready to be committed.
    pub finished: Vec<(i32, Vec<u8>)>,
    /// Of the first task that failed for good.
    pub failure: Option<String>,
}
