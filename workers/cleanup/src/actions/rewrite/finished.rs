//! Groups whose new files are written, and whether they may still be committed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use icesweep_lake::Table;
use icesweep_lake::manifest::replace::{FileId, ListedManifest, LiveFile, Merged};
use icesweep_lake::manifest::{Content, Totals};
use icesweep_rows::DeleteForm;

use super::basis::{Basis, NAME_MAPPING};
use super::contents::{Contents, current_snapshot};
use super::delete_index::DeleteIndex;
use super::group::{Group, new_entry, old_entry};
use super::replace::{Edit, Rewrite};
use crate::execute::SavedPlan;
use crate::journal::Entry;
use crate::journal::keep_reason::KeepReason;
use crate::journal::plan::Plan;
use crate::reachability::dangling::{PathHash, Survivors};
use crate::{Job, Result};

pub(super) struct Groups {
    pub basis: Arc<Basis>,
    /// Of the snapshot that was planned from.
    pub sequence: i64,
    pub contents: Contents,
    pub groups: Vec<Group>,
    pub saved: Option<Arc<SavedPlan>>,
    pub plan: Plan,
}

impl Groups {
    /// The inputs, and once data is rewritten, every delete file that applies to nothing afterwards.
    pub(super) fn removed(&self) -> Vec<(&ListedManifest, &Arc<LiveFile>)> {
        let contents = &self.contents;
        let inputs: HashSet<FileId> = self.groups.iter().flat_map(Group::inputs).map(|file| file.id()).collect();
        let mut survivors = Survivors::new(contents.deletes().map(|file| &file.entry));
        for file in contents.data().filter(|file| !inputs.contains(&file.id())) {
            survivors.add(PathHash::of(file.entry.place.as_str()), file.entry.partition.key(), file.entry.sequence);
        }
        let of_data: Vec<&Group> = self.groups.iter().filter(|group| group.form.is_none()).collect();
        // No position delete can name an output yet.
        of_data.iter().for_each(|group| survivors.add(PathHash::of(""), group.partition.key(), self.sequence));
        let is_spent = |file: &LiveFile| {
            let entry = contents.types.get(&file.entry.partition.spec_id).map(|types| old_entry(file, types));
            entry.is_some_and(|entry| self.saved.as_ref().is_none_or(|saved| saved.covers(&entry)))
                && !survivors.need(&file.entry, contents.spec_of(file), &contents.targets)
        };
        let may_be_spent = |file: &LiveFile| !of_data.is_empty() && file.entry.content != Content::Data;
        contents
            .files()
            .filter(|(_, file)| inputs.contains(&file.id()) || (may_be_spent(file) && is_spent(file)))
            .collect()
    }

    pub(super) fn old_entries(&self) -> impl Iterator<Item = Entry> {
        let removed = self.removed().into_iter();
        removed.filter_map(|(listed, file)| Some(old_entry(file, self.contents.types.get(&listed.spec_id())?)))
    }

    /// False after a rollback, an upgrade of the format, or a change to how imported files are read.
    fn descends_from_basis(&self, head: &Table) -> Result<bool> {
        let (planned, planned_id) = (&self.basis.table, current_snapshot(&self.basis.table)?.snapshot_id);
        Ok(head.metadata.format_version == planned.metadata.format_version
            && head.property(NAME_MAPPING) == planned.property(NAME_MAPPING)
            && head.metadata.main_ancestry().iter().any(|snapshot| snapshot.snapshot_id == planned_id))
    }

    /// True if readers get the same rows from the group's outputs as from its inputs.
    fn still_holds<'a>(&self, group: &'a Group, live: &HashMap<FileId, &LiveFile>, index: &DeleteIndex<'a>) -> bool {
        let is_live = |file: &Arc<LiveFile>| {
            live.get(&file.id()).is_some_and(|now| {
                (&now.path, &now.entry.partition) == (&file.path, &file.entry.partition)
                    && (group.form.is_some() || now.first_row_id == file.first_row_id)
            })
        };
        let known: HashSet<FileId> = group.deletes.iter().map(|file| file.id()).collect();
        let does_no_harm = |delete: &Arc<LiveFile>| match (group.form, delete.entry.content) {
            _ if known.contains(&delete.id()) => true,
            // It applies to the outputs too, if they have the columns of its key.
            (None, Content::EqualityDeletes) => {
                delete.entry.sequence > self.sequence
                    && delete.equality_ids().into_iter().all(|id| self.basis.schema.has_column(id))
            }
            (None, _) => false,
            (Some(form), content) => form != DeleteForm::Vectors || content == Content::EqualityDeletes,
        };
        self.contents.types.contains_key(&group.partition.spec_id)
            && group.data.iter().chain(&group.deletes).all(is_live)
            && index.applying_to(&group.data).is_ok_and(|deletes| deletes.iter().all(does_no_harm))
    }
}

impl Rewrite for Groups {
    async fn rebase(&mut self, job: &Job, head: &Table) -> Result<bool> {
        let mut holds = vec![false; self.groups.len()];
        if self.descends_from_basis(head)? {
            self.contents.read(job, head, |_, _| false).await?;
            let live = self.contents.files().map(|(_, file)| (file.id(), &**file)).collect();
            let index = DeleteIndex::of(&self.contents);
            holds = self.groups.iter().map(|group| self.still_holds(group, &live, &index)).collect();
        }
        for (group, holds) in std::mem::take(&mut self.groups).into_iter().zip(holds) {
            match holds {
                true => self.groups.push(group),
                false => group.inputs().iter().for_each(|file| self.plan.keep(KeepReason::Conflict, file.entry.size)),
            }
        }
        Ok(!self.groups.is_empty())
    }

    fn manifests(&self) -> &[ListedManifest] {
        &self.contents.manifests
    }

    fn totals(&self) -> Option<Totals> {
        Some(self.contents.totals())
    }

    fn edits(&self) -> Vec<Edit> {
        let removed = self.removed().into_iter().map(|(listed, file)| (Some(listed), file));
        let added = self.groups.iter().flat_map(|group| &group.outputs).map(|file| (None, file));
        let mut edits = BTreeMap::new();
        for (listed, file) in removed.chain(added) {
            let spec_id = file.entry.partition.spec_id;
            let holds_deletes = listed.map_or(file.entry.content != Content::Data, ListedManifest::holds_deletes);
            let Some(types) = self.contents.types.get(&spec_id).cloned() else { continue };
            let empty = || Edit { types, holds_deletes, manifests: Vec::new(), removed: Vec::new(), added: Vec::new() };
            let edit = edits.entry((holds_deletes, spec_id)).or_insert_with(empty);
            let Some(listed) = listed else {
                edit.added.push(file.clone());
                continue;
            };
            // A manifest's files come in a row.
            if edit.manifests.last().is_none_or(|last| last.manifest.place != listed.manifest.place) {
                edit.manifests.push(listed.clone());
            }
            edit.removed.push(file.clone());
        }
        edits.into_values().collect()
    }

    fn entries(&self, merged: &[Merged]) -> Vec<Entry> {
        let merges = || merged.iter().map(|merged| &merged.merge);
        let old = merges().flat_map(|merge| merge.removed.iter().map(|file| old_entry(file, &merge.types)));
        old.chain(merges().flat_map(|merge| merge.added.iter().map(|file| new_entry(file, &merge.types)))).collect()
    }
}
