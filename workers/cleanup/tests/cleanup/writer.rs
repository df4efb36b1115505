//! A seeded writer that keeps Iceberg's rules: it names only files that are new, or that the table still reaches.
//!
//! A row's `id` is the time at which it was written, so that `expire-data` can go by it.

use std::collections::BTreeMap;

use icesweep_sample::{Change, DAY_MS, DataFile, SampleTable, now_ms, read_ids};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

pub const ROW_RETENTION_DAYS: i64 = 26;

pub struct Writer {
    pub table: SampleTable,
    pub random: StdRng,
    /// Where it last put each ref. None has an age limit, so none may move or go.
    pub refs: BTreeMap<String, i64>,
    /// How many snapshots icesweep has added.
    pub adopted: usize,
    /// How many of those are rewrites.
    pub rewrites: usize,
    next_id: i64,
}

impl Writer {
    pub fn new(table: SampleTable, seed: u64) -> Self {
        Writer {
            table,
            random: StdRng::seed_from_u64(seed),
            refs: BTreeMap::new(),
            adopted: 0,
            rewrites: 0,
            next_id: 0,
        }
    }

    /// Takes in icesweep's own snapshots, which must follow `main` and lack no row but those past the retention.
    pub async fn catch_up(&mut self) {
        for (id, parent) in self.table.adopt_snapshots().unwrap() {
            assert!(self.refs.insert("main".into(), id).is_none_or(|main| main == parent));
            self.adopted += 1;
            let metadata_file = self.table.metadata_file().unwrap();
            let (before, after) =
                (read_ids(&metadata_file, parent).await.unwrap(), read_ids(&metadata_file, id).await.unwrap());
            let snapshots = self.table.metadata().unwrap()["snapshots"].take();
            let own = snapshots.as_array().unwrap().iter().find(|snapshot| snapshot["snapshot-id"] == id).unwrap();
            if own["summary"]["snapshot.producer"] == "OPTIMIZE" {
                self.rewrites += 1;
                assert_eq!(after, before, "a rewrite changed the rows");
            }
            let is_young = |row: &&i64| **row >= now_ms() - ROW_RETENTION_DAYS * DAY_MS;
            assert!(after.iter().all(|row| before.contains(row)), "a deleted row came back");
            assert!(before.iter().filter(is_young).all(|row| after.contains(row)), "a young row went");
        }
    }

    /// Writes a data file that is an old orphan until [`Self::commit_late`] adds it.
    pub fn write_old_rows(&mut self) -> DataFile {
        let clock_ms = std::mem::replace(&mut self.table.clock_ms, now_ms() - 10 * DAY_MS);
        let file = self.write_rows();
        self.table.clock_ms = clock_ms;
        file
    }

    pub async fn commit_late(&mut self, file: DataFile) {
        self.catch_up().await;
        self.commit("main", false, Change { add: vec![file], ..Change::default() }).await;
    }

    fn write_rows(&mut self) -> DataFile {
        self.next_id += 2;
        let last = self.table.clock_ms + self.next_id;
        self.table.write_rows(last - 2..last).unwrap()
    }

    pub async fn act(&mut self) {
        self.catch_up().await;
        let snapshots = self.table.snapshot_ids().unwrap();
        let Some(&any) = snapshots.choose(&mut self.random) else {
            return self.commit("main", true, Change::default()).await;
        };
        let branch = if self.refs.contains_key("side") && self.random.random_bool(0.3) { "side" } else { "main" };
        let current = self.table.content_of(self.table.head_of(branch).unwrap().unwrap());
        let victim = current.iter().find(|file| !file.file_path().contains("deletes")).cloned();
        match (self.random.random_range(0..12), victim) {
            (0, Some(file)) => {
                let row_delete = self.table.write_row_delete(&file, 0).unwrap();
                self.commit(branch, false, Change { add: vec![row_delete], ..Change::default() }).await;
            }
            (1, Some(file)) => self.commit(branch, false, Change { remove: vec![file], ..Change::default() }).await,
            (2 | 3, _) => self.commit(branch, true, Change { remove: current, ..Change::default() }).await,
            (4, _) => {
                let again = self.table.content_of(any).into_iter().filter(|file| !current.contains(file));
                self.commit(branch, false, Change { add: again.take(2).collect(), ..Change::default() }).await;
            }
            (choice @ (5 | 6), _) => {
                let branch = if choice == 5 { "main" } else { "side" };
                self.table.set_branch(branch, any).unwrap();
                self.refs.insert(branch.to_owned(), any);
            }
            (7, _) => {
                let name = format!("tag{}", self.random.random_range(0..2));
                self.table.tag(&name, any).unwrap();
                self.refs.insert(name, any);
            }
            (8, _) => drop(self.table.add_statistics(any).unwrap()),
            (9, _) => {
                let folder = ["data", "metadata"].choose(&mut self.random).unwrap();
                self.table.plant(&format!("{folder}/part/orphan{}", self.random.random::<u64>()), 5).unwrap();
            }
            _ => self.commit(branch, true, Change::default()).await,
        }
    }

    async fn commit(&mut self, branch: &str, with_rows: bool, mut change: Change) {
        if with_rows {
            change.add.push(self.write_rows());
        }
        let snapshot = self.table.commit(Change { branch: Some(branch.to_owned()), ..change }).await.unwrap();
        self.refs.insert(branch.to_owned(), snapshot);
    }
}
