//! Neighbours that keep their data in the table's `data/`, and are created, renamed and dropped.
//!
//! A guest's name is a symlink in a warehouse, so that a rename moves no file, as in any catalog with a database.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use icesweep_cleanup::journal::{Fate, FormerTable, KnownTable, LastSeen, Neighbour, Surroundings};
use icesweep_lake::catalog::CatalogConfig;
use icesweep_lake::{Place, TableName};
use icesweep_sample::{SampleTable, now_ms, set_modified};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;

/// Few, so that names are used again.
const NAMES: [&str; 3] = ["a", "b", "c"];

struct Guest {
    seen: LastSeen,
    file: PathBuf,
}

pub struct Guests {
    root: PathBuf,
    host: PathBuf,
    made: i64,
    /// What the catalog has now.
    actual: BTreeMap<&'static str, Guest>,
    /// What the last discovery found.
    known: BTreeMap<&'static str, LastSeen>,
    former: Vec<FormerTable>,
    pub discoveries: usize,
}

impl Guests {
    pub fn new(host: &Path) -> Self {
        let root = host.with_file_name("guests");
        fs::create_dir_all(root.join("warehouse/db")).unwrap();
        let (actual, known, former) = Default::default();
        Guests { root, host: host.to_owned(), made: 0, actual, known, former, discoveries: 0 }
    }

    /// A guest that is created gets a data file of the age that `written_ms` gives.
    pub fn act(&mut self, random: &mut StdRng, written_ms: i64) {
        let taken = self.actual.keys().copied().choose(random);
        let free = NAMES.into_iter().filter(|name| !self.actual.contains_key(name)).choose(random);
        match (random.random_range(0..4), taken, free) {
            (0 | 1, Some(old), Some(new)) => self.rename(old, new),
            (2, Some(name), _) | (_, Some(name), None) => self.drop_table(name),
            (_, _, free) => self.create(free.unwrap(), written_ms),
        }
    }

    pub fn create(&mut self, name: &'static str, written_ms: i64) {
        self.made += 1;
        let table = SampleTable::create(&self.root.join(self.made.to_string()), written_ms).unwrap();
        let folder = self.host.join(format!("data/guest{}", self.made));
        table.edit(|metadata| metadata["properties"]["write.data.path"] = folder.to_str().into()).unwrap();
        // The guards go by a neighbour's folders, so no snapshot has to name the file.
        let file = folder.join("rows.parquet");
        fs::create_dir_all(&folder).and_then(|()| fs::write(&file, "rows")).unwrap();
        set_modified(&file, written_ms).unwrap();
        std::os::unix::fs::symlink(&table.folder, self.link(name)).unwrap();
        let place = |path: &Path| Place::parse(path.to_str().unwrap()).unwrap();
        let uuid = table.metadata().unwrap()["table-uuid"].as_str().unwrap().to_owned();
        let seen =
            LastSeen { table_id: self.made, uuid, location: Some(place(&table.folder)), folders: vec![place(&folder)] };
        self.actual.insert(name, Guest { seen, file });
    }

    pub fn rename(&mut self, old: &str, new: &'static str) {
        fs::rename(self.link(old), self.link(new)).unwrap();
        let guest = self.actual.remove(old).unwrap();
        self.actual.insert(new, guest);
    }

    /// Without a purge: its file is an orphan from now on.
    fn drop_table(&mut self, name: &str) {
        fs::remove_file(self.link(name)).unwrap();
        self.actual.remove(name);
    }

    pub fn drop_all(&mut self) {
        self.actual.keys().copied().collect::<Vec<_>>().into_iter().for_each(|name| self.drop_table(name));
    }

    fn link(&self, name: &str) -> PathBuf {
        self.root.join("warehouse/db").join(name)
    }

    pub fn live_files(&self) -> Vec<PathBuf> {
        self.actual.values().map(|guest| guest.file.clone()).collect()
    }

    pub fn have_ever_been(&self) -> bool {
        self.made > 0
    }

    /// As a coordinator does it: only the discovery after the one that missed a table calls it dropped.
    pub fn discover(&mut self) {
        self.discoveries += 1;
        self.former.iter_mut().for_each(|former| former.fate = Fate::Dropped { last_listed_ms: now_ms() });
        let found: BTreeMap<_, _> = self.actual.iter().map(|(name, guest)| (*name, guest.seen.clone())).collect();
        for (name, last_seen) in std::mem::replace(&mut self.known, found) {
            if self.known.get(name).is_none_or(|now| now.uuid != last_seen.uuid) {
                self.former.push(FormerTable { label: format!("guests.db.{name}"), last_seen, fate: Fate::Vanished });
            }
        }
    }

    pub fn surroundings(&self) -> Surroundings {
        let warehouse = self.root.join("warehouse").display().to_string();
        let catalog = Some(CatalogConfig { kind: "filesystem".into(), warehouse, ..CatalogConfig::default() });
        let known = self.known.iter().map(|(name, last_seen)| {
            let (label, name) =
                (format!("guests.db.{name}"), TableName { namespace: "db".into(), table: name.to_string() });
            KnownTable { neighbour: Neighbour { label, catalog: catalog.clone(), name }, last_seen: last_seen.clone() }
        });
        let mut around = Surroundings::default();
        (around.neighbours, around.former_tables) = (known.collect(), self.former.clone());
        around
    }
}
