//! What one commit does to a table.

use std::collections::BTreeSet;

use super::Metadata;

/// The snapshots and refs that a commit takes out. A snapshot's statistics entries go with it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Removal {
    pub snapshot_ids: BTreeSet<i64>,
    pub ref_names: BTreeSet<String>,
}

impl Removal {
    pub fn is_empty(&self) -> bool {
        self.snapshot_ids.is_empty() && self.ref_names.is_empty()
    }
}

#[derive(Debug, Clone, Default)]
pub struct Change {
    pub removal: Removal,
}

impl Change {
    /// True if the table is as this change would leave it.
    pub fn is_in(&self, metadata: &Metadata) -> bool {
        !metadata.snapshots.iter().any(|snapshot| self.removal.snapshot_ids.contains(&snapshot.snapshot_id))
            && !metadata.refs.keys().any(|name| self.removal.ref_names.contains(name))
    }
}
