//! Reads one column chunk of a large file in ranges, each while the one before it is decoded.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::{Buf, Bytes};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use crate::{Error, Fetch, Store};

/// What the chunks of one file share.
pub(super) struct Source {
    pub store: Arc<dyn Store>,
    pub path: String,
    /// The decoder turns an error into text, which would make an outage look like corruption.
    pub failure: Mutex<Option<Error>>,
}

impl Source {
    pub(super) fn wait_for(&self, fetch: Fetch) -> io::Result<Bytes> {
        fetch().map_err(|error| {
            *self.failure.lock().unwrap_or_else(PoisonError::into_inner) = Some(error);
            io::Error::other("a read failed")
        })
    }
}

#[derive(Clone)]
pub(crate) struct Windows(Arc<Chunk>);

struct Chunk {
    source: Arc<Source>,
    end: u64,
    width: u64,
    state: Mutex<State>,
}

struct State {
    start: u64,
    bytes: Bytes,
    /// Of what follows `bytes`.
    next: Option<Fetch>,
}

impl Windows {
    pub(super) fn new(source: Arc<Source>, range: Range<u64>, width: u64) -> Self {
        let state = State { start: range.start, bytes: Bytes::new(), next: None };
        let chunk = Chunk { source, end: range.end, width, state: Mutex::new(state) };
        chunk.read_ahead(&mut chunk.state.lock().unwrap_or_else(PoisonError::into_inner));
        Windows(Arc::new(chunk))
    }
}

impl State {
    fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl Chunk {
    fn read_ahead(&self, state: &mut State) {
        let range = state.end()..self.end.min(state.end().saturating_add(self.width));
        state.next = (!range.is_empty()).then(|| self.source.store.fetch(&self.source.path, range));
    }

    /// At least one byte from `position`. Pages are read in order, so it never goes back.
    fn from(&self, position: u64) -> io::Result<Bytes> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        while position >= state.end() {
            let bytes = self.source.wait_for(state.next.take().ok_or(io::ErrorKind::UnexpectedEof)?)?;
            if bytes.is_empty() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            (state.start, state.bytes) = (state.end(), bytes);
            self.read_ahead(&mut state);
        }
        let offset = position.checked_sub(state.start).ok_or(io::ErrorKind::NotSeekable)?;
        Ok(state.bytes.slice(offset as usize..))
    }
}

pub(crate) struct Cursor {
    chunk: Arc<Chunk>,
    position: u64,
    unread: Bytes,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() && !buffer.is_empty() {
            self.unread = self.chunk.from(self.position)?;
        }
        let length = buffer.len().min(self.unread.len());
        self.unread.copy_to_slice(&mut buffer[..length]);
        self.position += length as u64;
        Ok(length)
    }
}

impl Length for Windows {
    fn len(&self) -> u64 {
        self.0.end
    }
}

impl ChunkReader for Windows {
    type T = Cursor;

    fn get_read(&self, position: u64) -> Result<Cursor, ParquetError> {
        Ok(Cursor { chunk: self.0.clone(), position, unread: Bytes::new() })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let window = if length == 0 { Bytes::new() } else { self.0.from(start)? };
        if window.len() >= length {
            return Ok(window.slice(..length));
        }
        let mut page = vec![0; length];
        self.get_read(start)?.read_exact(&mut page)?;
        Ok(page.into())
    }
}
