//! The `replace` snapshot: the parent's manifests, with merged ones in the place of their inputs.

use std::collections::HashSet;

use icesweep_settings::Properties;

use super::encode::list_schema;
use super::listed::{ListedManifest, Row};
use super::merge::{Merged, Scribe};
use super::writer::container;
use crate::manifest::Totals;
use crate::metadata::{NewSnapshot, Snapshot};
use crate::storage::write_failed;
use crate::{Place, Result, Table};

pub struct Replacement<'a> {
    pub snapshot_id: i64,
    pub parent: &'a Snapshot,
    /// All of the parent's.
    pub manifests: &'a [ListedManifest],
    pub merged: &'a [Merged],
    /// Of the parent's files. Without them, its summary's are taken over.
    pub totals: Option<Totals>,
    /// More for the summary.
    pub summary: Properties,
}

impl Table {
    /// Also returns the place of the list that it writes.
    pub async fn draft_replacement<S: Scribe>(
        &self,
        replacement: Replacement<'_>,
        now_ms: i64,
        scribe: &S,
    ) -> Result<(NewSnapshot, Place), S::Error> {
        let (version, id) = (self.metadata.format_version, replacement.snapshot_id);
        let mut snapshot = NewSnapshot::after(self, replacement.parent, id, now_ms)?;
        let inputs = replacement.merged.iter().flat_map(|merged| &merged.merge.manifests);
        let replaced: HashSet<&Place> = inputs.map(|listed| &listed.manifest.place).collect();
        let sequence = snapshot.sequence_number.unwrap_or(0);
        let created =
            replacement.merged.iter().flat_map(|merged| &merged.rows).map(|row| Row { sequence, ..row.clone() });
        let mut rows: Vec<Row> = created.collect();
        let created = rows.len();
        for listed in replacement.manifests.iter().filter(|listed| !replaced.contains(&listed.manifest.place)) {
            rows.push(self.with_counts(listed).await?);
        }
        snapshot.added_rows = snapshot.first_row_id.map(|first| assign_row_ids(&mut rows, first));
        let verifies = replacement.merged.iter().any(|merged| merged.merge.verifies);
        snapshot.summary = replacement.summary([created, rows.len() - created, replaced.len()]);
        snapshot.manifest_list =
            format!("{}/snap-{id}-1-{}.avro", self.metadata_folder_spelling(), uuid::Uuid::new_v4());

        let place = self.locate(&snapshot.manifest_list)?;
        let mut list = container(&list_schema(version), &snapshot.list_header(version));
        let contents = rows.iter().try_for_each(|row| list.push(&row.write(version))).and_then(|()| list.finish());
        let contents = contents.map_err(|cause| write_failed(&place, cause))?;
        scribe.announce(&place).await?;
        self.storage.write_unique(&place, contents).await?;
        if verifies && !self.lists_just(&snapshot, &rows).await? {
            return Err(scribe.mismatch(format!("the new file {place} does not list the manifests that it should")));
        }
        Ok((snapshot, place))
    }

    /// A list of format v1 may lack the counts.
    async fn with_counts(&self, listed: &ListedManifest) -> Result<Row> {
        if listed.row.counts.iter().all(Option::is_some) {
            return Ok(listed.row.clone());
        }
        let files = self.read_live_files(listed, None).await?;
        let rows = files.iter().fold(0, |sum: i64, file| sum.saturating_add(file.entry.rows));
        Ok(Row { counts: [0, files.len() as i64, 0, 0, rows, 0].map(Some), ..listed.row.clone() })
    }

    async fn lists_just(&self, snapshot: &NewSnapshot, rows: &[Row]) -> Result<bool> {
        let written = Snapshot { manifest_list: Some(snapshot.manifest_list.clone()), ..Snapshot::default() };
        let found = match self.read_manifest_list(&written).await {
            Err(crate::Error::Corrupt { .. }) => return Ok(false),
            other => other?.manifests,
        };
        let mut pairs = found.iter().zip(rows);
        Ok(found.len() == rows.len()
            && pairs.all(|(found, row)| {
                self.locate(&row.path).is_ok_and(|place| place == found.place)
                    && (found.spec_id, found.sequence) == (Some(row.spec_id), row.sequence)
            }))
    }
}

/// Returns how many it took. A manifest takes one for each live row, since any of its entries may inherit.
fn assign_row_ids(rows: &mut [Row], first: i64) -> i64 {
    let mut taken: i64 = 0;
    for row in rows.iter_mut().filter(|row| !row.holds_deletes && row.first_row_id.is_none()) {
        row.first_row_id = Some(first.saturating_add(taken));
        taken = row.counts[3..5].iter().flatten().fold(taken, |sum, rows| sum.saturating_add(*rows));
    }
    taken
}

impl Replacement<'_> {
    fn summary(self, manifests: [usize; 3]) -> Properties {
        let (mut removed, mut added, mut partitions) = (Totals::default(), Totals::default(), HashSet::new());
        for merge in self.merged.iter().map(|merged| &merged.merge) {
            removed.add(&Merged::totals(&merge.removed));
            added.add(&Merged::totals(&merge.added));
            partitions.extend(merge.removed.iter().chain(&merge.added).map(|file| &file.entry.partition));
        }
        let of_parent = self.parent.summary.clone().into_iter().filter(|(name, _)| name.starts_with("total-"));
        let mut summary = self.totals.map_or_else(|| of_parent.collect(), |totals| totals.after(&removed, &added));
        let names = ["manifests-created", "manifests-kept", "manifests-replaced", "changed-partition-count"];
        let counts =
            names.into_iter().zip(manifests.into_iter().chain([partitions.len()]).map(|count| count.to_string()));
        let marks =
            [("operation", "replace"), ("engine-name", "icesweep")].map(|(name, value)| (name, value.to_owned()));
        summary.extend(counts.chain(marks).map(|(name, value)| (name.to_owned(), value)).chain(self.summary));
        summary
    }
}
