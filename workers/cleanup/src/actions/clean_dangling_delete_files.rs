//! `clean-dangling-delete-files`: removes the delete files that apply to no data file.

use icesweep_lake::Table;
use icesweep_lake::metadata::Snapshot;

use super::remove_files::age::AgeRule;
use super::remove_files::{RemoveFiles, Search, Selector};
use crate::reachability::retention::DANGLING_MARK;
use crate::{Job, Result};

pub(super) type CleanDangling = RemoveFiles<DanglingDeletes>;

pub(super) struct DanglingDeletes;

impl Selector for DanglingDeletes {
    const PRODUCER: &str = DANGLING_MARK;

    fn search(_: &Job, table: &Table, _: Option<&AgeRule>) -> Result<Option<Search>> {
        let may_have_deletes =
            |head: &&Snapshot| head.summary.get("total-delete-files").is_none_or(|total| total != "0");
        let metadata = &table.metadata;
        let is_worth_reading =
            metadata.format_version > 1 && metadata.main_ancestry().first().is_some_and(may_have_deletes);
        Ok(is_worth_reading.then_some(Search { age_rule: None }))
    }
}
