//! What one commit does to a table.

use std::collections::BTreeSet;

use icesweep_settings::Properties;
use serde::Serialize;

use super::{MAIN_BRANCH, Metadata, Snapshot, SnapshotRef};
use crate::{Result, Table};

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
    pub unused: Unused,
    /// Becomes the head of `main`.
    pub snapshot: Option<NewSnapshot>,
    /// A ref that does not exist yet.
    pub tag: Option<(String, SnapshotRef)>,
}

/// The schemas and partition specs that a commit takes out.
#[derive(Debug, Clone, Default)]
pub struct Unused {
    pub schema_ids: BTreeSet<i64>,
    pub spec_ids: BTreeSet<i64>,
}

impl Unused {
    pub fn is_empty(&self) -> bool {
        self.schema_ids.is_empty() && self.spec_ids.is_empty()
    }
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct NewSnapshot {
    pub snapshot_id: i64,
    pub parent_snapshot_id: i64,
    /// From format v2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) sequence_number: Option<i64>,
    pub(crate) timestamp_ms: i64,
    pub(crate) manifest_list: String,
    pub(crate) summary: Properties,
    pub(crate) schema_id: i64,
    /// From format v3, as is `added_rows`: the row ids that its manifests take.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) first_row_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) added_rows: Option<i64>,
}

impl NewSnapshot {
    pub fn random_id() -> i64 {
        rand::random_range(1..i64::MAX)
    }

    /// The one that follows `parent`, with no manifests and no summary yet.
    pub(crate) fn after(table: &Table, parent: &Snapshot, snapshot_id: i64, now_ms: i64) -> Result<Self> {
        let (layout, version) = (table.layout()?, table.metadata.format_version);
        Ok(NewSnapshot {
            snapshot_id,
            parent_snapshot_id: parent.snapshot_id,
            sequence_number: (version >= 2).then_some(layout.last_sequence_number.saturating_add(1)),
            timestamp_ms: now_ms.max(table.metadata.last_updated_ms.max(parent.timestamp_ms).saturating_add(1)),
            manifest_list: String::new(),
            summary: Properties::new(),
            schema_id: layout.current_schema_id,
            first_row_id: (version >= 3).then_some(layout.next_row_id),
            added_rows: None,
        })
    }

    /// What the header of its manifest list says.
    pub(crate) fn list_header(&self, version: u32) -> Vec<(&'static str, String)> {
        let header = [
            ("snapshot-id", Some(self.snapshot_id)),
            ("parent-snapshot-id", Some(self.parent_snapshot_id)),
            ("format-version", Some(version.into())),
            ("sequence-number", self.sequence_number),
            ("first-row-id", self.first_row_id),
        ];
        header.into_iter().filter_map(|(name, value)| Some((name, value?.to_string()))).collect()
    }
}

impl Change {
    pub fn is_empty(&self) -> bool {
        self.removal.is_empty() && self.unused.is_empty() && self.snapshot.is_none() && self.tag.is_none()
    }

    /// True if `head` shows that this change, or one with the same effect, has landed.
    pub fn is_in(&self, head: &Table) -> Result<bool> {
        let (metadata, layout) = (&head.metadata, head.layout()?);
        let has = |id: i64| metadata.snapshots.iter().any(|snapshot| snapshot.snapshot_id == id);
        Ok(!metadata.snapshots.iter().any(|snapshot| self.removal.snapshot_ids.contains(&snapshot.snapshot_id))
            && !metadata.refs.keys().any(|name| self.removal.ref_names.contains(name))
            && !layout.schemas.iter().any(|schema| self.unused.schema_ids.contains(&schema.id))
            && !layout.specs.iter().any(|spec| self.unused.spec_ids.contains(&spec.id))
            && self.snapshot.as_ref().is_none_or(|new| has(new.snapshot_id))
            && self.tag.as_ref().is_none_or(|(name, tag)| metadata.refs.get(name) == Some(tag)))
    }

    /// The refs that it makes or moves. `main` keeps its own retention.
    pub(crate) fn refs_set(&self, base: &Metadata) -> Vec<(String, SnapshotRef)> {
        let main = base.refs.get(MAIN_BRANCH).cloned().unwrap_or_default();
        let moved = self
            .snapshot
            .as_ref()
            .map(|new| (MAIN_BRANCH.to_owned(), SnapshotRef { snapshot_id: new.snapshot_id, ..main }));
        moved.into_iter().chain(self.tag.clone()).collect()
    }
}
