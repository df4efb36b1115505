//! A process's `summary`: totals that the journal keeps, and notes from its latest attempt.
//!
//! A total changes only in the transaction that settles a file, so it counts each file once across attempts.

use std::collections::BTreeMap;

use icesweep_proto::fit_message;
use icesweep_proto::v1::ProcessFile;
use icesweep_proto::v1::process_file::{Kind, State};
use icesweep_settings::totals::*;
use icesweep_settings::{Action, Properties};

use crate::db::entity::process;
use crate::model::json::{from_json, to_json};

/// The totals that no action shows while they are zero.
const SHOWN_ONCE_COUNTED: [&str; 5] = [FILES_TRASHED, BYTES_TRASHED, FILES_TAGGED, BYTES_TAGGED, FILES_SPARED];
const MAX_NOTES: usize = 100;
const REQUESTS: &str = "requests-";

fn is_total(key: &str) -> bool {
    SHOWN_ONCE_COUNTED.contains(&key) || Action::ALL.iter().any(|action| action.totals().contains(&key))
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
        [FILES_DELETED, BYTES_FREED].map(|key| self.growth_of(key)).into()
    }

    /// The same for what rewrites have replaced, and for what they have added.
    pub(crate) fn newly_rewritten(&self) -> [[i64; 2]; 2] {
        let inputs = [INPUT_DATA, INPUT_POSITION_DELETES, INPUT_EQUALITY_DELETES, INPUT_MANIFESTS];
        [&inputs[..], &[OUTPUT_DATA, OUTPUT_DELETES, OUTPUT_MANIFESTS]].map(|kinds| {
            [0, 1].map(|index| kinds.iter().map(|keys| self.growth_of(keys[index])).fold(0, i64::saturating_add))
        })
    }

    fn growth_of(&self, key: &str) -> i64 {
        self.growth.get(key).copied().unwrap_or(0)
    }

    pub(crate) fn into_json(self) -> String {
        to_json(&self.into_properties())
    }

    /// Shows the action's totals even while they are zero. The last attempt's notes go, unless this one `goes_on` from it.
    pub(crate) fn start_attempt(&mut self, action: Action, goes_on: bool) {
        self.texts.retain(|key, _| goes_on || is_total(key));
        action.totals().iter().for_each(|key| self.add(key, 0));
    }

    pub(crate) fn add_notes(&mut self, notes: &Properties) {
        self.add_requests(notes);
        let notes = notes.iter().filter(|(key, _)| !is_total(key) && !key.starts_with(REQUESTS)).take(MAX_NOTES);
        self.texts.extend(notes.map(|(key, value)| (fit_message(key), fit_message(value))));
    }

    /// Counts of requests to object stores add up over the tasks and commits of a split process.
    pub(crate) fn add_requests(&mut self, notes: &Properties) {
        for (key, more) in notes.iter().filter(|(key, _)| key.starts_with(REQUESTS)).take(MAX_NOTES) {
            let count = self.texts.entry(fit_message(key)).or_default();
            *count = [&*count, more]
                .map(|text| text.parse::<i64>().unwrap_or(0))
                .into_iter()
                .fold(0, i64::saturating_add)
                .to_string();
        }
    }

    pub(crate) fn count_snapshots(&mut self, expired: i64) {
        if expired > 0 {
            self.add(SNAPSHOTS, expired);
        }
    }

    /// Counts the move of `file` from its present state to `state`.
    pub(crate) fn count_file(&mut self, file: &ProcessFile, state: State) {
        if let Some([files, bytes, records]) = rewrite_totals(file.kind()) {
            if matches!((state, file.kind()), (State::Dropped | State::Added, _) | (State::Kept, Kind::FoldedData)) {
                for (key, amount) in [(files, 1), (bytes, file.size_bytes), (records, file.record_count)] {
                    self.add(key, amount);
                }
            }
            return;
        }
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
            _ if file.kind() == Kind::Reserved => return,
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

fn rewrite_totals(kind: Kind) -> Option<[&'static str; 3]> {
    Some(match kind {
        Kind::RewrittenData => INPUT_DATA,
        Kind::RewrittenPositionDeletes => INPUT_POSITION_DELETES,
        Kind::RewrittenEqualityDeletes => INPUT_EQUALITY_DELETES,
        Kind::RewrittenManifest => INPUT_MANIFESTS,
        Kind::FoldedData => INPUT_READ_ONLY,
        Kind::NewData => OUTPUT_DATA,
        Kind::NewDeletes => OUTPUT_DELETES,
        Kind::NewManifest => OUTPUT_MANIFESTS,
        _ => return None,
    })
}
