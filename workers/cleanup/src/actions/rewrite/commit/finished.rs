//! Groups whose new files are written, and whether they may still be committed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures::StreamExt;
use icesweep_lake::Table;
use icesweep_lake::manifest::replace::{FileId, ListedManifest, LiveFile, Merged};
use icesweep_lake::manifest::{Content, Totals};
use icesweep_rows::DeleteForm;

use super::carry::Carried;
use super::removal::{are_of_use, removed};
use super::replace::{Edit, Rewrite};
use crate::actions::rewrite::group::{Group, Work, folded_entry, new_entry, old_entry};
use crate::actions::rewrite::ledger::Ledger;
use crate::actions::rewrite::plan::contents::Contents;
use crate::actions::rewrite::plan::delete_index::DeleteIndex;
use crate::actions::rewrite::writing::Writer;
use crate::execute::SavedPlan;
use crate::journal::Entry;
use crate::{Job, Phase, Result};

const CARRIES_AT_ONCE: usize = 8;

pub(crate) struct Finished<'a> {
    writer: &'a Writer<'a>,
    saved: Option<&'a SavedPlan>,
    ledger: &'a mut Ledger,
    contents: Contents,
    groups: Vec<Waiting>,
    /// The tasks that have lost a group.
    overtaken: HashSet<i32>,
}

struct Waiting {
    group: Group,
    task: i32,
    carried: Carried,
}

/// What a head makes of a group.
enum Standing {
    /// Readers get the same rows from its outputs, once these position deletes of its data files are carried over.
    Holds(Vec<Arc<LiveFile>>),
    /// An earlier attempt has committed it.
    Landed,
    Overtaken,
}

impl<'a> Finished<'a> {
    /// Each group comes with the number of its task, if it has one.
    pub(crate) fn new(
        writer: &'a Writer<'a>,
        (saved, ledger): (Option<&'a SavedPlan>, &'a mut Ledger),
        contents: Contents,
        groups: impl IntoIterator<Item = (Group, i32)>,
    ) -> Self {
        let waiting = |(group, task)| Waiting { carried: Carried::nothing_for(&group), group, task };
        Finished {
            writer,
            saved,
            ledger,
            contents,
            groups: groups.into_iter().map(waiting).collect(),
            overtaken: HashSet::new(),
        }
    }

    /// Gives up the folds that have come to nothing, and says whether any group is left.
    pub(crate) fn has_work(&mut self) -> bool {
        let mut verdicts = are_of_use(&self.contents, &self.groups(), self.saved).into_iter();
        for useless in self.groups.extract_if(.., |_| verdicts.next() == Some(false)) {
            self.overtaken.insert(useless.task);
        }
        !self.groups.is_empty()
    }

    /// Takes the journal's entries for what has landed. Returns the tasks that have lost a group.
    pub(crate) fn close(self, entries: Vec<Entry>) -> HashSet<i32> {
        if !entries.is_empty() {
            self.ledger.count("rows-carried-over", self.groups.iter().map(|one| one.carried.rows()).sum());
            self.ledger.count("commits", 1);
        }
        self.ledger.add(entries);
        self.overtaken
    }

    fn groups(&self) -> Vec<&Group> {
        self.groups.iter().map(|waiting| &waiting.group).collect()
    }

    fn standing<'b>(&self, group: &'b Group, live: &HashMap<FileId, &LiveFile>, index: &DeleteIndex<'b>) -> Standing {
        if group.outputs.iter().any(|file| live.contains_key(&file.id())) {
            return Standing::Landed;
        }
        let is_live = |file: &Arc<LiveFile>| {
            live.get(&file.id()).is_some_and(|now| {
                (&now.path, &now.entry.partition) == (&file.path, &file.entry.partition)
                    && (group.work != Work::Data || now.first_row_id == file.first_row_id)
            })
        };
        let is_carried =
            |file: &Arc<LiveFile>| group.work == Work::Data && file.entry.content == Content::PositionDeletes;
        let known: HashSet<FileId> = group.deletes.iter().map(|file| file.id()).collect();
        let does_no_harm = |delete: &Arc<LiveFile>| match (group.work, delete.entry.content) {
            _ if known.contains(&delete.id()) || is_carried(delete) => true,
            // It applies to the outputs too, if they have the columns of its key.
            (Work::Data, _) => {
                delete.entry.sequence > group.sequence
                    && delete.equality_ids().into_iter().all(|id| self.writer.basis.schema.has_column(id))
            }
            (work, content) => content == Content::EqualityDeletes || work.form() != Some(DeleteForm::Vectors),
        };
        let is_whole = self.contents.types.contains_key(&group.partition.spec_id)
            && group.data.iter().chain(&group.deletes).all(|file| is_carried(file) || is_live(file));
        match index.applying_to(&group.data) {
            Ok(now) if is_whole && now.iter().all(does_no_harm) => {
                Standing::Holds(now.into_iter().filter(is_carried).collect())
            }
            _ => Standing::Overtaken,
        }
    }
}

impl Rewrite for Finished<'_> {
    async fn rebase(&mut self, job: &Job, head: &Table) -> Result<bool> {
        let mut standings: Vec<Standing> = self.groups.iter().map(|_| Standing::Overtaken).collect();
        if self.writer.basis.terms.hold_at(head) {
            self.contents.read(job, head, |_, _| false).await?;
            let live = self.contents.files().map(|(_, file)| (file.id(), &**file)).collect();
            let index = DeleteIndex::of(&self.contents);
            standings = self.groups.iter().map(|waiting| self.standing(&waiting.group, &live, &index)).collect();
        }
        job.report.begin_in(Phase::Rewrite, "carrying deletes over", 0);
        let writer = self.writer;
        let carry = async |(mut one, standing): (Waiting, Standing)| {
            let standing = match standing {
                Standing::Holds(now) if one.group.work == Work::Data => {
                    (one.carried.catch_up(writer, &one.group, now).await)
                        .map(|is_carried| if is_carried { Standing::Holds(Vec::new()) } else { Standing::Overtaken })
                }
                other => Ok(other),
            };
            standing.map(|standing| (one, standing))
        };
        let carries: Vec<_> = std::mem::take(&mut self.groups).into_iter().zip(standings).map(carry).collect();
        // All of them, so that nothing is still writing after an error.
        for outcome in futures::stream::iter(carries).buffered(CARRIES_AT_ONCE).collect::<Vec<_>>().await {
            match outcome? {
                (one, Standing::Holds(_)) => self.groups.push(one),
                (Waiting { group, .. }, Standing::Landed) => {
                    let old = if group.work.is_fold() { folded_entry } else { old_entry };
                    self.ledger.add(group.inputs().iter().map(|file| old(file, &group.types)));
                    self.ledger.add(group.outputs.iter().map(|file| new_entry(file, &group.types)));
                }
                (Waiting { group, task, .. }, Standing::Overtaken) => {
                    self.ledger.note_overtaken(&group);
                    self.overtaken.insert(task);
                }
            }
        }
        Ok(self.has_work())
    }

    fn manifests(&self) -> &[ListedManifest] {
        &self.contents.manifests
    }

    fn totals(&self) -> Option<Totals> {
        Some(self.contents.totals())
    }

    fn edits(&self) -> Vec<Edit> {
        let removed =
            removed(&self.contents, &self.groups(), self.saved).into_iter().map(|(listed, file)| (Some(listed), file));
        let added = self.groups.iter().flat_map(|one| one.group.outputs.iter().chain(&one.carried.deletes));
        let mut edits = BTreeMap::new();
        for (listed, file) in removed.chain(added.map(|file| (None, file))) {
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
        let new = merges().flat_map(|merge| merge.added.iter().map(|file| new_entry(file, &merge.types)));
        let folds = self.groups.iter().map(|one| &one.group).filter(|group| group.work.is_fold());
        old.chain(new)
            .chain(folds.flat_map(|group| group.data.iter().map(|file| folded_entry(file, &group.types))))
            .collect()
    }
}
