//! The counts in a snapshot's summary.

use icesweep_settings::Properties;

use super::{Content, FileEntry};

#[derive(Debug, Clone, Copy, Default)]
pub struct Totals([i64; 9]);

/// For each count, the names of the table's total and of what a commit took out. Some have no total. What a commit
/// adds has `added` for the first word.
const NAMES: [(&str, &str); 9] = [
    ("total-files-size", "removed-files-size"),
    ("total-data-files", "deleted-data-files"),
    ("total-records", "deleted-records"),
    ("total-delete-files", "removed-delete-files"),
    ("total-position-deletes", "removed-position-deletes"),
    ("total-equality-deletes", "removed-equality-deletes"),
    ("", "removed-position-delete-files"),
    ("", "removed-equality-delete-files"),
    ("", "removed-dvs"),
];

impl Totals {
    pub fn count(&mut self, file: &FileEntry) {
        let (size, rows) = (file.size as i64, file.rows);
        self.add(&Totals(match file.content {
            Content::Data => [size, 1, rows, 0, 0, 0, 0, 0, 0],
            Content::PositionDeletes if file.offset.is_some() => [size, 0, 0, 1, rows, 0, 0, 0, 1],
            Content::PositionDeletes => [size, 0, 0, 1, rows, 0, 1, 0, 0],
            Content::EqualityDeletes => [size, 0, 0, 1, 0, rows, 0, 1, 0],
        }));
    }

    pub fn add(&mut self, other: &Totals) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, more)| *sum = sum.saturating_add(more));
    }

    /// The summary's counts, after a commit to a table that had these.
    pub(super) fn after(&self, removed: &Totals, added: &Totals) -> Properties {
        let mut summary = Properties::new();
        for (index, (total, change)) in NAMES.into_iter().enumerate() {
            let (removed, added) = (removed.0[index], added.0[index]);
            let now = self.0[index].saturating_sub(removed).saturating_add(added);
            summary.extend((!total.is_empty()).then(|| (total.to_owned(), now.to_string())));
            let what = change.split_once('-').filter(|_| added > 0);
            summary.extend(what.map(|(_, what)| (format!("added-{what}"), added.to_string())));
            summary.extend((removed > 0).then(|| (change.to_owned(), removed.to_string())));
        }
        summary
    }
}
