//! `expire-data`: removes the data files whose rows are all past the retention, and the deletes that applied to them.

use icesweep_lake::Table;

use super::remove_files::age::AgeRule;
use super::remove_files::{RemoveFiles, Search, Selector};
use crate::reachability::retention::DATA_EXPIRY_MARK;
use crate::{Job, Result};

pub(super) type ExpireData = RemoveFiles<ExpiredData>;

pub(super) struct ExpiredData;

impl Selector for ExpiredData {
    const PRODUCER: &str = DATA_EXPIRY_MARK;

    fn search(job: &Job, table: &Table, earlier: Option<&AgeRule>) -> Result<Option<Search>> {
        Ok(AgeRule::of(job, table, earlier)?.map(|rule| Search { age_rule: Some(rule) }))
    }
}
