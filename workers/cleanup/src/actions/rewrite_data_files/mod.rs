//! `rewrite-data-files`: merges small data files, and applies their deletes.

mod triggers;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use icesweep_lake::manifest::Partition;
use icesweep_lake::manifest::replace::{LiveFile, PartitionTypes, Statistics};
use icesweep_rows::{self as rows, ColumnMetrics, Filter, Rewriter};
use icesweep_settings::{Settings, names, quote};

use self::triggers::{Candidate, Rules, Verdict};
use super::rewrite::basis::{Basis, size_property};
use super::rewrite::contents::Contents;
use super::rewrite::delete_index::DeleteIndex;
use super::rewrite::files::{Choice, Planner, RewriteFiles};
use super::rewrite::group::{Estimate, Group, partition_values, rows_of};
use super::rewrite::origin::Origin;
use crate::journal::keep_reason::KeepReason;
use crate::{Error, Job, Mode, Result};

pub(super) type RewriteDataFiles = RewriteFiles<DataFiles>;

pub(super) struct DataFiles {
    basis: Arc<Basis>,
    rules: Rules,
    filter: Option<Filter>,
}

/// A data file, what the rules go by, and its rows that position deletes leave.
type Assessed<'a> = (&'a Arc<LiveFile>, Candidate, u64);

impl Planner for DataFiles {
    fn new(job: &Job, settings: &Settings, basis: &Arc<Basis>) -> Result<Option<Self>> {
        let target_bytes = match settings.optional(&names::TARGET_SIZE, Settings::size)? {
            Some(bytes) => bytes,
            None => size_property(&basis.table, "write.target-file-size-bytes", 128 << 20)?,
        };
        let rules = Rules {
            target_bytes,
            group_bytes: settings.size(&names::TASK_SIZE)?,
            fragment_bytes: target_bytes / settings.count(&names::FRAGMENT_RATIO)?,
            small_bytes: (target_bytes as f64 * settings.ratio(&names::SMALL_RATIO)?) as u64,
            minor_count: settings.count(&names::MINOR_COUNT)?,
            minor_interval_ms: settings.signed_millis(&names::MINOR_INTERVAL)?,
            major_ratio: settings.ratio(&names::MAJOR_RATIO)?,
            full_interval_ms: settings.signed_millis(&names::FULL_INTERVAL)?,
            full_takes_all: settings.flag(&names::FULL_TAKES_ALL)?,
            takes_all: settings.flag(&names::REWRITE_ALL)?,
            is_scheduled: job.mode == Mode::Scheduled,
        };
        Ok(Some(DataFiles { basis: basis.clone(), rules, filter: filter_of(settings, basis)? }))
    }

    fn rewriter(Basis { table, schema, sort_columns, .. }: &Basis) -> rows::Result<Rewriter> {
        Rewriter::of_data(schema.clone(), &table.metadata.properties, sort_columns, table.metadata.format_version >= 3)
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
        let index = DeleteIndex::of(contents);
        let mut partitions: HashMap<&Partition, Vec<Assessed<'_>>> = HashMap::new();
        for file in contents.selected() {
            let Some(types) = contents.types.get(&file.entry.partition.spec_id) else {
                choice.keep(file, KeepReason::UnknownSpec);
                continue;
            };
            match assess(file, &index) {
                Ok(assessed) if choice.may_take(file, types) => {
                    partitions.entry(&file.entry.partition).or_default().push(assessed)
                }
                Ok(_) => {}
                Err(reason) => choice.keep(file, reason),
            }
        }
        for mut files in partitions.into_values() {
            // Files that were written together tend to hold rows that are read together.
            files.sort_by_key(|(file, ..)| file.entry.sequence);
            let candidates: Vec<Candidate> = files.iter().map(|(_, candidate, _)| *candidate).collect();
            let equality_files = index.equalities(files[0].0).files;
            let (cause, taken) = match self.rules.judge(&candidates, equality_files, job.now_ms) {
                Verdict::Take(cause, taken) => (Some(cause), taken),
                Verdict::WaitUntil(time_ms) => {
                    choice.next_due_ms = choice.next_due_ms.min(time_ms);
                    (None, Vec::new())
                }
            };
            for (_, (file, candidate, _)) in files.iter().enumerate().filter(|(at, _)| taken.binary_search(at).is_err())
            {
                if candidate.has_deletes {
                    choice.keep(file, KeepReason::FewDeletes);
                }
            }
            if let Some(cause) = cause {
                let origin = Origin { cause, time_ms: job.now_ms, target_bytes: self.rules.target_bytes };
                self.add_groups(taken.into_iter().map(|at| files[at]).collect(), origin, contents, &index, choice);
            }
        }
        choice.groups.sort_by_cached_key(|group| {
            (Reverse(group.data.len() + group.deletes.len()), group.types.label(&group.partition))
        });
    }
}

impl DataFiles {
    fn add_groups(
        &self,
        files: Vec<Assessed<'_>>,
        origin: Origin,
        contents: &Contents,
        index: &DeleteIndex<'_>,
        choice: &mut Choice,
    ) {
        let mut rest = &files[..];
        for length in self.rules.group_lengths(&files.iter().map(|(_, file, _)| file.size).collect::<Vec<_>>()) {
            let own;
            (own, rest) = rest.split_at(length);
            let data: Vec<Arc<LiveFile>> = own.iter().map(|(file, ..)| Arc::clone(file)).collect();
            let partition = data[0].entry.partition.clone();
            let (Ok(deletes), Some(types)) =
                (index.applying_to(&data), contents.types.get(&partition.spec_id).cloned())
            else {
                continue;
            };
            let bytes: f64 =
                own.iter().map(|(_, file, left)| file.size as f64 * *left as f64 / file.rows.max(1) as f64).sum();
            let rows = own.iter().fold(0, |sum: u64, (.., left)| sum.saturating_add(*left));
            let estimate = Estimate::cut_at(origin.target_bytes, bytes as u64, rows);
            let with_deletes =
                own.iter().filter(|(_, file, _)| file.has_deletes).map(|(file, ..)| Arc::clone(file)).collect();
            choice.groups.push(Group {
                with_deletes,
                partition,
                types,
                data,
                deletes,
                form: None,
                origin,
                estimate,
                outputs: Vec::new(),
            });
        }
    }
}

fn assess<'a>(file: &'a Arc<LiveFile>, index: &DeleteIndex<'a>) -> Result<Assessed<'a>, KeepReason> {
    let (positions, equalities, rows) = (index.positions(file)?, index.equalities(file), rows_of(file));
    if !file.is_parquet() || equalities.has_other_format {
        return Err(KeepReason::NotParquet);
    }
    let candidate = Candidate {
        size: file.entry.size,
        rows,
        deleted_rows: positions.rows.saturating_add(equalities.rows),
        has_deletes: positions.files.len() + equalities.files > 0,
        origin: Origin::of(file.entry.place.name()),
    };
    Ok((file, candidate, rows.saturating_sub(positions.rows)))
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
