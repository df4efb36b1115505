//! Reads many files in order, with the next ones already on their way.

use std::collections::VecDeque;
use std::ops::Range;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;

use bytes::Bytes;

use super::file::{ParquetFile, first_range};
use crate::{Error, File, Result, Store};

const FILES_AHEAD: usize = 32;
const BYTES_AHEAD: u64 = 12 << 20;
const BATCHES_AHEAD: usize = 3;

/// Opens each file.
pub(crate) fn scan(store: &Arc<dyn Store>, files: Vec<&File>) -> impl Iterator<Item = Result<ParquetFile>> {
    let ranges = files.into_iter().map(|file| (file, first_range(file)));
    fetch_each(store, ranges).map(|(file, bytes)| ParquetFile::open(store, file, bytes?))
}

pub(crate) fn fetch_each<'a>(
    store: &Arc<dyn Store>,
    mut ranges: impl Iterator<Item = (&'a File, Range<u64>)>,
) -> impl Iterator<Item = (&'a File, Result<Bytes>)> {
    let (mut begun, mut bytes_ahead) = (VecDeque::new(), 0);
    std::iter::from_fn(move || {
        while begun.len() < FILES_AHEAD
            && bytes_ahead < BYTES_AHEAD
            && let Some((file, range)) = ranges.next()
        {
            let size = file.size.min(range.end - range.start);
            bytes_ahead += size;
            begun.push_back((file, size, store.fetch(&file.path, range)));
        }
        let (file, size, fetch) = begun.pop_front()?;
        bytes_ahead -= size;
        Some((file, fetch()))
    })
}

/// Runs `produce` on a thread of its own, a few items ahead of `consume`. Either one's error stops both.
pub(crate) fn pipe<T: Send>(
    produce: impl FnOnce(&dyn Fn(T) -> Result<()>) -> Result<()> + Send,
    consume: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let (sender, receiver) = sync_channel(BATCHES_AHEAD);
    std::thread::scope(|scope| {
        let unwanted = |_| Error::Encoding("its rows are no longer wanted".to_owned());
        let producer = scope.spawn(move || produce(&|item| sender.send(item).map_err(unwanted)));
        let consumed = receiver.into_iter().try_for_each(consume);
        consumed.and(producer.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}
