//! What every operation on a local disk needs: a path, an error that names the file, and threads.

use std::io::{self, ErrorKind};
use std::panic::resume_unwind;
use std::path::Path;
use std::sync::LazyLock;

use crate::{Error, Place, Result};

pub(super) fn local(place: &Place) -> io::Result<&Path> {
    place.local_path().ok_or_else(|| io::Error::new(ErrorKind::Unsupported, "it is not on local disk"))
}

pub(super) fn on<T>(operation: &'static str, place: &Place, work: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
    local(place).and_then(work).map_err(|cause| Error::Storage { operation, place: place.clone(), cause })
}

/// How many threads work on the disk for one job.
pub(super) fn threads() -> usize {
    static THREADS: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(8));
    *THREADS
}

/// Runs `work` on this thread, and on others too if `wanted` and [`threads`] allow. Returns what each run gave.
pub(super) fn on_threads<T: Send>(wanted: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let others: Vec<_> = (1..wanted.min(threads())).map(|_| scope.spawn(&work)).collect();
        let mut results = vec![work()];
        results.extend(others.into_iter().map(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic))));
        results
    })
}
