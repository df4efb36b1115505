//! `expire-data` and `clean-dangling-delete-files`: one new snapshot that lacks some of the current one's files.
//!
//! Neither deletes a file. A later expiry does, once no retained snapshot has it.

mod age;
mod choice;
mod contents;
mod dangling;

use icesweep_lake::Table;
use icesweep_lake::manifest::Dropping;
use icesweep_lake::metadata::Change;
use icesweep_settings::Action;

use self::age::AgeRule;
use self::choice::Choice;
use self::contents::Contents;
use self::dangling::Targets;
use crate::commit::{self, Sent};
use crate::delete::old_versions;
use crate::journal::{Batch, BatchId, Outcome, Selection, Settlement, State, Succession};
use crate::plan::SavedPlan;
use crate::retention::{DANGLING_MARK, DATA_EXPIRY_MARK};
use crate::safety::Guarded;
use crate::{Error, Job, Mode, Result};

type Recorded = Vec<(BatchId, Batch)>;

pub(crate) async fn run(job: &Job, guarded: &Guarded, action: Action) -> Result<()> {
    let mut base = guarded.table.clone();
    let saved = SavedPlan::load(job, &base).await?;
    let mut undecided = match job.mode {
        Mode::DryRun => Recorded::new(),
        _ => job.journal.read(Selection::Unsettled(&base)).await?,
    };
    undecided.retain(|(_, batch)| batch.succession.is_some());
    let (mut contents, mut targets) = (Contents::default(), Targets::default());

    for tries in 0..commit::TRIES {
        undecided = settle_by_head(job, undecided, &base).await?;
        let rule = match action {
            Action::ExpireData => AgeRule::of(job, &base, contents.rule())?,
            _ => None,
        };
        let parent = base.metadata.main_ancestry().first().copied();
        let may_have_deletes = base.metadata.format_version > 1
            && parent.is_some_and(|parent| parent.summary.get("total-delete-files").is_none_or(|total| total != "0"));
        let is_worth_reading = if action == Action::ExpireData { rule.is_some() } else { may_have_deletes };
        let Some(parent) = parent.filter(|_| is_worth_reading) else {
            job.rest(&base, i64::MAX);
            return conclude_without_commit(job, &base, Choice::default()).await;
        };

        contents.read(job, &base, parent, rule).await?;
        let mut choice = Choice::make(job, &base, &contents, &mut targets, saved.as_ref()).await?;
        if choice.files.is_empty() {
            job.rest(&base, contents.next_due_ms());
        } else if let Some(reason) = guarded.reason_not_to_commit() {
            job.report.skip(reason);
            choice = Choice::default();
        }
        if choice.files.is_empty() || job.mode == Mode::DryRun {
            return conclude_without_commit(job, &base, choice).await;
        }

        choice.describe(job);
        job.catalog.check_can_commit(&base).await?;
        job.report.begin("writing manifests", 0);
        job.journal.permit().await?;
        let producer = if action == Action::ExpireData { DATA_EXPIRY_MARK } else { DANGLING_MARK };
        let dropping = Dropping { files: choice.files, totals: contents.totals(), producer };
        let snapshot = base.draft_without(parent, &dropping, job.now_ms).await?;
        let succession = Succession { snapshot_id: snapshot.snapshot_id, parent_id: parent.snapshot_id };
        let mut own = Recorded::new();
        for batch in choice.plan.into_batches(&base, None) {
            let batch = Batch { succession: Some(succession), ..batch };
            own.push((job.journal.record(&batch, false).await?, batch));
            job.report.advance(0);
        }

        match commit::send(job, &base, &Change { snapshot: Some(snapshot), ..Change::default() }, tries).await? {
            Sent::Overtaken(head) => {
                settle(job, own, |_| Some(false)).await?;
                base = head;
            }
            Sent::Landed => {
                job.report.note("snapshot-id", succession.snapshot_id);
                own.extend(undecided);
                settle(job, own, |batch| Some(batch == succession)).await?;
                return old_versions::delete(job, guarded, &base).await;
            }
        }
    }
    Err(Error::TooManyConflicts(commit::TRIES))
}

async fn conclude_without_commit(job: &Job, table: &Table, choice: Choice<'_>) -> Result<()> {
    choice.describe(job);
    if job.mode == Mode::DryRun { choice.plan.save(job, table).await } else { Ok(()) }
}

/// Settles what earlier attempts left, and returns the batches whose snapshot may still land.
pub(crate) async fn settle_by_head(job: &Job, batches: Recorded, head: &Table) -> Result<Recorded> {
    let has_landed = |batch: Succession| {
        let is_there = head.metadata.snapshots.iter().any(|snapshot| snapshot.snapshot_id == batch.snapshot_id);
        (is_there || head.metadata.current_snapshot_id != Some(batch.parent_id)).then_some(is_there)
    };
    settle(job, batches, has_landed).await
}

async fn settle(job: &Job, batches: Recorded, has_landed: impl Fn(Succession) -> Option<bool>) -> Result<Recorded> {
    let mut undecided = Recorded::new();
    for (id, batch) in batches {
        let (state, note) = match batch.succession.and_then(&has_landed) {
            Some(true) => (State::Dropped, ""),
            Some(false) => (State::Kept, "another commit came first"),
            None => {
                undecided.push((id, batch));
                continue;
            }
        };
        let outcomes = batch.unsettled().map(|(index, _)| Outcome::new(index, state, note)).collect();
        job.journal.settle(id, Settlement { outcomes, ..Settlement::default() }).await?;
        job.report.advance(0);
    }
    Ok(undecided)
}
