//! One table, its writer and its journal; and the model that says what must and must not be on disk.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use futures::future::BoxFuture;
use icesweep_cleanup::journal::State;
use icesweep_cleanup::{Job, Mode, Result};
use icesweep_lake::TableName;
use icesweep_lake::catalog::FilesystemCatalog;
use icesweep_lake::storage::Access;
use icesweep_sample::{DAY_MS, SampleTable, files_below, now_ms, read_ids};
use icesweep_settings::{Action, Properties};

use crate::faults::{Fault, Hook, Step};
use crate::guests::Guests;
use crate::journal::{MemoryJournal, Record};
use crate::writer::Writer;

#[derive(Clone)]
pub struct World {
    pub writer: Arc<tokio::sync::Mutex<Writer>>,
    pub record: Arc<Mutex<Record>>,
    pub guests: Arc<Mutex<Guests>>,
    pub settings: Properties,
    pub folder: PathBuf,
    late: Arc<Mutex<Vec<BoxFuture<'static, ()>>>>,
    next_process: Arc<AtomicI64>,
    _root: Arc<tempfile::TempDir>,
}

impl World {
    /// An empty table whose clock stands 30 days back.
    pub fn new(seed: u64) -> Self {
        let root = tempfile::tempdir().unwrap();
        let table = SampleTable::create(&root.path().join("t"), now_ms() - 30 * DAY_MS).unwrap();
        World {
            folder: table.folder.clone(),
            guests: Arc::new(Guests::new(&table.folder).into()),
            writer: Arc::new(Writer::new(table, seed).into()),
            record: Arc::default(),
            settings: Properties::new(),
            late: Arc::default(),
            next_process: Arc::default(),
            _root: Arc::new(root),
        }
    }

    pub fn with_trash(mut self) -> Self {
        self.settings.insert("trash.retention".into(), "1d".into());
        self
    }

    pub async fn run(&self, action: Action) {
        self.run_with(action, |_, _| async { Fault::None }).await.unwrap();
    }

    /// Asks `decide` before every step, and checks that whatever is removed is on record first.
    pub async fn run_with<F>(
        &self,
        action: Action,
        decide: impl Fn(World, Step) -> F + Send + Sync + 'static,
    ) -> Result<()>
    where
        F: Future<Output = Fault> + Send + 'static,
    {
        let world = self.clone();
        let decide = move |step: Step| {
            let record = world.record.lock().unwrap();
            let on_record = record.files_in(State::is_unsettled);
            for file in step.removes.iter().filter(|file| !file.as_str().contains(".icesweep-trash")) {
                assert!(on_record.contains(&file), "{file} is not on record");
            }
            drop(record);
            decide(world.clone(), step).boxed()
        };
        let hook = Hook { decide: Arc::new(decide), late: self.late.clone() };
        let job = Job {
            process_id: self.next_process.fetch_add(1, Ordering::Relaxed),
            mode: Mode::Asked,
            table: TableName { namespace: String::new(), table: self.folder.to_str().unwrap().to_owned() },
            overrides: self.settings.clone(),
            policies: Vec::new(),
            catalog_properties: Properties::new(),
            now_ms: now_ms(),
            catalog: Arc::new(FilesystemCatalog::by_path(Arc::new(hook.clone()))),
            storage: Arc::new(hook.clone()),
            access: Access::new(Arc::new(hook.clone())),
            journal: Arc::new(MemoryJournal { record: self.record.clone(), guests: self.guests.clone(), hook }),
            report: Arc::default(),
        };
        let outcome = job.run(action).await;
        self.writer.lock().await.catch_up().await;
        outcome
    }

    /// Lets the calls that were held back arrive.
    pub async fn land_late_calls(&self) {
        let calls = std::mem::take(&mut *self.late.lock().unwrap());
        for call in calls {
            call.await;
        }
    }

    pub fn on_disk(&self) -> BTreeSet<PathBuf> {
        files_below(&self.folder).unwrap().into_keys().collect()
    }

    pub async fn snapshot_ids(&self) -> Vec<i64> {
        self.writer.lock().await.table.snapshot_ids().unwrap()
    }

    /// What the table needs, by the writer's own account of what it wrote.
    pub async fn live(&self) -> BTreeSet<PathBuf> {
        let mut writer = self.writer.lock().await;
        writer.catch_up().await;
        let Writer { table, refs, .. } = &*writer;
        let (metadata, snapshots) = (table.metadata().unwrap(), table.snapshot_ids().unwrap());
        for (name, snapshot) in refs {
            assert!(
                metadata["refs"][name]["snapshot-id"] == *snapshot && snapshots.contains(snapshot),
                "ref {name} was lost"
            );
        }
        let named = [("statistics", "statistics-path"), ("metadata-log", "metadata-file")].into_iter().flat_map(
            |(list, field)| {
                metadata[list].as_array().unwrap().iter().map(move |entry| entry[field].as_str().unwrap().into())
            },
        );
        let own = [table.metadata_file().unwrap(), self.folder.join("metadata/version-hint.text")];
        let of_guests = self.guests.lock().unwrap().live_files();
        snapshots.iter().flat_map(|id| table.files_of(*id)).chain(named).chain(own).chain(of_guests).collect()
    }

    pub async fn assert_nothing_live_is_lost(&self) {
        let lost: Vec<PathBuf> = self.live().await.into_iter().filter(|file| !file.exists()).collect();
        assert_eq!(lost, [] as [PathBuf; 0]);
    }

    pub async fn assert_no_garbage(&self) {
        assert_eq!(self.on_disk(), self.live().await);
        let record = self.record.lock().unwrap();
        assert!(!record.rows.iter().any(|row| row.is_open()));
        let gone = record.files_in(|state| matches!(state, State::Deleted | State::Purged));
        assert_eq!(gone.iter().collect::<BTreeSet<_>>().len(), gone.len(), "a file was counted twice: {gone:?}");
    }

    /// Read by the `iceberg` crate.
    pub async fn rows(&self, snapshot_id: i64) -> Vec<i64> {
        let metadata_file = self.writer.lock().await.table.metadata_file().unwrap();
        read_ids(&metadata_file, snapshot_id).await.unwrap()
    }
}
