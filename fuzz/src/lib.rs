//! What the targets share: a store in memory, and ways to cut one input into several.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use futures::TryStreamExt;
use futures::stream::BoxStream;
use icesweep_lake::storage::inventory::Inventory;
use icesweep_lake::storage::{Child, FileStat, Found, Skip, Storage, Transfer};
use icesweep_lake::{Place, Result, Table};

/// Nothing waits in a fuzzing build, so no runtime is needed.
pub fn run<T>(work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        if let Poll::Ready(value) = work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return value;
        }
    }
}

/// What stands before and after the first `separator`.
pub fn cut<'a>(input: &'a [u8], separator: &[u8]) -> (&'a [u8], &'a [u8]) {
    match input.windows(separator.len()).position(|window| window == separator) {
        Some(at) => (&input[..at], &input[at + separator.len()..]),
        None => (input, &[]),
    }
}

pub fn lines<const N: usize>(input: &str) -> [&str; N] {
    let mut lines = input.splitn(N, '\n');
    std::array::from_fn(|_| lines.next().unwrap_or_default())
}

pub fn place(text: &str) -> Place {
    Place::parse(text).unwrap()
}

pub const METADATA_FILE: &str = "s3://b/t/metadata/v1.metadata.json";

pub fn table(store: Memory, metadata: &[u8]) -> Result<Table> {
    let store = Arc::new(store.with(METADATA_FILE, metadata));
    run(icesweep_lake::fuzzing::read_table(store, &place(METADATA_FILE)))
}

/// Whatever a report holds, it may offer only files below the folder that is asked for.
pub fn check_inventory(manifest: &[u8], rows: &[u8]) {
    let (location, folder) = ("s3://reports/manifest.json", place("s3://b/t"));
    let store = Arc::new(Memory::everywhere(rows).with(location, manifest));
    let Ok(inventory) = run(Inventory::open(store, &place(location))) else { return };
    let entries = run(inventory.entries(std::slice::from_ref(&folder)).try_concat()).unwrap_or_default();
    for reading in entries.iter().flat_map(|entry| &entry.readings) {
        assert!(reading.below(&folder).is_some() && !reading.has_dot_segments(), "{reading}");
        assert_eq!(&place(&reading.to_string()), reading);
    }
}

#[derive(Default)]
pub struct Memory {
    files: Mutex<HashMap<Place, Vec<u8>>>,
    other: Vec<u8>,
}

impl Memory {
    /// Every file that has not been written holds `contents`.
    pub fn everywhere(contents: &[u8]) -> Self {
        Memory { other: contents.to_vec(), ..Memory::default() }
    }

    pub fn with(self, file: &str, contents: &[u8]) -> Self {
        self.files.lock().unwrap().insert(place(file), contents.to_vec());
        self
    }
}

#[async_trait::async_trait]
impl Storage for Memory {
    async fn read(&self, file: &Place) -> Result<Vec<u8>> {
        Ok(self.files.lock().unwrap().get(file).unwrap_or(&self.other).clone())
    }

    async fn read_start(&self, file: &Place, length: u64) -> Result<Vec<u8>> {
        let mut contents = self.read(file).await?;
        contents.truncate(length as usize);
        Ok(contents)
    }

    async fn create(&self, file: &Place, contents: Vec<u8>) -> Result<bool> {
        Ok(self.files.lock().unwrap().insert(file.clone(), contents).is_none())
    }

    async fn stat(&self, _: Vec<Place>) -> Result<Vec<Option<FileStat>>> {
        unreachable!()
    }

    async fn children(&self, _: &Place) -> Result<Option<Vec<Child>>> {
        unreachable!()
    }

    fn walk(&self, _: &Place, _: Skip) -> BoxStream<'static, Result<Vec<Found>>> {
        unreachable!()
    }

    async fn replace(&self, _: &Place, _: Vec<u8>) -> Result<()> {
        unreachable!()
    }

    async fn delete(&self, _: Vec<Place>) -> Vec<Result<()>> {
        unreachable!()
    }

    async fn move_files(&self, _: Vec<(Place, Place)>) -> Vec<Result<Transfer>> {
        unreachable!()
    }

    async fn copy_files(&self, _: Vec<(Place, Place)>) -> Vec<Result<Transfer>> {
        unreachable!()
    }

    async fn remove_empty_folders(&self, _: &Place) {
        unreachable!()
    }
}
