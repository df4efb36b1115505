#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    /// The job was cancelled, paused or handed back, or has lost its lease.
    #[error("the job was told to stop")]
    Stopped,
    #[error("the coordinator refused the job's record: {0}")]
    Failed(String),
}
