//! Which data files get position deletes for their equality deletes, so that those can go without a rewrite of the files.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use icesweep_lake::manifest::replace::LiveFile;
use icesweep_lake::manifest::{Content, Partition};
use icesweep_lake::metadata::Snapshot;
use icesweep_rows::DeleteForm;
use icesweep_settings::duration::{DAY, millis};
use icesweep_settings::{Settings, names};

use crate::actions::rewrite::basis::Basis;
use crate::actions::rewrite::commit::replace::PROCESS_KEY;
use crate::actions::rewrite::group::{Estimate, Group, USUAL_GROUP_BYTES, Work, folded_entry, old_entry, rows_of};
use crate::actions::rewrite::origin::{Cause, Origin};
use crate::actions::rewrite::plan::choice::Choice;
use crate::actions::rewrite::plan::contents::Contents;
use crate::actions::rewrite::plan::delete_index::DeleteIndex;
use crate::reachability::dangling::{PathHash, Survivors};
use crate::{Job, Result};

/// A fold reads only the columns of keys, and each group reads all the deletes again.
const GROUP_BYTES: u64 = 8 * USUAL_GROUP_BYTES;
/// Another compactor that runs every night has committed within so many days.
const QUIET_DAYS: u32 = 2;

pub(super) struct Folds {
    form: DeleteForm,
    target_bytes: u64,
}

impl Folds {
    /// `None` if nothing may be folded.
    pub(super) fn new(job: &Job, settings: &Settings, basis: &Basis) -> Result<Option<Self>> {
        let wanted = settings.optional(&names::REWRITE_FOLDS, Settings::flag)?;
        let Some(form) = basis.delete_form().filter(|_| wanted != Some(false)) else { return Ok(None) };
        let is_recent = |snapshot: &&Snapshot| snapshot.timestamp_ms > job.now_ms - millis(QUIET_DAYS * DAY);
        let mut recent = basis.table.metadata.main_ancestry().into_iter().take_while(is_recent);
        // Java's rewrites count on later equality deletes to stay, and do not look for deletes in a `replace`.
        let other =
            recent.find(|snapshot| wanted.is_none() && is_another_compactors(snapshot)).map(|other| other.snapshot_id);
        if let Some(id) = other {
            let keys = basis.table.metadata.main_ancestry()[0].summary.get("total-equality-deletes");
            if keys.is_none_or(|count| count != "0") {
                let setting = names::REWRITE_FOLDS.name;
                let reason =
                    format!("another compactor committed snapshot {id}; once it has stopped, set {setting}=true");
                job.report.note("not-folded", reason);
            }
            return Ok(None);
        }
        Ok(Some(Folds { form, target_bytes: basis.delete_target_bytes()? }))
    }

    /// `staying` are the files that could be folded. It takes those that an equality delete file can then go from.
    pub(super) fn add_groups(
        &self,
        mut staying: Vec<&Arc<LiveFile>>,
        contents: &Contents,
        index: &DeleteIndex<'_>,
        choice: &mut Choice,
    ) {
        let types_of = |file: &LiveFile| contents.types.get(&file.entry.partition.spec_id);
        staying.retain(|file| types_of(file).is_some_and(|types| choice.may_take(&folded_entry(file, types))));
        let taken = choice.groups.iter().flat_map(|group| &group.data).chain(staying.iter().copied());
        let taken: HashSet<*const LiveFile> = taken.map(Arc::as_ptr).collect();
        let mut others = Survivors::new(contents.deletes().map(|file| &file.entry));
        for file in contents.data().filter(|file| !taken.contains(&Arc::as_ptr(file))) {
            others.add(PathHash::of(""), file.entry.partition.key(), file.entry.sequence);
        }
        // Of the newest that can go, in each partition and for all.
        let mut newest: HashMap<Option<&Partition>, i64> = HashMap::new();
        for file in contents.deletes().filter(|file| file.entry.content == Content::EqualityDeletes) {
            let spec = contents.spec_of(file);
            if types_of(file).is_some_and(|types| choice.may_take(&old_entry(file, types)))
                && !others.need(&file.entry, spec, &contents.targets)
            {
                let scope = spec.filter(|spec| !spec.is_unpartitioned()).map(|_| &file.entry.partition);
                newest
                    .entry(scope)
                    .and_modify(|known| *known = file.entry.sequence.max(*known))
                    .or_insert(file.entry.sequence);
            }
        }
        staying.retain(|file| {
            [Some(&file.entry.partition), None].iter().any(|scope| newest.get(scope) > Some(&file.entry.sequence))
        });

        let origin =
            Origin { cause: Cause::Deletes, time_ms: choice.time_ms, target_bytes: self.target_bytes, order: None };
        let mut groups: Vec<(Group, u64)> = Vec::new();
        for file in staying {
            let Some(types) = types_of(file) else { continue };
            if groups.last().is_none_or(|(last, bytes)| last.partition != file.entry.partition || *bytes >= GROUP_BYTES)
            {
                groups.push((
                    Group::new(Work::Fold(self.form), (&file.entry.partition, types), choice.sequence, origin),
                    0,
                ));
            }
            if let Some((last, bytes)) = groups.last_mut() {
                last.data.push(file.clone());
                *bytes = bytes.saturating_add(file.entry.size);
            }
        }
        for (group, _) in groups {
            let Ok(deletes) = index.applying_to(&group.data) else { continue };
            let sum =
                |size: fn(&LiveFile) -> u64| deletes.iter().fold(0, |sum: u64, file| sum.saturating_add(size(file)));
            let estimate = Estimate::cut_at(self.target_bytes, sum(|file| file.entry.size), sum(rows_of));
            choice.groups.push(Group { deletes, estimate, ..group });
        }
    }
}

fn is_another_compactors(snapshot: &Snapshot) -> bool {
    let value = |key: &str| snapshot.summary.get(key).map(String::as_str);
    value("operation") == Some("replace")
        && value("deleted-data-files").is_some_and(|count| count != "0")
        && value(PROCESS_KEY).is_none()
}
