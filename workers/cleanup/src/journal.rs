//! The record that a job keeps with its coordinator.
//!
//! A batch is recorded before any of its files is touched, and settled afterwards. Unsettled batches belong to the
//! table, not to the job: whichever job comes next checks them afresh and finishes them.

use std::time::Duration;

use async_trait::async_trait;
use icesweep_lake::catalog::CatalogConfig;
use icesweep_lake::metadata::{Removal, Unused};
use icesweep_lake::{Place, Table, TableName};

pub type BatchId = i64;

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    /// The job was cancelled, paused or handed back, or has lost its lease.
    #[error("the job was told to stop")]
    Stopped,
    #[error("the coordinator refused the job's record: {0}")]
    Failed(String),
}

#[async_trait]
pub trait Journal: Send + Sync {
    /// Says what the job found, and returns the known tables that were last seen at, above or below its location
    /// or one of the other folders that it sweeps.
    async fn open_table(&self, table: &Table, also_swept: &[Place]) -> Result<Vec<Neighbour>, JournalError>;

    /// The same, with all else that is on record about the table and its folders.
    async fn surroundings(&self, table: &Table, also_swept: &[Place]) -> Result<Surroundings, JournalError> {
        let known = |neighbour| KnownTable { neighbour, last_seen: LastSeen::default() };
        let neighbours = self.open_table(table, also_swept).await?.into_iter().map(known).collect();
        Ok(Surroundings { neighbours, ..Surroundings::default() })
    }

    /// Waits for a discovery of each catalog that may keep files in the stores of `folders`, and returns what those
    /// missed. `gone_ids` are the neighbours that were not found. A journal that knows no catalog has nothing to do.
    async fn discover(&self, _folders: &[Place], _: Freshness, _gone_ids: &[i64]) -> Result<Vec<String>, JournalError> {
        Ok(Vec::new())
    }

    async fn report_health(&self, _: &Table, _: Health) -> Result<(), JournalError> {
        Ok(())
    }

    async fn read(&self, selection: Selection<'_>) -> Result<Vec<(BatchId, Batch)>, JournalError>;

    /// Puts files on record as about to be deleted, or as a saved plan.
    async fn record(&self, batch: &Batch, plan_only: bool) -> Result<BatchId, JournalError>;

    async fn settle(&self, batch: BatchId, settlement: Settlement) -> Result<(), JournalError>;

    /// Sends the files of a batch that was recorded without a trash to this one.
    async fn give_trash(&self, batch: BatchId, trash: &Trash) -> Result<(), JournalError>;

    /// Returns once the job may change the table: it holds a lease that it can trust, and nobody has stopped it.
    async fn permit(&self) -> Result<(), JournalError>;

    /// A number that stays the same for as long as the job may change the table without a break. `None` while
    /// [`Self::permit`] would wait or fail. The default is for a lease that cannot lapse.
    fn lease_term(&self) -> Option<u64> {
        Some(0)
    }
}

#[derive(Clone)]
pub struct Neighbour {
    /// The name that people know it by.
    pub label: String,
    /// `None` for a table that is known only by its path.
    pub catalog: Option<CatalogConfig>,
    pub name: TableName,
}

#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Surroundings {
    pub neighbours: Vec<KnownTable>,
    pub former_tables: Vec<FormerTable>,
    /// The table's own damage.
    pub damage: Option<String>,
}

#[derive(Clone)]
pub struct KnownTable {
    pub neighbour: Neighbour,
    pub last_seen: LastSeen,
}

/// A table that had files here, and that no name leads to any more.
#[derive(Debug, Clone)]
pub struct FormerTable {
    pub label: String,
    pub last_seen: LastSeen,
    pub fate: Fate,
}

#[derive(Debug, Clone, Default)]
pub struct LastSeen {
    pub table_id: i64,
    pub uuid: String,
    pub location: Option<Place>,
    /// Every folder that it has been seen to write to.
    pub folders: Vec<Place>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// Its catalog no longer has it under that name. It may have been renamed.
    Vanished,
    /// Nobody can be asked about it.
    Unreachable,
    /// A complete discovery since then has found it nowhere.
    Dropped { vanished_ms: i64 },
}

/// Which discovery is new enough.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    Recent,
    FromNow,
}

/// What a job has found out about the heads of a table's branches.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Health {
    Whole,
    Damaged(String),
    /// The job itself removed the file, so the table is paused too.
    DamagedByCleanup(String),
}

#[derive(Clone, Copy)]
pub enum Selection<'a> {
    Unsettled(&'a Table),
    LapsedTrash(&'a Table),
    /// Those of the process whose plan is applied or whose files are restored.
    SourceProcess,
}

#[derive(Debug, Clone)]
pub struct Batch {
    pub table_uuid: String,
    pub table_location: Place,
    pub entries: Vec<Entry>,
    /// For an expiry, the metadata file that it was planned from.
    pub base_metadata: Option<Place>,
    /// Empty but in an expiry's first batch.
    pub removal: Removal,
    pub trash: Option<Trash>,
    /// Set if the files are not to be deleted, but dropped from the table by this snapshot.
    pub succession: Option<Succession>,
    /// In a saved plan only.
    pub unused: Unused,
    /// In a saved plan only: a name and its snapshot.
    pub tag: Option<(String, i64)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Succession {
    pub snapshot_id: i64,
    pub parent_id: i64,
}

#[derive(Debug, Clone)]
pub struct Trash {
    pub folder: Place,
    pub retention: Duration,
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub place: Place,
    pub size: u64,
    /// Known for orphans only.
    pub modified_ms: Option<i64>,
    pub kind: Kind,
    pub state: State,
    /// Known for files that are dropped from the table.
    pub rows: Option<Box<Rows>>,
}

#[derive(Debug, Clone)]
pub struct Rows {
    pub partition: String,
    pub count: i64,
    /// Where a deletion vector starts in its Puffin file, or 0.
    pub offset: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    OrphanData,
    OrphanMetadata,
    Data,
    PositionDeletes,
    EqualityDeletes,
    Manifest,
    ManifestList,
    Statistics,
    DanglingDeletes,
    ExpiredData,
    ExpiredDeletes,
    /// A version that a commit pushed out of the metadata log.
    Metadata,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Planned,
    Pending,
    Deleted,
    Trashed,
    Kept,
    Failed,
    Restored,
    Purged,
    Dropped,
    /// Left to a lifecycle rule.
    Tagged,
}

#[derive(Debug, Default)]
pub struct Settlement {
    pub outcomes: Vec<Outcome>,
    /// How many of the batch's snapshots the table no longer has.
    pub snapshots_expired: usize,
    pub trash_emptied: bool,
}

#[derive(Debug)]
pub struct Outcome {
    /// The file's position in its batch.
    pub index: usize,
    pub state: State,
    pub note: String,
}

impl Outcome {
    pub(crate) fn new(index: usize, state: State, note: impl Into<String>) -> Self {
        Outcome { index, state, note: note.into() }
    }
}

impl Entry {
    pub(crate) fn new(place: Place, size: u64, kind: Kind) -> Self {
        Entry { place, size, modified_ms: None, kind, state: State::Pending, rows: None }
    }

    /// Deletion vectors share their file.
    pub(crate) fn identity(&self) -> (Place, i64) {
        (self.place.clone(), self.rows.as_ref().map_or(0, |rows| rows.offset))
    }
}

impl Kind {
    pub fn is_orphan(self) -> bool {
        matches!(self, Kind::OrphanData | Kind::OrphanMetadata)
    }

    pub(crate) fn is_of_expired_snapshots(self) -> bool {
        use Kind::*;
        matches!(self, Data | PositionDeletes | EqualityDeletes | Manifest | ManifestList | Statistics)
    }
}

impl State {
    /// True while the file is still to be deleted.
    pub fn is_unsettled(self) -> bool {
        matches!(self, State::Pending | State::Failed)
    }
}

impl Batch {
    pub(crate) fn of(table: &Table, entries: Vec<Entry>) -> Self {
        Batch {
            table_uuid: table.metadata.table_uuid.clone(),
            table_location: table.location.clone(),
            entries,
            base_metadata: None,
            removal: Removal::default(),
            trash: None,
            succession: None,
            unused: Unused::default(),
            tag: None,
        }
    }

    pub(crate) fn unsettled(&self) -> impl Iterator<Item = (usize, &Entry)> {
        self.entries.iter().enumerate().filter(|(_, entry)| entry.state.is_unsettled())
    }

    pub(crate) fn is_of(&self, table: &Table) -> bool {
        self.table_uuid == table.metadata.table_uuid && self.table_location == table.location
    }
}
