//! Iceberg tables as a cleanup needs them: catalogs, storage, paths, metadata, manifests and commits.
//!
//! This crate is part of the worker, and is not meant as a library. It knows no action.
//!
//! It does not read through the `iceberg` crate, which drops a v1 table's refs, loses
//! unknown fields and accepts a manifest that is cut short; `tests/lake/` pins those faults.

pub mod catalog;
mod data_paths;
mod error;
// Clippy sees it too, so that it keeps compiling.
#[cfg(any(fuzzing, clippy))]
pub mod fuzzing;
mod locator;
pub mod manifest;
pub mod metadata;
mod net;
mod place;
mod properties;
pub mod storage;
mod table;
mod table_name;

pub use data_paths::DataPaths;
pub use error::{Error, Folders, Result};
pub use net::{REQUEST_KINDS, RequestKind, Traffic};
pub use place::Place;
pub use table::Table;
pub use table_name::TableName;

/// Runs blocking or CPU-heavy work away from the async threads. A panic reaches the caller.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    if cfg!(fuzzing) { work() } else { joined(tokio::task::spawn_blocking(work)).await }
}

/// For work that holds a lock or a slot while it waits: it carries on even if its caller stops polling it for a time.
async fn detached<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    joined(tokio_util::task::AbortOnDropHandle::new(tokio::spawn(work))).await
}

async fn joined<T>(task: impl Future<Output = Result<T, tokio::task::JoinError>>) -> T {
    match task.await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // Only a runtime that is shutting down cancels the work, and it drops this future next.
        Err(_) => std::future::pending().await,
    }
}
