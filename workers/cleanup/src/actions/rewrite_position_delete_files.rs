//! `rewrite-position-delete-files`: merges position deletes and drops their dead rows. In format v3 they become vectors.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use icesweep_lake::manifest::replace::{LiveFile, PartitionTypes};
use icesweep_lake::manifest::{Content, Partition};
use icesweep_rows::DeleteForm;
use icesweep_settings::Settings;

use super::rewrite::basis::{Basis, Method};
use super::rewrite::files::RewriteFiles;
use super::rewrite::group::{Estimate, Group, Work, old_entry, rows_of};
use super::rewrite::origin::{Cause, Origin, are_of_one_run};
use super::rewrite::plan::choice::{Choice, Planner};
use super::rewrite::plan::contents::Contents;
use super::rewrite::plan::delete_index::DeleteIndex;
use crate::journal::keep_reason::KeepReason;
use crate::reachability::dangling::PathHash;
use crate::{Job, Result};

pub(super) type RewritePositionDeleteFiles = RewriteFiles<PositionDeletes>;

pub(super) struct PositionDeletes {
    form: DeleteForm,
    target_bytes: u64,
}

struct Assessed<'a> {
    file: &'a Arc<LiveFile>,
    /// The live data files that it names.
    data: Vec<&'a Arc<LiveFile>>,
    live_rows: u64,
    has_dead_rows: bool,
}

impl Planner for PositionDeletes {
    fn method(_: &Settings, _: bool) -> Result<Option<Method>> {
        Ok(None)
    }

    fn new(_: &Job, _: &Settings, basis: &Arc<Basis>) -> Result<Option<Self>> {
        let Some(form) = basis.delete_form() else { return Ok(None) };
        Ok(Some(PositionDeletes { form, target_bytes: basis.delete_target_bytes()? }))
    }

    fn selects(&self, _: &LiveFile, _: &PartitionTypes) -> bool {
        false
    }

    fn choose(&self, job: &Job, contents: &Contents, choice: &mut Choice) {
        let index = DeleteIndex::of(contents);
        let spellings = |file: &LiveFile| [file.entry.place.as_str(), &file.path].map(PathHash::of);
        let data = contents.data().map(|file| (file, index.positions(file).map(|_| file)));
        let data = data.flat_map(|(file, verdict)| spellings(file).map(|spelling| (spelling, verdict))).collect();
        let unread =
            contents.deletes().filter(|file| file.entry.content == Content::PositionDeletes && file.is_parquet());
        let unread = unread.filter(|file| contents.targets.of(&file.entry).is_none());
        job.report.note_list(
            "not-rewritten",
            unread.map(|file| format!("{} is corrupt, missing or over 128 MiB", file.path)),
        );
        let mut partitions: HashMap<&Partition, (Vec<Assessed<'_>>, Option<KeepReason>)> = HashMap::new();
        for file in contents.deletes().filter(|file| file.entry.content == Content::PositionDeletes) {
            let (files, obstacle) = partitions.entry(&file.entry.partition).or_default();
            let assessed = match contents.types.get(&file.entry.partition.spec_id) {
                Some(types) if choice.may_take(&old_entry(file, types)) => assess(file, contents, &data),
                // The plan lacks the vectors that need no change.
                Some(_) if file.is_vector() => continue,
                Some(_) => Err(KeepReason::Unplanned),
                None => Err(KeepReason::UnknownSpec),
            };
            match assessed {
                Ok(assessed) => files.push(assessed),
                Err(reason) => {
                    *obstacle = Some(reason);
                    choice.keep(file, reason);
                }
            }
        }
        for (partition, (files, obstacle)) in partitions {
            let Some(types) = contents.types.get(&partition.spec_id) else { continue };
            let files = self.worth_rewriting(files);
            let mut seen = HashSet::new();
            let data = files.iter().flat_map(|file| &file.data).filter(|file| seen.insert(Arc::as_ptr(file)));
            let data: Vec<Arc<LiveFile>> = data.copied().cloned().collect();
            let taken: HashSet<_> = files.iter().map(|assessed| Arc::as_ptr(assessed.file)).collect();
            let is_taken = |delete: &&Arc<LiveFile>| taken.contains(&Arc::as_ptr(delete));
            let is_whole = |file: &Arc<LiveFile>| index.positions(file).is_ok_and(|all| all.files.iter().all(is_taken));
            // A vector hides every other position delete of its data file, so it must hold them all.
            if self.form == DeleteForm::Vectors && !data.iter().all(is_whole) {
                files.iter().for_each(|assessed| choice.keep(assessed.file, obstacle.unwrap_or(KeepReason::Unplanned)));
            } else if !files.is_empty() {
                let origin = Origin {
                    cause: Cause::Deletes,
                    time_ms: choice.time_ms,
                    target_bytes: self.target_bytes,
                    order: None,
                };
                choice.groups.push(Group {
                    estimate: self.estimate(&files, data.len()),
                    data,
                    deletes: files.iter().map(|assessed| assessed.file.clone()).collect(),
                    ..Group::new(Work::Deletes(self.form), (partition, types), choice.sequence, origin)
                });
            }
        }
        choice.groups.sort_by_cached_key(|group| group.types.label(&group.partition));
    }
}

impl PositionDeletes {
    fn worth_rewriting<'a>(&self, mut files: Vec<Assessed<'a>>) -> Vec<Assessed<'a>> {
        let mut namings: HashMap<*const LiveFile, usize> = HashMap::new();
        files.iter().flat_map(|file| &file.data).for_each(|data| *namings.entry(Arc::as_ptr(data)).or_default() += 1);
        let shares_a_target =
            |file: &Assessed<'_>| file.data.iter().any(|data| namings.get(&Arc::as_ptr(data)) > Some(&1));
        files.retain(|assessed| {
            assessed.has_dead_rows
                || match self.form {
                    DeleteForm::PerPartition => assessed.file.entry.size <= self.target_bytes / 4 * 3,
                    DeleteForm::PerDataFile => assessed.data.len() > 1 || shares_a_target(assessed),
                    DeleteForm::Vectors => !assessed.file.is_vector() || shares_a_target(assessed),
                }
        });
        let origins = files.iter().map(|one| Origin::of(one.file.entry.place.name()));
        let is_one_run = files.len() == 1 || are_of_one_run(origins, self.target_bytes);
        let is_done =
            self.form == DeleteForm::PerPartition && is_one_run && !files.iter().any(|file| file.has_dead_rows);
        if is_done { Vec::new() } else { files }
    }

    fn estimate(&self, files: &[Assessed<'_>], data_files: usize) -> Estimate {
        let bytes =
            |one: &Assessed<'_>| one.file.entry.size as f64 * one.live_rows as f64 / rows_of(one.file).max(1) as f64;
        let rows = files.iter().fold(0, |sum: u64, file| sum.saturating_add(file.live_rows));
        let estimate = Estimate::cut_at(self.target_bytes, files.iter().map(bytes).sum::<f64>() as u64, rows);
        if self.form == DeleteForm::PerPartition { estimate } else { Estimate { files: data_files as u64, ..estimate } }
    }
}

/// `data` has each live data file, or why its deletes must stay, by its place and by its path as it is written.
fn assess<'a>(
    file: &'a Arc<LiveFile>,
    contents: &Contents,
    data: &HashMap<PathHash, Result<&'a Arc<LiveFile>, KeepReason>>,
) -> Result<Assessed<'a>, KeepReason> {
    if !file.is_parquet() && !file.is_vector() {
        return Err(KeepReason::NotParquet);
    }
    let targets = contents.targets.of(&file.entry).ok_or(KeepReason::Inexact)?;
    let mut assessed = Assessed { file, data: Vec::new(), live_rows: 0, has_dead_rows: targets.is_empty() };
    for target in targets {
        match data.get(&target.spelling).or_else(|| data.get(&target.place?)) {
            Some(named) => {
                assessed.data.push((*named)?);
                assessed.live_rows = assessed.live_rows.saturating_add(target.rows);
            }
            // A path that cannot be placed may be a live file's.
            None if target.place.is_none() => return Err(KeepReason::Ambiguous),
            None => assessed.has_dead_rows = true,
        }
    }
    Ok(assessed)
}
