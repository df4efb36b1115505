//! What `expire-data` and `clean-dangling-delete-files` share: one new snapshot that lacks some of the current one's
//! files.
//!
//! Neither deletes a file. A later expiry does, once no retained snapshot has it.

pub(super) mod age;
mod choice;
mod contents;

use std::marker::PhantomData;
use std::sync::Arc;

use icesweep_lake::Table;
use icesweep_lake::manifest::Dropping;
use icesweep_lake::metadata::Change;

use self::age::AgeRule;
use self::choice::Choice;
use self::contents::Contents;
use super::maintenance::{Context, Maintenance};
use crate::execute::pending_snapshots::{Recorded, settle, settle_by_head};
use crate::execute::{Committer, Proposal, SavedPlan, old_versions};
use crate::journal::plan::Plan;
use crate::journal::{Batch, PendingSnapshot, Selection};
use crate::reachability::dangling::Targets;
use crate::{Error, Job, Phase, Result};

/// How the two actions differ.
pub(super) trait Selector {
    /// Marks the new snapshot as maintenance.
    const PRODUCER: &str;

    /// `None` if no manifest is worth reading. `earlier` is the rule of the try before a conflict.
    fn search(job: &Job, table: &Table, earlier: Option<&AgeRule>) -> Result<Option<Search>>;
}

pub(super) struct Search {
    /// Without one, only delete files can go.
    pub age_rule: Option<AgeRule>,
}

pub(super) struct RemoveFiles<S> {
    saved: Option<Arc<SavedPlan>>,
    contents: Contents,
    targets: Targets,
    choice: Choice,
    /// The batches of the latest draft.
    drafted: Recorded,
    /// Those of earlier jobs, whose snapshots may still land.
    undecided: Recorded,
    selector: PhantomData<S>,
}

impl<S: Selector> RemoveFiles<S> {
    async fn choose(&mut self, job: &Job, table: &Table) -> Result<()> {
        self.choice = Choice::default();
        let search = S::search(job, table, self.contents.rule())?;
        let Some((search, parent)) = search.zip(table.metadata.main_ancestry().first().copied()) else {
            job.idle_until(table, i64::MAX);
            return Ok(());
        };
        self.contents.read(job, table, parent, search.age_rule).await?;
        self.choice = Choice::make(job, table, &self.contents, &mut self.targets, self.saved.as_deref()).await?;
        if self.choice.files.is_empty() {
            job.idle_until(table, self.contents.next_due_ms());
        }
        Ok(())
    }
}

impl<S: Selector> Maintenance for RemoveFiles<S> {
    async fn plan(job: &Job, Context { guarded, saved }: &Context) -> Result<Option<Self>> {
        let mut planned = RemoveFiles {
            saved: saved.clone(),
            contents: Contents::default(),
            targets: Targets::default(),
            choice: Choice::default(),
            drafted: Recorded::new(),
            undecided: Recorded::new(),
            selector: PhantomData,
        };
        planned.choose(job, &guarded.table).await?;
        if let Some(reason) = guarded.reason_not_to_commit().filter(|_| !planned.choice.files.is_empty()) {
            job.report.skip(reason);
            planned.choice = Choice::default();
        }
        planned.choice.describe(job);
        Ok(Some(planned))
    }

    fn into_plan(self) -> Plan {
        self.choice.plan
    }

    async fn apply(mut self, job: &Job, Context { guarded, .. }: &Context) -> Result<()> {
        let mut inherited = job.journal.read(Selection::Unsettled(&guarded.table)).await?;
        inherited.retain(|(_, batch)| batch.succession.is_some() && !batch.is_of_rewrite());
        self.undecided = settle_by_head(job, inherited, &guarded.table).await?;
        if self.choice.files.is_empty() {
            return Ok(());
        }

        let committer = Committer::open(job, guarded.table.clone()).await?;
        let Some(base) = committer.commit(&mut self).await? else { return Ok(()) };
        let landed = self.drafted.first().and_then(|(_, batch)| batch.succession);
        if let Some(landed) = landed {
            job.report.note("snapshot-id", landed.snapshot_id);
        }
        self.drafted.extend(self.undecided);
        settle(job, self.drafted, |snapshot| Some(Some(snapshot) == landed)).await?;
        old_versions::delete(job, guarded, &base).await
    }
}

impl<S: Selector> Proposal for RemoveFiles<S> {
    async fn draft(&mut self, job: &Job, base: &Table) -> Result<Change> {
        let no_parent = || Error::Refused("the table has no current snapshot".to_owned());
        let parent = base.metadata.main_ancestry().first().copied().ok_or_else(no_parent)?;
        let Choice { files, plan } = std::mem::take(&mut self.choice);
        job.report.begin_in(Phase::Commit, "writing manifests", 0);
        job.journal.permit().await?;
        let files = files.iter().map(|(manifest, file)| (&**manifest, &**file)).collect();
        let dropping = Dropping { files, totals: self.contents.totals(), producer: S::PRODUCER };
        let snapshot = base.draft_without(parent, &dropping, job.now_ms).await?;
        let succession = Some(PendingSnapshot { snapshot_id: snapshot.snapshot_id, parent_id: parent.snapshot_id });
        for batch in plan.into_batches(base, None) {
            let batch = Batch { succession, ..batch };
            self.drafted.push((job.journal.record(&batch, false).await?, batch));
            job.report.advance(0);
        }
        Ok(Change { snapshot: Some(snapshot), ..Change::default() })
    }

    async fn rebase(&mut self, job: &Job, head: &Table) -> Result<bool> {
        settle(job, std::mem::take(&mut self.drafted), |_| Some(false)).await?;
        self.undecided = settle_by_head(job, std::mem::take(&mut self.undecided), head).await?;
        self.choose(job, head).await?;
        self.choice.describe(job);
        Ok(!self.choice.files.is_empty())
    }
}
