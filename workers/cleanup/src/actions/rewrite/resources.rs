//! The memory and the disk that all of a process's rewrites share.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{Error, Job, Result};

const MIB: u64 = 1 << 20;
pub const USUAL_MEMORY_LIMIT: u64 = 2_048 * MIB;
pub const LEAST_MEMORY_LIMIT: u64 = 256 * MIB;
/// For the program itself, and for what the allocator holds back.
const BASE_BYTES: u64 = 96 * MIB;
/// The most that a rewrite has on its way: files that are read ahead, batches of rows, and parts that are being sent.
const BUFFER_BYTES: u64 = 112 * MIB;
const LEAST_BYTES: u64 = 8 * MIB;
/// Each holds a blocking thread, and its reads need others from the same pool of 512.
const MOST_SHARES: u64 = 128;

static BUDGET: OnceLock<Budget> = OnceLock::new();
static SPILL_FOLDER: OnceLock<PathBuf> = OnceLock::new();

struct Budget {
    bytes: u64,
    /// In MiB.
    free: Semaphore,
}

impl Budget {
    fn within(limit: u64) -> Self {
        let bytes = limit.clamp(LEAST_MEMORY_LIMIT, MIB << 28) - BASE_BYTES;
        Budget { bytes, free: Semaphore::new((bytes / MIB) as usize) }
    }
}

/// Sets the limit for this process, in bytes. It has no effect once it is set, or once a rewrite has run.
pub fn limit_memory(bytes: u64) {
    BUDGET.get_or_init(|| Budget::within(bytes));
}

/// Says where sorts keep the rows that do not fit in memory. It has no effect once it is set, or once a sort has run.
pub fn spill_to(folder: PathBuf) {
    SPILL_FOLDER.get_or_init(|| folder);
}

pub(super) fn spill_folder() -> &'static Path {
    SPILL_FOLDER.get_or_init(std::env::temp_dir)
}

/// Dropping it gives the memory back.
pub(super) struct Share {
    /// What the work may hold, besides its buffers.
    pub bytes: u64,
    _permit: Option<SemaphorePermit<'static>>,
}

/// Waits until `wanted` bytes are free, or all that the limit allows, and the buffers for inputs of this size too.
pub(super) async fn reserve(job: &Job, input_bytes: u64, wanted: u64) -> Result<Share> {
    let (budget, bytes, mebibytes) = size_of_share(input_bytes, wanted);
    let mut acquire = std::pin::pin!(budget.free.acquire_many(mebibytes));
    loop {
        if let Ok(permit) = tokio::time::timeout(Duration::from_millis(250), &mut acquire).await {
            return Ok(Share { bytes, _permit: Some(permit.map_err(|closed| Error::Refused(closed.to_string()))?) });
        }
        // Waiting is no stall, and a cancellation ends it.
        job.report.advance(0);
        job.journal.permit().await?;
    }
}

/// The same for a commit, which holds its table and races writers. Rather than wait for a sort, it makes do with little.
pub(super) async fn reserve_soon(input_bytes: u64, wanted: u64) -> Share {
    static SPARE: Semaphore = Semaphore::const_new(1);
    let (budget, bytes, mebibytes) = size_of_share(input_bytes, wanted);
    match budget.free.try_acquire_many(mebibytes) {
        Ok(permit) => Share { bytes, _permit: Some(permit) },
        Err(_) => Share { bytes: bytes.min(2 * LEAST_BYTES), _permit: SPARE.acquire().await.ok() },
    }
}

/// What the work may hold, and the MiB that it takes with its buffers.
fn size_of_share(input_bytes: u64, wanted: u64) -> (&'static Budget, u64, u32) {
    let budget = BUDGET.get_or_init(|| Budget::within(USUAL_MEMORY_LIMIT));
    let buffers = input_bytes.saturating_mul(8).clamp(LEAST_BYTES, BUFFER_BYTES).max(budget.bytes / MOST_SHARES);
    let bytes = wanted.clamp(LEAST_BYTES, budget.bytes - buffers);
    (budget, bytes, ((buffers + bytes) / MIB) as u32)
}
