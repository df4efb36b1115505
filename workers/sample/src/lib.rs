//! Writes small, real Iceberg tables for the demo and the tests, and reads them back. It is not meant as a library.
//!
//! It shares no code with the cleaner: manifests are written, and rows are read, by the `iceberg` crate.

mod files;
mod read;
mod table;

use std::path::Path;
use std::time::{Duration, SystemTime};

pub use files::at_path;
pub use iceberg::spec::DataFile;
pub use read::{files_below, read_ids};
pub use table::{Change, SampleTable};

pub const DAY_MS: i64 = 86_400_000;

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

/// Makes a file look as if it was last written at `epoch_ms`.
pub fn set_modified(file: &Path, epoch_ms: i64) -> std::io::Result<()> {
    std::fs::File::open(file)?.set_modified(SystemTime::UNIX_EPOCH + Duration::from_millis(epoch_ms.unsigned_abs()))
}
