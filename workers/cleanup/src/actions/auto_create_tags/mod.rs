//! `auto-create-tags`: names the first snapshot of each hour, day or month after the period that has just ended.

mod trigger;

use std::sync::Arc;

use icesweep_lake::Table;
use icesweep_lake::metadata::{Change, RefKind, SnapshotRef};

use self::trigger::{Trigger, Verdict, max_age_ms};
use super::maintenance::{Context, Maintenance};
use crate::execute::{Committer, Proposal, SavedPlan, old_versions};
use crate::journal::plan::Plan;
use crate::{Job, Mode, Result};

pub(super) struct AutoCreateTags {
    trigger: Trigger,
    snapshot_id: i64,
    saved: Option<Arc<SavedPlan>>,
}

impl Maintenance for AutoCreateTags {
    fn may_have_work(job: &Job, table: &Table) -> Result<bool> {
        Ok(choose(job, table, None)?.is_some())
    }

    async fn plan(job: &Job, Context { guarded, saved }: &Context) -> Result<Option<Self>> {
        let Some((trigger, snapshot_id)) = choose(job, &guarded.table, saved.as_deref())? else { return Ok(None) };
        if let Some(reason) = guarded.reason_not_to_commit() {
            job.report.skip(reason);
            return Ok(None);
        }
        if job.mode == Mode::DryRun {
            job.report.note("tag-planned", &trigger.name);
            job.report.note("snapshot-id", snapshot_id);
        }
        Ok(Some(AutoCreateTags { trigger, snapshot_id, saved: saved.clone() }))
    }

    fn into_plan(self) -> Plan {
        Plan { tag: Some((self.trigger.name, self.snapshot_id)), ..Plan::default() }
    }

    async fn apply(mut self, job: &Job, Context { guarded, .. }: &Context) -> Result<()> {
        let committer = Committer::open(job, guarded.table.clone()).await?;
        let Some(base) = committer.commit(&mut self).await? else { return Ok(()) };
        job.report.note("tag-created", self.trigger.name);
        job.report.note("snapshot-id", self.snapshot_id);
        job.idle_at(&base, String::new(), self.trigger.next_ms);
        old_versions::delete(job, guarded, &base).await
    }
}

impl Proposal for AutoCreateTags {
    async fn draft(&mut self, job: &Job, base: &Table) -> Result<Change> {
        let (snapshot_id, max_ref_age_ms) = (self.snapshot_id, max_age_ms(&job.settings(base))?);
        let tag = SnapshotRef { snapshot_id, kind: RefKind::Tag, max_ref_age_ms, ..SnapshotRef::default() };
        Ok(Change { tag: Some((self.trigger.name.clone(), tag)), ..Change::default() })
    }

    async fn rebase(&mut self, job: &Job, head: &Table) -> Result<bool> {
        let Some(chosen) = choose(job, head, self.saved.as_deref())? else { return Ok(false) };
        (self.trigger, self.snapshot_id) = chosen;
        Ok(true)
    }
}

/// The trigger and the snapshot to tag. If there is none, the report says why.
fn choose(job: &Job, table: &Table, saved: Option<&SavedPlan>) -> Result<Option<(Trigger, i64)>> {
    let settings = job.settings(table);
    let trigger = Trigger::latest(&settings, job.now_ms)?;
    let name = &trigger.name;
    let reason = match trigger.judge(&table.metadata, &settings, job.now_ms)? {
        Verdict::Tag(snapshot_id) if saved.is_some_and(|saved| saved.tag != Some((name.clone(), snapshot_id))) => {
            format!("{name} is not the tag that was planned")
        }
        Verdict::Tag(snapshot_id) => return Ok(Some((trigger, snapshot_id))),
        Verdict::NoCommitYet => {
            job.report.skip(format!("nothing has been committed since {name} fell due"));
            job.idle_until(table, i64::MAX);
            return Ok(None);
        }
        Verdict::NotThisPeriod(reason) => reason,
    };
    job.report.skip(reason);
    job.idle_at(table, String::new(), trigger.next_ms);
    Ok(None)
}
