//! Lists a local folder tree as a stream, never through a symlink.

use std::fs::{self, DirEntry, Metadata};
use std::io::{self, ErrorKind};
use std::sync::{Mutex, PoisonError};
use std::time::UNIX_EPOCH;

use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::sync::mpsc;

use super::disk_io::{on, on_threads, threads};
use super::{FileStat, Found, Skip};
use crate::{Place, Result, blocking};

const CHUNK: usize = 2_000;

/// Where blocking work puts its findings.
pub(super) struct Chunks<T> {
    chunk: Vec<T>,
    sender: mpsc::Sender<Vec<T>>,
}

impl<T> Chunks<T> {
    /// False once nobody wants more.
    pub(super) fn push(&mut self, item: T) -> bool {
        self.chunk.push(item);
        self.chunk.len() < CHUNK || self.sender.blocking_send(std::mem::take(&mut self.chunk)).is_ok()
    }

    pub(super) fn is_wanted(&self) -> bool {
        !self.sender.is_closed()
    }
}

pub(super) fn from_blocking<T: Send + 'static>(
    work: impl FnOnce(&mut Chunks<T>) -> Result<()> + Send + 'static,
) -> BoxStream<'static, Result<Vec<T>>> {
    let (sender, mut receiver) = mpsc::channel(4);
    let chunks = futures::stream::poll_fn(move |context| receiver.poll_recv(context).map(|chunk| chunk.map(Ok)));
    // The work's own end is part of the stream, so neither its error nor a panic can pass for the end of the listing.
    let last = blocking(move || {
        let mut chunks = Chunks { chunk: Vec::new(), sender };
        work(&mut chunks).map(|()| chunks.chunk)
    });
    futures::stream::select(chunks, futures::stream::once(last)).boxed()
}

pub(super) fn stream(root: Place, skip: Skip) -> BoxStream<'static, Result<Vec<Found>>> {
    from_blocking(move |chunks| {
        if root.local_path().is_some() && root.real() != root {
            chunks.push(Found::Symlink { target: root.real(), link: root });
            return Ok(());
        }
        // Down to the first level that has enough folders to share among threads.
        let mut folders = vec![root];
        while (1..threads()).contains(&folders.len()) {
            for folder in std::mem::take(&mut folders) {
                list(&folder, &skip, &mut folders, chunks)?;
            }
        }
        let (count, shared, sender) = (folders.len(), Mutex::new(folders), &chunks.sender);
        let work = || walk_shared(&shared, &skip, Chunks { chunk: Vec::new(), sender: sender.clone() });
        let rests = on_threads(count, work).into_iter().collect::<Result<Vec<_>>>()?;
        chunks.chunk.extend(rests.into_iter().flatten());
        Ok(())
    })
}

/// Returns the findings that it has yet to send.
fn walk_shared(folders: &Mutex<Vec<Place>>, skip: &Skip, mut chunks: Chunks<Found>) -> Result<Vec<Found>> {
    let mut deeper = Vec::new();
    loop {
        let next = {
            let mut folders = folders.lock().unwrap_or_else(PoisonError::into_inner);
            folders.append(&mut deeper);
            folders.pop().filter(|_| chunks.is_wanted())
        };
        let Some(folder) = next else { return Ok(chunks.chunk) };
        list(&folder, skip, &mut deeper, &mut chunks)?;
    }
}

fn list(folder: &Place, skip: &Skip, subfolders: &mut Vec<Place>, chunks: &mut Chunks<Found>) -> Result<()> {
    on("list", folder, |path| {
        let entries = match fs::read_dir(path) {
            Err(error) if is_absent(&error) => return Ok(()),
            other => other?,
        };
        for entry in entries {
            let found = match look_at(folder, &entry?, skip, subfolders) {
                Err(error) if is_absent(&error) => None,
                found => found?,
            };
            if found.is_some_and(|found| !chunks.push(found)) {
                break;
            }
        }
        Ok(())
    })
}

fn look_at(folder: &Place, entry: &DirEntry, skip: &Skip, folders: &mut Vec<Place>) -> io::Result<Option<Found>> {
    let Ok(name) = entry.file_name().into_string() else { return Ok(Some(Found::Other)) };
    if skip(&name) {
        return Ok(None);
    }
    let place = folder.join(&name);
    let kind = entry.file_type()?;
    Ok(if kind.is_dir() {
        folders.push(place);
        None
    } else if kind.is_symlink() {
        Some(Found::Symlink { target: place.real(), link: place })
    } else if kind.is_file() {
        Some(Found::File(place, stat_of(&entry.metadata()?)))
    } else {
        Some(Found::Other)
    })
}

pub(super) fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

pub(super) fn stat_of(metadata: &Metadata) -> FileStat {
    let since_epoch = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    FileStat { size: metadata.len(), modified_ms: since_epoch.and_then(|span| span.as_millis().try_into().ok()) }
}
