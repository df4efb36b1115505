//! Reads a table, and has an action choose its groups.

use std::collections::HashMap;
use std::sync::Arc;

use icesweep_lake::Table;
use icesweep_lake::manifest::replace::{LiveFile, PartitionTypes};
use icesweep_settings::Settings;

use super::contents::Contents;
use crate::actions::rewrite::basis::{Basis, Method, Terms};
use crate::actions::rewrite::group::Group;
use crate::actions::rewrite::origin::Cause;
use crate::execute::SavedPlan;
use crate::journal::Entry;
use crate::journal::keep_reason::KeepReason;
use crate::journal::plan::Plan;
use crate::{Job, Result};

/// How the two actions differ.
pub(crate) trait Planner: Sized {
    /// `None` if it rewrites no data file.
    fn method(settings: &Settings, has_sort_order: bool) -> Result<Option<Method>>;

    /// `None` if no manifest is worth reading.
    fn new(job: &Job, settings: &Settings, basis: &Arc<Basis>) -> Result<Option<Self>>;

    /// True for a data file that [`Contents::selected`] is to give.
    fn selects(&self, file: &LiveFile, types: &PartitionTypes) -> bool;

    fn choose(&self, job: &Job, contents: &Contents, choice: &mut Choice);
}

#[derive(Default)]
pub(crate) struct Choice {
    /// The most urgent first.
    pub groups: Vec<Group>,
    /// When time alone can next make a group due.
    pub next_due_ms: Option<i64>,
    /// When the process first planned.
    pub time_ms: i64,
    /// Of the snapshot that is planned from.
    pub sequence: i64,
    /// Set if groups are planned again: the paths of their files, and why each was taken.
    pub redone: Option<HashMap<String, Cause>>,
    pub plan: Plan,
    pub saved: Option<Arc<SavedPlan>>,
}

impl Choice {
    pub(crate) fn keep(&mut self, file: &LiveFile, reason: KeepReason) {
        if self.is_about(file) {
            self.plan.keep(reason, file.entry.size);
        }
    }

    /// False for a file that an earlier round has dealt with.
    pub(crate) fn is_about(&self, file: &LiveFile) -> bool {
        self.redone.as_ref().is_none_or(|own| own.contains_key(&file.path))
    }

    /// False if the saved plan lacks the file.
    pub(crate) fn may_take(&self, file: &Entry) -> bool {
        self.saved.as_ref().is_none_or(|saved| saved.covers(file))
    }

    /// The inner error says why the table is not one to rewrite.
    pub(crate) async fn make<P: Planner>(
        &mut self,
        job: &Job,
        table: &Arc<Table>,
    ) -> Result<Result<(Arc<Basis>, Contents), String>> {
        let (settings, mut contents) = (job.settings(table), Contents::default());
        let basis = match Basis::new(table.clone(), Terms::of(table, &settings, P::method)?)? {
            Ok(basis) => basis,
            Err(reason) => return Ok(Err(reason)),
        };
        if let Some(planner) = P::new(job, &settings, &basis)?.filter(|_| basis.terms.snapshot_id.is_some()) {
            contents.read(job, table, |file, types| planner.selects(file, types)).await?;
            self.sequence = contents.sequence();
            planner.choose(job, &contents, self);
        }
        Ok(Ok((basis, contents)))
    }
}
