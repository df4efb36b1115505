//! A seeded writer that keeps Iceberg's rules: it names only files that are new, or that the table still reaches.

use std::collections::BTreeMap;

use icesweep_sample::{Change, SampleTable};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

pub struct Writer {
    pub table: SampleTable,
    pub random: StdRng,
    /// Where it last put each ref. None has an age limit, so none may move or go.
    pub refs: BTreeMap<String, i64>,
    next_id: i64,
}

impl Writer {
    pub fn new(table: SampleTable, seed: u64) -> Self {
        Writer { table, random: StdRng::seed_from_u64(seed), refs: BTreeMap::new(), next_id: 0 }
    }

    pub async fn act(&mut self) {
        let snapshots = self.table.snapshot_ids().unwrap();
        let Some(&any) = snapshots.choose(&mut self.random) else {
            return self.commit("main", true, Change::default()).await;
        };
        let branch = if self.refs.contains_key("side") && self.random.random_bool(0.3) { "side" } else { "main" };
        let current = self.table.content_of(self.table.head_of(branch).unwrap().unwrap());
        let victim = current.iter().find(|file| !file.file_path().ends_with("deletes.parquet")).cloned();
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
            self.next_id += 2;
            change.add.push(self.table.write_rows(self.next_id - 2..self.next_id).unwrap());
        }
        let snapshot = self.table.commit(Change { branch: Some(branch.to_owned()), ..change }).await.unwrap();
        self.refs.insert(branch.to_owned(), snapshot);
    }
}
