//! The steps of a rewrite of data files or of delete files: choose groups, write them, commit.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Instant;

use icesweep_lake::manifest::replace::{LiveFile, PartitionType, PartitionTypes};
use icesweep_rows::{self as rows, Rewriter};
use icesweep_settings::{Settings, names};

use super::basis::{Basis, refused};
use super::contents::Contents;
use super::finished::Groups;
use super::group::{Group, old_entry};
use super::writing::{Outcome, Writer};
use super::{outcome, replace};
use crate::actions::maintenance::{Context, Maintenance};
use crate::execute::SavedPlan;
use crate::execute::outputs::{self, Outputs};
use crate::journal::keep_reason::KeepReason;
use crate::journal::plan::Plan;
use crate::journal::{Entry, Kind};
use crate::safety::Guarded;
use crate::{Error, Job, Result};

/// How the two actions differ.
pub(crate) trait Planner: Sized {
    /// `None` if no manifest is worth reading.
    fn new(job: &Job, settings: &Settings, basis: &Arc<Basis>) -> Result<Option<Self>>;

    fn rewriter(basis: &Basis) -> rows::Result<Rewriter>;

    /// True for a data file that [`Contents::selected`] is to give.
    fn selects(&self, file: &LiveFile, types: &PartitionTypes) -> bool;

    fn choose(&self, job: &Job, contents: &Contents, choice: &mut Choice);
}

pub(crate) struct Choice {
    /// The most urgent first.
    pub groups: Vec<Group>,
    /// When time alone can next make a group due.
    pub next_due_ms: i64,
    plan: Plan,
    saved: Option<Arc<SavedPlan>>,
}

impl Choice {
    pub(crate) fn keep(&mut self, file: &LiveFile, reason: KeepReason) {
        self.plan.keep(reason, file.entry.size);
    }

    /// False if the saved plan lacks the file.
    pub(crate) fn may_take(&self, file: &LiveFile, types: &PartitionType) -> bool {
        self.saved.as_ref().is_none_or(|saved| saved.covers(&old_entry(file, types)))
    }
}

pub(crate) struct RewriteFiles<P> {
    started: Instant,
    /// `None` if there is nothing to do.
    work: Option<(Groups, Arc<Rewriter>)>,
    planner: PhantomData<P>,
}

impl<P: Planner> RewriteFiles<P> {
    async fn find_work(job: &Job, Context { guarded, saved }: &Context) -> Result<Option<(Groups, Arc<Rewriter>)>> {
        let table = &guarded.table;
        let skip = |reason: &str| {
            job.report.skip(reason);
            job.idle_until(table, i64::MAX);
            Ok(None)
        };
        let Some(basis) = Basis::of(table)?.map(Arc::new) else {
            return skip("write.location-provider.impl decides where the table's files go");
        };
        let planner = P::new(job, &guarded.settings, &basis)?;
        let rewriter = match P::rewriter(&basis) {
            Err(rows::Error::Unknown(what)) => return skip(&format!("{what}, which cannot be rewritten")),
            other => Arc::new(other.map_err(refused)?),
        };
        let mut contents = Contents::default();
        let mut choice =
            Choice { groups: Vec::new(), next_due_ms: i64::MAX, plan: Plan::default(), saved: saved.clone() };
        if let Some(planner) = planner.filter(|_| !table.metadata.main_ancestry().is_empty()) {
            contents.read(job, table, |file, types| planner.selects(file, types)).await?;
            planner.choose(job, &contents, &mut choice);
        }
        let Choice { groups, next_due_ms, plan, saved } = choice;
        if let Some(reason) = guarded.reason_not_to_commit().filter(|_| !groups.is_empty()) {
            job.report.skip(reason);
            return Ok(None);
        }
        let mut groups = Groups { basis, sequence: contents.sequence(), contents, groups, saved, plan };
        groups.plan.files = groups.old_entries().collect();
        if let Some(saved) = &groups.saved {
            saved.describe_shortfall(job, &groups.plan);
        }
        for group in &groups.groups {
            estimated_entries(&groups.basis, group)?.into_iter().for_each(|entry| groups.plan.files.push(entry));
        }
        outcome::describe_plan(job, &groups.plan);
        if groups.groups.is_empty() {
            job.idle_until(table, next_due_ms);
            return Ok(None);
        }
        Ok(Some((groups, rewriter)))
    }
}

fn estimated_entries(basis: &Basis, group: &Group) -> Result<Vec<Entry>> {
    let (estimate, kind) = (group.estimate, if group.form.is_some() { Kind::NewDeletes } else { Kind::NewData });
    let place =
        basis.table.locate(&basis.path(&group.types, &group.partition, &format!("new.{}", group.extension())))?;
    let entry = |_| {
        let (label, rows) = (group.types.label(&group.partition), (estimate.rows / estimate.files) as i64);
        Entry::new(place.clone(), estimate.bytes / estimate.files, kind).with_rows(label, rows, 0)
    };
    Ok((0..estimate.files).map(entry).collect())
}

impl<P: Planner> Maintenance for RewriteFiles<P> {
    async fn plan(job: &Job, context: &Context) -> Result<Option<Self>> {
        let started = Instant::now();
        outcome::note_ignored_settings(job, &context.guarded.table);
        Ok(Some(RewriteFiles { started, work: Self::find_work(job, context).await?, planner: PhantomData }))
    }

    fn into_plan(self) -> Plan {
        self.work.map(|(groups, _)| groups.plan).unwrap_or_default()
    }

    async fn apply(self, job: &Job, Context { guarded, .. }: &Context) -> Result<()> {
        outputs::recover(job, guarded).await?;
        let Some((groups, rewriter)) = self.work else { return Ok(()) };
        job.catalog.check_can_commit(&guarded.table).await?;
        let outputs = Arc::new(Outputs::new(job, guarded.table.clone()));
        let outcome = write_and_commit(job, guarded, groups, &rewriter, &outputs, self.started).await;
        outcome.and(outputs.close(job, guarded).await)
    }
}

async fn write_and_commit(
    job: &Job,
    guarded: &Guarded,
    mut groups: Groups,
    rewriter: &Arc<Rewriter>,
    outputs: &Arc<Outputs>,
    started: Instant,
) -> Result<()> {
    let commits_some = guarded.settings.flag(&names::PARTIAL_COMMIT)?;
    let verifies = guarded.settings.flag(&names::VERIFY_REWRITES)?;
    let writer =
        Writer { job, basis: &groups.basis, rewriter, outputs, sequence: groups.sequence, verifies, commits_some };
    let Outcome { finished, faults, error } =
        writer.write(std::mem::take(&mut groups.groups), &mut groups.plan).await?;
    let error = match error {
        Some(error) if !commits_some || matches!(error, Error::Mismatch(_) | Error::Journal(_)) => return Err(error),
        other => other.or(faults.into_iter().next()),
    };
    groups.groups = finished;
    let mut entries = Vec::new();
    if !groups.groups.is_empty() {
        entries = replace::commit(job, guarded, outputs, &mut groups, started).await?;
        job.report.note("verified", verifies);
    } else if error.is_none() {
        job.idle_until(&guarded.table, i64::MAX);
    }
    outcome::describe_commit(job, &groups.plan, entries);
    error.map_or(Ok(()), Err)
}
