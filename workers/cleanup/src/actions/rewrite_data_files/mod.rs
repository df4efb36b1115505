//! `rewrite-data-files`: merges small data files, applies their deletes, and sorts them.

mod folds;
mod triggers;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use icesweep_lake::manifest::Partition;
use icesweep_lake::manifest::replace::{LiveFile, PartitionTypes, Statistics};
use icesweep_rows::{ColumnMetrics, Filter, SortOrder};
use icesweep_settings::{Settings, names, quote};

use self::folds::Folds;
use self::triggers::{Candidate, Rules, Verdict};
use super::rewrite::basis::{Basis, Method, size_property};
use super::rewrite::files::RewriteFiles;
use super::rewrite::group::{Estimate, Group, USUAL_GROUP_BYTES, Work, old_entry, partition_values, rows_of};
use super::rewrite::origin::Origin;
use super::rewrite::plan::choice::{Choice, Planner};
use super::rewrite::plan::contents::Contents;
use super::rewrite::plan::delete_index::DeleteIndex;
use crate::journal::keep_reason::KeepReason;
use crate::{Error, Job, Mode, Result};

/// Only the outputs of one group are in order with each other. It must fit on the disk that sorts spill to.
const USUAL_SORT_BYTES: u64 = 16 << 30;

pub(super) type RewriteDataFiles = RewriteFiles<DataFiles>;

pub(super) struct DataFiles {
    basis: Arc<Basis>,
    rules: Rules,
    filter: Option<Filter>,
    folds: Option<Folds>,
}

/// A data file, what the rules go by, and its rows that position deletes leave.
type Assessed<'a> = (&'a Arc<LiveFile>, Candidate, u64);

impl Planner for DataFiles {
    fn method(settings: &Settings, has_sort_order: bool) -> Result<Option<Method>> {
        let (strategy, order) = strategy_and_order(settings)?;
        Ok(Some(match strategy.map_or(has_sort_order || order.is_some(), |strategy| strategy == "sort") {
            true => Method::Sort(order),
            // Whoever asks for every file wants each encoded anew.
            false => Method::Merge { copies: !settings.flag(&names::REWRITE_ALL)? },
        }))
    }

    fn new(job: &Job, settings: &Settings, basis: &Arc<Basis>) -> Result<Option<Self>> {
        let target_bytes = match settings.optional(&names::TARGET_SIZE, Settings::size)? {
            Some(bytes) => bytes,
            None => size_property(&basis.table, "write.target-file-size-bytes", 128 << 20)?,
        };
        let usual_bytes = if basis.order.is_some() { USUAL_SORT_BYTES } else { USUAL_GROUP_BYTES };
        let folds = Folds::new(job, settings, basis)?;
        let rules = Rules {
            target_bytes,
            group_bytes: settings.optional(&names::TASK_SIZE, Settings::size)?.unwrap_or(usual_bytes),
            fragment_bytes: target_bytes / settings.count(&names::FRAGMENT_RATIO)?,
            small_bytes: (target_bytes as f64 * settings.ratio(&names::SMALL_RATIO)?) as u64,
            minor_count: settings.count(&names::MINOR_COUNT)?,
            minor_interval_ms: settings.signed_millis(&names::MINOR_INTERVAL)?,
            major_ratio: settings.ratio(&names::MAJOR_RATIO)?,
            full_interval_ms: settings.signed_millis(&names::FULL_INTERVAL)?,
            full_takes_all: settings.flag(&names::FULL_TAKES_ALL)?,
            takes_all: settings.flag(&names::REWRITE_ALL)?,
            sorts_all: strategy_and_order(settings)? != (None, None),
            folds: folds.is_some(),
            is_scheduled: job.mode == Mode::Scheduled,
        };
        Ok(Some(DataFiles { basis: basis.clone(), rules, filter: filter_of(settings, basis)?, folds }))
    }

    fn selects(&self, file: &LiveFile, types: &PartitionTypes) -> bool {
        let Some(filter) = &self.filter else { return true };
        let types = types.get(&file.entry.partition.spec_id);
        let partition = types.and_then(|types| partition_values(&self.basis.schema, types, &file.entry.partition).ok());
        filter.may_match(&partition.unwrap_or_default(), &|id| {
            let Statistics { counts: [size, values, nulls, nans], bounds: [lower, upper] } = file.statistics(id);
            ColumnMetrics { id, size, values, nulls, nans, lower, upper }
        })
    }

    fn choose(&self, job: &Job, contents: &Contents, choice: &mut Choice) {
        let (index, order) = (DeleteIndex::of(contents), self.basis.order.as_ref().map(SortOrder::digest));
        let rules = &self.rules;
        let mut partitions: HashMap<&Partition, Vec<&Arc<LiveFile>>> = HashMap::new();
        contents.selected().for_each(|file| partitions.entry(&file.entry.partition).or_default().push(file));
        let (mut staying, mut with_few_deletes) = (Vec::new(), Vec::new());
        for (partition, mut files) in partitions {
            let Some(types) = contents.types.get(&partition.spec_id) else {
                files.iter().for_each(|file| choice.keep(file, KeepReason::UnknownSpec));
                continue;
            };
            // Files that were written together tend to hold rows that are read together.
            files.sort_by_key(|file| file.entry.sequence);
            let all_rows = files.iter().fold(0, |sum: u64, file| sum.saturating_add(rows_of(file)));
            let assess =
                |file| self.assess(file, &index, all_rows, order).map_err(|reason| choice.keep(file, reason)).ok();
            let files: Vec<Assessed<'_>> = files.into_iter().filter_map(assess).collect();
            let (files, others): (Vec<_>, Vec<_>) = files
                .into_iter()
                .partition(|(file, ..)| choice.may_take(&old_entry(file, types)) && choice.is_about(file));
            let candidates: Vec<Candidate> = files.iter().map(|(_, candidate, _)| *candidate).collect();
            let equality_files = files.first().map_or(0, |(oldest, ..)| index.equalities(oldest).files);
            let verdict = match &choice.redone {
                Some(causes) => {
                    rules.judge_again(&candidates, files.iter().filter_map(|(file, ..)| causes.get(&file.path)).max())
                }
                None => rules.judge(&candidates, equality_files, job.now_ms),
            };
            let (cause, taken) = match verdict {
                Verdict::Take(cause, taken) => (Some(cause), taken),
                Verdict::WaitUntil(time_ms) => {
                    choice.next_due_ms = Some(choice.next_due_ms.map_or(time_ms, |other| other.min(time_ms)));
                    (None, Vec::new())
                }
            };
            let left = files.iter().enumerate().filter(|(at, _)| taken.binary_search(at).is_err()).map(|(_, one)| one);
            with_few_deletes.extend(left.clone().filter(|(_, one, _)| one.has_deletes).map(|(file, ..)| *file));
            if cause.is_some() || !rules.is_scheduled {
                staying.extend(left.chain(&others).map(|(file, ..)| *file));
            }
            if let Some(cause) = cause {
                let origin = Origin { cause, time_ms: choice.time_ms, target_bytes: rules.target_bytes, order };
                let (taken, sequence) = (taken.into_iter().map(|at| files[at]).collect(), choice.sequence);
                self.add_groups(
                    taken,
                    &|| Group::new(Work::Data, (partition, types), sequence, origin),
                    &index,
                    choice,
                );
            }
        }
        choice.groups.sort_by_cached_key(|group| {
            (Reverse(group.data.len() + group.deletes.len()), group.types.label(&group.partition))
        });
        if let Some(folds) = &self.folds {
            folds.add_groups(staying, contents, &index, choice);
        }
        let folded: HashSet<_> = choice.groups.iter().flat_map(|group| &group.data).map(Arc::as_ptr).collect();
        with_few_deletes.retain(|file| !folded.contains(&Arc::as_ptr(file)));
        with_few_deletes.into_iter().for_each(|file| choice.keep(file, KeepReason::FewDeletes));
    }
}

impl DataFiles {
    fn add_groups(
        &self,
        mut files: Vec<Assessed<'_>>,
        empty: &dyn Fn() -> Group,
        index: &DeleteIndex<'_>,
        choice: &mut Choice,
    ) {
        let lengths = self.rules.group_lengths(&files.iter().map(|(_, file, _)| file.size).collect::<Vec<_>>());
        let mut rest = &mut files[..];
        for length in lengths {
            let own;
            (own, rest) = rest.split_at_mut(length);
            // Those that may be copied go first, so that the rest fill whole row groups.
            own.sort_by_key(|(_, file, _)| {
                file.has_deletes || !self.basis.data.may_copy(file.size, self.rules.target_bytes)
            });
            let data: Vec<Arc<LiveFile>> = own.iter().map(|(file, ..)| Arc::clone(file)).collect();
            let Ok(deletes) = index.applying_to(&data) else { continue };
            let bytes: f64 =
                own.iter().map(|(_, file, left)| file.size as f64 * *left as f64 / file.rows.max(1) as f64).sum();
            let rows = own.iter().fold(0, |sum: u64, (.., left)| sum.saturating_add(*left));
            let estimate = Estimate::cut_at(self.rules.target_bytes, bytes as u64, rows);
            let with_deletes =
                own.iter().filter(|(_, file, _)| file.has_deletes).map(|(file, ..)| Arc::clone(file)).collect();
            choice.groups.push(Group { with_deletes, data, deletes, estimate, ..empty() });
        }
    }

    /// `all_rows` are those of its partition, and `order` is the digest of the order that is wanted.
    fn assess<'a>(
        &self,
        file: &'a Arc<LiveFile>,
        index: &DeleteIndex<'a>,
        all_rows: u64,
        order: Option<u32>,
    ) -> Result<Assessed<'a>, KeepReason> {
        let (positions, equalities, rows) = (index.positions(file)?, index.equalities(file), rows_of(file));
        if !file.is_parquet() || equalities.has_other_format {
            return Err(KeepReason::NotParquet);
        }
        let origin = Origin::of(file.entry.place.name());
        let is_in_tables_order = self.basis.order_id.is_some() && file.sort_order_id() == self.basis.order_id;
        let keys = (equalities.rows as f64 * rows as f64 / all_rows.max(1) as f64).ceil() as u64;
        let candidate = Candidate {
            size: file.entry.size,
            rows,
            deleted_rows: positions.rows.saturating_add(keys),
            has_deletes: positions.files.len() + equalities.files > 0,
            has_equality_deletes: equalities.files > 0,
            is_unsorted: order.is_some() && !is_in_tables_order && origin.is_none_or(|origin| origin.order != order),
            origin,
        };
        Ok((file, candidate, rows.saturating_sub(positions.rows)))
    }
}

fn strategy_and_order(settings: &Settings) -> Result<(Option<&'static str>, Option<String>)> {
    let order = Some(settings.text(&names::REWRITE_ORDER)?).filter(|text| !text.is_empty());
    Ok((settings.optional(&names::REWRITE_STRATEGY, Settings::choice)?, order))
}

fn filter_of(settings: &Settings, basis: &Basis) -> Result<Option<Filter>> {
    for setting in [&names::REWRITE_WHERE, &names::OPTIMIZING_FILTER] {
        let text = settings.text(setting)?;
        if !text.is_empty() {
            let invalid = |problem| Error::Refused(format!("{} is {}: {problem}", setting.name, quote(&text)));
            return Filter::parse(&text, &basis.schema).map(Some).map_err(invalid);
        }
    }
    Ok(None)
}
