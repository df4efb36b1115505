//! What an action implements, and the steps that every action goes through.

use std::sync::Arc;

use icesweep_lake::Table;
use icesweep_settings::{Action, Settings};

use crate::execute::SavedPlan;
use crate::journal::plan::Plan;
use crate::safety::{self, GC_DISABLED, Guarded, damage};
use crate::{Job, Mode, Result};

/// An action. A value of the type is its plan, with whatever else `apply` needs.
pub(super) trait Maintenance: Sized {
    /// A quick look before the guards run, for an action that seldom has anything to do.
    fn may_have_work(_: &Job, _: &Table) -> Result<bool> {
        Ok(true)
    }

    /// Decides what to do, and says so in the report. It only reads. `None` ends the job with no plan to save.
    async fn plan(job: &Job, context: &Context) -> Result<Option<Self>>;

    /// What a dry run saves instead of applying it.
    fn into_plan(self) -> Plan;

    async fn apply(self, job: &Job, context: &Context) -> Result<()>;
}

/// What an action starts from.
pub(crate) struct Context {
    pub guarded: Guarded,
    /// Set if the job applies a saved plan. The action may then do nothing that this lacks.
    pub saved: Option<Arc<SavedPlan>>,
}

pub(super) async fn run<A: Maintenance>(job: &Job, action: Action) -> Result<()> {
    let table = job.load().await?;
    let around = safety::open_table(job, &table).await?;
    if let Some(reason) = reason_to_skip(job, action, &job.settings(&table))? {
        job.report.skip(reason);
        return Ok(());
    }
    // A saved plan is always checked against its table.
    if job.mode != Mode::ApplyPlan && !A::may_have_work(job, &table)? {
        return Ok(());
    }
    let Some(guarded) = safety::admit(job, action, table, around).await? else { return Ok(()) };
    let context = Context { saved: SavedPlan::load(job, &guarded.table).await?.map(Arc::new), guarded };
    let outcome = match A::plan(job, &context).await {
        Ok(Some(planned)) if job.mode == Mode::DryRun => {
            SavedPlan::store(job, &context.guarded.table, planned.into_plan()).await
        }
        Ok(Some(planned)) => planned.apply(job, &context).await,
        other => other.map(drop),
    };
    match outcome {
        Err(error) => Err(damage::assess(job, &context.guarded.table, error).await),
        done => done,
    }
}

fn reason_to_skip(job: &Job, action: Action, settings: &Settings) -> Result<Option<&'static str>> {
    if action.collects_garbage() && !settings.gc_enabled()? {
        return Ok(Some(GC_DISABLED));
    }
    let needs_schedule = job.mode == Mode::Scheduled && Action::CLEANUPS.contains(&action);
    Ok((needs_schedule && settings.schedule(action)?.is_none()).then_some("the action is no longer enabled"))
}
