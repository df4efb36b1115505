//! A process's `summary`: totals that the journal keeps, and notes from its latest attempt.
//!
//! A total changes only in the transaction that settles a file, so it counts each file once across attempts.

use std::collections::BTreeMap;

use icesweep_proto::fit_message;
use icesweep_proto::v1::ProcessFile;
use icesweep_proto::v1::process_file::{Kind, State};
use icesweep_settings::{Action, Properties};

use crate::db::entity::process;
use crate::model::json::{from_json, to_json};

const ORPHAN_DATA: &str = "orphan-data-files-cleaned";
const ORPHAN_METADATA: &str = "orphan-metadata-files-cleaned";
const SNAPSHOT_FILES: &str = "snapshot-files-cleaned";
const SNAPSHOTS: &str = "snapshots-expired";
const FILES_DELETED: &str = "files-deleted";
const BYTES_FREED: &str = "bytes-freed";
const FILES_TRASHED: &str = "files-trashed";
const BYTES_TRASHED: &str = "bytes-trashed";
const FILES_TAGGED: &str = "files-tagged";
const BYTES_TAGGED: &str = "bytes-tagged";
const FILES_SPARED: &str = "files-spared";
/// Each a count of files, and their size.
const DANGLING: [&str; 2] = ["dangling-delete-files-cleaned", "dangling-delete-files-size-bytes"];
const EXPIRED_DATA: [&str; 2] = ["expired-data-files-cleaned", "expired-data-files-size-bytes"];
const EXPIRED_DELETES: [&str; 2] = ["expired-delete-files-cleaned", "expired-delete-files-size-bytes"];
const EXPIRED_ROWS: &str = "expired-rows";
const TOTALS: &[&[&str]] = &[
    &[ORPHAN_DATA, ORPHAN_METADATA, SNAPSHOT_FILES, SNAPSHOTS, EXPIRED_ROWS],
    &[FILES_DELETED, BYTES_FREED, FILES_TRASHED, BYTES_TRASHED, FILES_TAGGED, BYTES_TAGGED, FILES_SPARED],
    &DANGLING,
    &EXPIRED_DATA,
    &EXPIRED_DELETES,
];
const MAX_NOTES: usize = 100;

fn is_total(key: &str) -> bool {
    TOTALS.iter().any(|keys| keys.contains(&key))
}

pub(crate) struct Summary {
    texts: Properties,
    /// What the totals in `texts` have yet to grow by.
    growth: BTreeMap<&'static str, i64>,
}

impl Summary {
    pub(crate) fn of(row: &process::Model) -> Self {
        Summary { texts: from_json(row.summary.as_deref()).unwrap_or_default(), growth: BTreeMap::new() }
    }

    pub(crate) fn into_properties(mut self) -> Properties {
        for (key, amount) in self.growth {
            let total = self.texts.entry(key.to_owned()).or_default();
            *total = total.parse::<i64>().unwrap_or(0).saturating_add(amount).to_string();
        }
        self.texts
    }

    /// The files and bytes that have been counted as freed since it was read.
    pub(crate) fn newly_freed(&self) -> (i64, i64) {
        [FILES_DELETED, BYTES_FREED].map(|key| self.growth.get(key).copied().unwrap_or(0)).into()
    }

    pub(crate) fn into_json(self) -> String {
        to_json(&self.into_properties())
    }

    /// Drops the last attempt's notes, and shows the action's totals even while they are zero.
    pub(crate) fn start_attempt(&mut self, action: Action) {
        self.texts.retain(|key, _| is_total(key));
        let totals: &[&'static str] = match action {
            Action::CleanOrphanFiles => &[ORPHAN_DATA, ORPHAN_METADATA, FILES_DELETED, BYTES_FREED],
            Action::ExpireSnapshots => &[SNAPSHOT_FILES, SNAPSHOTS, FILES_DELETED, BYTES_FREED],
            Action::PurgeTrash => &[FILES_DELETED, BYTES_FREED],
            Action::CleanDanglingDeleteFiles => &DANGLING,
            Action::ExpireData => &[&EXPIRED_DATA[..], &EXPIRED_DELETES, &[EXPIRED_ROWS]].concat(),
            Action::AutoCreateTags | Action::Restore => &[],
        };
        totals.iter().for_each(|key| self.add(key, 0));
    }

    pub(crate) fn add_notes(&mut self, notes: &Properties) {
        let notes = notes.iter().filter(|(key, _)| !is_total(key)).take(MAX_NOTES);
        self.texts.extend(notes.map(|(key, value)| (fit_message(key), fit_message(value))));
    }

    pub(crate) fn count_snapshots(&mut self, expired: i64) {
        if expired > 0 {
            self.add(SNAPSHOTS, expired);
        }
    }

    /// Counts the move of `file` from its present state to `state`.
    pub(crate) fn count_file(&mut self, file: &ProcessFile, state: State) {
        let was_unsettled = matches!(file.state(), State::Pending | State::Failed);
        let dropped = match file.kind() {
            Kind::DanglingDeletes => Some(DANGLING),
            Kind::ExpiredData => Some(EXPIRED_DATA),
            Kind::ExpiredDeletes => Some(EXPIRED_DELETES),
            _ => None,
        };
        let (files, bytes) = match (state, dropped) {
            (State::Dropped, Some([files, bytes])) => (files, bytes),
            (_, Some(_)) => return,
            (State::Deleted, _) if was_unsettled => (FILES_DELETED, BYTES_FREED),
            (State::Trashed, _) if was_unsettled => (FILES_TRASHED, BYTES_TRASHED),
            (State::Tagged, _) => (FILES_TAGGED, BYTES_TAGGED),
            (State::Purged, _) => (FILES_DELETED, BYTES_FREED),
            (State::Kept, _) => return self.add(FILES_SPARED, 1),
            _ => return,
        };
        self.add(files, 1);
        self.add(bytes, file.size_bytes);
        match file.kind() {
            _ if !was_unsettled => {}
            Kind::OrphanData => self.add(ORPHAN_DATA, 1),
            Kind::OrphanMetadata => self.add(ORPHAN_METADATA, 1),
            Kind::ExpiredData => self.add(EXPIRED_ROWS, file.record_count),
            Kind::DanglingDeletes | Kind::ExpiredDeletes | Kind::Metadata => {}
            _ => self.add(SNAPSHOT_FILES, 1),
        }
    }

    fn add(&mut self, key: &'static str, amount: i64) {
        let growth = self.growth.entry(key).or_default();
        *growth = growth.saturating_add(amount);
    }
}
