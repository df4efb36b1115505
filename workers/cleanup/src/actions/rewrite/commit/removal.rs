//! Which files a commit of some groups takes out of the table.

use std::collections::HashSet;
use std::sync::Arc;

use icesweep_lake::manifest::Content;
use icesweep_lake::manifest::replace::{FileId, ListedManifest, LiveFile};

use crate::actions::rewrite::group::{Group, Work, old_entry};
use crate::actions::rewrite::plan::contents::Contents;
use crate::execute::SavedPlan;
use crate::reachability::dangling::{PathHash, Survivors};

/// The files that they replace, and once data is rewritten or folded, every delete file that has no more to do. The
/// groups must be of one plan: a delete that one fold has read is then known to all that it applies to.
pub(crate) fn removed<'a>(
    contents: &'a Contents,
    groups: &[&Group],
    saved: Option<&SavedPlan>,
) -> Vec<(&'a ListedManifest, &'a Arc<LiveFile>)> {
    let ids = |files: &dyn Fn(&Group) -> &[Arc<LiveFile>], of_folds: bool| -> HashSet<FileId> {
        groups
            .iter()
            .filter(|group| group.work.is_fold() == of_folds)
            .flat_map(|group| files(group))
            .map(|file| file.id())
            .collect()
    };
    let (replaced, folded, read_by_folds) =
        (ids(&|group| group.inputs(), false), ids(&|group| &group.data, true), ids(&|group| &group.deletes, true));
    let survivors = |is_gone: &dyn Fn(&FileId) -> bool| {
        let mut survivors = Survivors::new(contents.deletes().map(|file| &file.entry));
        for file in contents.data().filter(|file| !is_gone(&file.id())) {
            survivors.add(PathHash::of(file.entry.place.as_str()), file.entry.partition.key(), file.entry.sequence);
        }
        // No delete file of the table can name an output yet.
        for group in groups.iter().filter(|group| group.work == Work::Data) {
            survivors.add(PathHash::of(""), group.partition.key(), group.sequence);
        }
        survivors
    };
    let all = survivors(&|id| replaced.contains(id));
    let unfolded = (!folded.is_empty()).then(|| survivors(&|id| replaced.contains(id) || folded.contains(id)));
    let is_spent = |file: &LiveFile| {
        let entry = contents.types.get(&file.entry.partition.spec_id).map(|types| old_entry(file, types));
        let survivors = unfolded.as_ref().filter(|_| read_by_folds.contains(&file.id())).unwrap_or(&all);
        // A vector must go with its data file, and must not stay beside a newer one.
        entry.is_some_and(|entry| file.is_vector() || saved.is_none_or(|saved| saved.covers(&entry)))
            && !survivors.need(&file.entry, contents.spec_of(file), &contents.targets)
    };
    let spends_deletes = groups.iter().any(|group| !matches!(group.work, Work::Deletes(_)));
    let may_be_spent = |file: &LiveFile| spends_deletes && file.entry.content != Content::Data;
    contents
        .files()
        .filter(|(_, file)| replaced.contains(&file.id()) || (may_be_spent(file) && is_spent(file)))
        .collect()
}

/// For each group, false if it is a fold that lets no equality delete file go. Every run would commit that again.
pub(crate) fn are_of_use(contents: &Contents, groups: &[&Group], saved: Option<&SavedPlan>) -> Vec<bool> {
    let mut gone = HashSet::new();
    if groups.iter().any(|group| group.work.is_fold()) {
        let files = removed(contents, groups, saved).into_iter().map(|(_, file)| file);
        gone.extend(files.filter(|file| file.entry.content == Content::EqualityDeletes).map(|file| file.id()));
    }
    groups
        .iter()
        .map(|group| !group.work.is_fold() || group.deletes.iter().any(|file| gone.contains(&file.id())))
        .collect()
}
