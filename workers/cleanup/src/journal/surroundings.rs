//! What the coordinator knows about a table and the tables around it.

use icesweep_lake::catalog::CatalogConfig;
use icesweep_lake::{Place, TableName};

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
    /// The snapshots that running rewrites were planned from.
    pub held_snapshot_ids: Vec<i64>,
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
    Dropped { last_listed_ms: i64 },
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
