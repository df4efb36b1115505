//! Holds rows until its memory is full, and then writes them out as a sorted run. Rows with equal keys keep their order.

use std::fs::File;
use std::path::Path;

use arrow_array::{Array, ArrayRef, BinaryArray};
use rayon::prelude::*;

use super::gather::{Keyed, Place, columns_at, detached};
use super::runs::{BATCH_BYTES, BATCH_ROWS, Disk, Sink};
use crate::sizes::in_slices;
use crate::{Result, Store};

/// A dictionary can make a batch far larger once each row has its own strings.
const SLICE_BYTES: u64 = 4 << 20;
/// Well below the usual limit on open files.
const MOST_RUNS_MERGED: u64 = 100;
const WINDOW_BYTES: usize = 16;
/// Keys that are still alike after so many bytes are compared whole.
const DEEPEST: usize = 4 * WINDOW_BYTES;

pub(super) struct Sorter<'a> {
    disk: Disk<'a>,
    memory_bytes: u64,
    held: Vec<Keyed>,
    held_bytes: u64,
    /// In the order of their rows, each with how often those have been merged.
    runs: Vec<(u32, File)>,
    pub rows: u64,
}

/// A window of a row's key, and then the row's batch and its place there.
type Entry = ([u64; 2], u32, u32);

impl<'a> Sorter<'a> {
    pub(super) fn new(store: &'a dyn Store, folder: &'a Path, memory_bytes: u64) -> Self {
        Sorter {
            disk: Disk { store, folder },
            memory_bytes,
            held: Vec::new(),
            held_bytes: 0,
            runs: Vec::new(),
            rows: 0,
        }
    }

    pub(super) fn add(
        &mut self,
        columns: &[ArrayRef],
        keys_of: impl Fn(&[ArrayRef]) -> Result<BinaryArray>,
    ) -> Result<()> {
        in_slices(columns, SLICE_BYTES, &mut |slice| {
            let batch = Keyed { keys: keys_of(slice)?, columns: detached(slice)? };
            self.rows += batch.keys.len() as u64;
            self.held_bytes += batch.memory_bytes() + (batch.keys.len() * size_of::<Entry>()) as u64;
            self.held.push(batch);
            if self.held_bytes >= self.memory_bytes { self.spill() } else { Ok(()) }
        })
    }

    pub(super) fn finish(mut self, send: &dyn Fn(Vec<ArrayRef>) -> Result<()>) -> Result<()> {
        let store = self.disk.store;
        let sink: &Sink<'_> = &|batches, places| store.advance(0).and_then(|()| send(columns_at(batches, places)?));
        if self.runs.is_empty() {
            return in_order(&self.held, sink);
        }
        self.spill()?;
        while self.runs.len() > self.runs_merged() {
            self.merge_latest()?;
        }
        self.disk.merge(self.runs.into_iter().map(|(_, file)| file).collect(), sink)
    }

    fn spill(&mut self) -> Result<()> {
        if std::mem::take(&mut self.held_bytes) > 0 {
            let held = std::mem::take(&mut self.held);
            self.runs.push((0, self.disk.write(move |sink| in_order(&held, sink))?));
        }
        // Once there are enough runs of one size, they become one of the next.
        while let Some(first) = self.runs.len().checked_sub(self.runs_merged())
            && self.runs[first].0 == self.runs[self.runs.len() - 1].0
        {
            self.merge_latest()?;
        }
        Ok(())
    }

    fn merge_latest(&mut self) -> Result<()> {
        let (latest, disk) = (self.runs.split_off(self.runs.len() - self.runs_merged()), self.disk);
        let (merges, files) = (latest[0].0 + 1, latest.into_iter().map(|(_, file)| file).collect());
        self.runs.push((merges, disk.write(move |sink| disk.merge(files, sink))?));
        Ok(())
    }

    fn runs_merged(&self) -> usize {
        (self.memory_bytes / (4 * BATCH_BYTES)).clamp(2, MOST_RUNS_MERGED) as usize
    }
}

fn in_order(batches: &[Keyed], sink: &Sink<'_>) -> Result<()> {
    let mut entries: Vec<Entry> = Vec::with_capacity(batches.iter().map(|batch| batch.keys.len()).sum());
    for (index, batch) in (0..).zip(batches) {
        entries.extend((0..batch.keys.len() as u32).map(|row| ([0; 2], index, row)));
    }
    sort(&mut entries, batches, 0);
    // Gathering a nested column copies its values, so wide rows go in smaller batches.
    let row_bytes = batches.iter().map(Keyed::memory_bytes).sum::<u64>() / entries.len().max(1) as u64;
    let rows = (SLICE_BYTES / row_bytes.max(1)).clamp(1, BATCH_ROWS as u64) as usize;
    entries.chunks(rows).try_for_each(|entries| {
        sink(batches, &entries.iter().map(|(_, batch, row)| (*batch as usize, *row as usize)).collect::<Vec<Place>>())
    })
}

/// Sorts entries whose keys are alike before `depth`, one window at a time: a comparison then follows no pointer.
fn sort(entries: &mut [Entry], batches: &[Keyed], depth: usize) {
    let rest =
        |(_, batch, row): &Entry| batches[*batch as usize].keys.value(*row as usize).get(depth..).unwrap_or_default();
    if depth >= DEEPEST {
        return entries.par_sort_unstable_by(|one, other| (rest(one), one).cmp(&(rest(other), other)));
    }
    for entry in entries.iter_mut() {
        let (rest, mut window) = (rest(entry), [0; WINDOW_BYTES]);
        let length = rest.len().min(WINDOW_BYTES);
        window[..length].copy_from_slice(&rest[..length]);
        let window = u128::from_be_bytes(window);
        entry.0 = [(window >> 64) as u64, window as u64];
    }
    entries.par_sort_unstable();
    entries.par_chunk_by_mut(|one, other| one.0 == other.0).for_each(|alike| {
        // No key is the start of another, so if one of them ends here, all do.
        if alike.len() > 1 && rest(&alike[0]).len() > WINDOW_BYTES {
            sort(alike, batches, depth + WINDOW_BYTES);
        }
    });
}
