//! The steps of a rewrite of data files or of delete files: choose groups, write them, commit, and redo those that
//! writers have overtaken. A large one has tasks write its groups, and commits in later attempts.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Instant;

use icesweep_settings::names;

use super::basis::Basis;
use super::commit::finished::Finished;
use super::commit::{removal, replace};
use super::group::{Group, extension, folded_entry, old_entry};
use super::ledger::{self, Ledger};
use super::plan::choice::{Choice, Planner};
use super::plan::contents::Contents;
use super::tasks;
use super::writing::{Outcome, Writer};
use crate::actions::maintenance::{Context, Maintenance};
use crate::execute::outputs;
use crate::journal::keep_reason::KeepReason;
use crate::journal::plan::Plan;
use crate::journal::{Entry, Kind};
use crate::safety::reload;
use crate::{Error, Job, Result};

/// How often a group that writers keep overtaking is rewritten again, before it is left to the next run.
const MOST_REDOS: u32 = 2;

pub(crate) struct RewriteFiles<P> {
    started: Instant,
    plan: Plan,
    /// `None` if there is nothing to do, or if an earlier attempt has planned.
    round: Option<Round>,
    planner: PhantomData<P>,
}

/// The groups of one plan.
struct Round {
    basis: Arc<Basis>,
    contents: Contents,
    groups: Vec<Group>,
}

impl<P: Planner> Maintenance for RewriteFiles<P> {
    async fn plan(job: &Job, context: &Context) -> Result<Option<Self>> {
        let (started, mut choice) = (Instant::now(), Choice { time_ms: job.now_ms, ..Choice::default() });
        ledger::note_ignored_settings(job, &context.guarded.table);
        let round = match tasks::of_earlier_attempt(job) {
            Some(_) => None,
            None => Self::plan_first_round(job, context, &mut choice).await?,
        };
        Ok(Some(RewriteFiles { started, plan: choice.plan, round, planner: PhantomData }))
    }

    fn into_plan(self) -> Plan {
        self.plan
    }

    async fn apply(self, job: &Job, context: &Context) -> Result<()> {
        outputs::recover(job, &context.guarded).await?;
        let (mut ledger, mut faults, mut round) = (Ledger::of(job, &self.plan), Vec::new(), self.round);
        drop(self.plan);
        match tasks::of_earlier_attempt(job) {
            Some(tasks) => (ledger, faults) = tasks::commit_finished(job, context, tasks, self.started).await?,
            None if round.is_none() => return Ok(()),
            None => job.catalog.check_can_commit(&context.guarded.table).await?,
        }
        let outcome = async {
            while !job.report.awaits_tasks() {
                if round.is_none() {
                    round = Self::plan_again(job, context, &mut ledger).await?;
                }
                let Some(next) = round.take() else { break };
                if !tasks::split(job, &next.basis, &next.groups, &ledger).await? {
                    next.write_and_commit(job, context, (&mut ledger, &mut faults), self.started).await?;
                }
            }
            Ok(())
        };
        let outcome: Result<()> = outcome.await;
        if ledger.has_commits() || (outcome.is_ok() && !job.report.awaits_tasks()) {
            ledger.describe(job);
        }
        outcome?;
        faults.into_iter().next().filter(|_| !job.report.awaits_tasks()).map_or(Ok(()), Err)
    }
}

impl<P: Planner> RewriteFiles<P> {
    async fn plan_first_round(
        job: &Job,
        Context { guarded, saved }: &Context,
        choice: &mut Choice,
    ) -> Result<Option<Round>> {
        choice.saved = saved.clone();
        let (basis, contents) = match choice.make::<P>(job, &guarded.table).await? {
            Ok(made) => made,
            Err(reason) => {
                job.report.skip(reason);
                job.idle_until(&guarded.table, i64::MAX);
                return Ok(None);
            }
        };
        let (groups, plan) = (std::mem::take(&mut choice.groups), &mut choice.plan);
        if let Some(reason) = guarded.reason_not_to_commit().filter(|_| !groups.is_empty()) {
            job.report.skip(reason);
            return Ok(None);
        }
        for (listed, file) in removal::removed(&contents, &Vec::from_iter(&groups), saved.as_deref()) {
            contents.types.get(&listed.spec_id()).into_iter().for_each(|types| plan.files.push(old_entry(file, types)));
        }
        for group in groups.iter().filter(|group| group.work.is_fold()) {
            group.data.iter().for_each(|file| plan.files.push(folded_entry(file, &group.types)));
        }
        if let Some(saved) = saved {
            saved.describe_shortfall(job, plan);
        }
        for group in &groups {
            estimated_entries(&basis, group)?.into_iter().for_each(|entry| plan.files.push(entry));
        }
        ledger::describe_plan(job, plan);
        if groups.is_empty() {
            job.idle_until(&guarded.table, choice.next_due_ms.unwrap_or(i64::MAX));
            return Ok(None);
        }
        Ok(Some(Round { basis, contents, groups }))
    }

    /// Plans the groups that writers have overtaken, and no others, from the table as it now is.
    async fn plan_again(job: &Job, Context { guarded, saved }: &Context, ledger: &mut Ledger) -> Result<Option<Round>> {
        let overtaken = std::mem::take(&mut ledger.overtaken);
        if overtaken.is_empty() || ledger.round == MOST_REDOS {
            ledger.keep(KeepReason::Conflict, overtaken.into_iter().map(|(_, size, _)| size));
            return Ok(None);
        }
        let redone = Some(overtaken.into_iter().map(|(path, _, cause)| (path, cause)).collect());
        let mut choice = Choice { time_ms: ledger.time_ms, redone, saved: saved.clone(), ..Choice::default() };
        let made = choice.make::<P>(job, &reload(job, &guarded.table).await?).await?;
        let ((basis, contents), groups) = (made.map_err(Error::Refused)?, choice.groups);
        ledger.round += 1;
        ledger.absorb(Ledger::of(job, &choice.plan));
        ledger.count("groups-redone", groups.len() as u64);
        Ok((!groups.is_empty()).then_some(Round { basis, contents, groups }))
    }
}

impl Round {
    /// `faults` gets the errors that spare the other groups.
    async fn write_and_commit(
        self,
        job: &Job,
        Context { guarded, saved }: &Context,
        (ledger, faults): (&mut Ledger, &mut Vec<Error>),
        started: Instant,
    ) -> Result<()> {
        let (writer, goes_on) = (Writer::new(job, self.basis), guarded.settings.flag(&names::PARTIAL_COMMIT)?);
        let outcome = async {
            let Outcome { finished, faults: own, error } = writer.write(self.groups, goes_on, ledger).await?;
            match error {
                Some(error) if !goes_on || matches!(error, Error::Mismatch(_) | Error::Journal(_)) => {
                    return Err(error);
                }
                error => faults.extend(error.into_iter().chain(own)),
            }
            let (groups, base) = (finished.into_iter().map(|group| (group, 0)), writer.basis.table.clone());
            let mut finished = Finished::new(&writer, (saved.as_deref(), ledger), self.contents, groups);
            if finished.has_work() {
                let entries = replace::commit(job, (guarded, base), &writer.outputs, &mut finished, started).await?;
                finished.close(entries);
                job.report.note("verified", writer.basis.terms.verifies);
            } else if faults.is_empty() {
                job.idle_until(&base, i64::MAX);
            }
            Ok(())
        };
        outcome.await.and(writer.outputs.close(job, guarded).await)
    }
}

fn estimated_entries(basis: &Basis, group: &Group) -> Result<Vec<Entry>> {
    let (estimate, form) = (group.estimate, group.work.form());
    let place = basis.table.locate(&basis.path(&group.types, &group.partition, &format!("new.{}", extension(form))))?;
    let entry = |_| {
        let (label, rows) = (group.types.label(&group.partition), (estimate.rows / estimate.files) as i64);
        let kind = if form.is_some() { Kind::NewDeletes } else { Kind::NewData };
        Entry::new(place.clone(), estimate.bytes / estimate.files, kind).with_rows(label, rows, 0)
    };
    Ok((0..estimate.files).map(entry).collect())
}
