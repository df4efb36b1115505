//! Batches of files, and what became of each.

use std::time::Duration;

use icesweep_lake::metadata::{Removal, Unused};
use icesweep_lake::{Place, Table};

pub type BatchId = i64;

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
    /// Set if the files are not to be deleted, but dropped from the table or added to it by this snapshot.
    pub succession: Option<PendingSnapshot>,
    /// In a saved plan only.
    pub unused: Unused,
    /// In a saved plan only: a name and its snapshot.
    pub tag: Option<(String, i64)>,
}

/// A snapshot that a job is about to commit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PendingSnapshot {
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
    /// Known for files that are dropped from the table or added to it.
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
    RewrittenData,
    RewrittenPositionDeletes,
    RewrittenEqualityDeletes,
    RewrittenManifest,
    NewData,
    NewDeletes,
    NewManifest,
    /// A name that a rewrite may write a file under.
    Reserved,
    /// A data file that stays, and whose equality deletes become position deletes.
    FoldedData,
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
    Added,
    /// Nothing is left to do, or to show.
    Released,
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

    pub(crate) fn with_rows(self, partition: String, count: i64, offset: i64) -> Self {
        Entry { rows: Some(Box::new(Rows { partition, count, offset })), ..self }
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

    /// True for what a rewrite adds to its table.
    pub(crate) fn is_new(self) -> bool {
        matches!(self, Kind::NewData | Kind::NewDeletes | Kind::NewManifest)
    }

    pub(crate) fn is_of_rewrite(self) -> bool {
        use Kind::*;
        self.is_new()
            || matches!(
                self,
                RewrittenData | RewrittenPositionDeletes | RewrittenEqualityDeletes | RewrittenManifest | FoldedData
            )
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

    pub(crate) fn is_expiry(&self) -> bool {
        self.base_metadata.is_some()
    }

    /// Its reserved names, or the files of its commit.
    pub(crate) fn is_of_rewrite(&self) -> bool {
        self.entries.iter().any(|entry| entry.kind == Kind::Reserved || entry.kind.is_of_rewrite())
    }

    pub(crate) fn is_of(&self, table: &Table) -> bool {
        self.table_uuid == table.metadata.table_uuid && self.table_location == table.location
    }
}
