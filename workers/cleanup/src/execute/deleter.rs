//! Carries out recorded batches: catch up with the head, check, remove, settle.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use icesweep_lake::{Place, Table};

use super::cleared::{self, Observation};
use super::lost_refs::{self, Verdict};
use super::permit::{Permit, Unbroken};
use super::put_back::{self, Done, put_back};
use super::saved_plan::SavedPlan;
use super::{outputs, pending_snapshots, trash};
use crate::error::Failures;
use crate::journal::plan::Plan;
use crate::journal::{Batch, BatchId, Entry, Kind, Outcome, Selection, Settlement, State};
use crate::reachability::live::LiveSet;
use crate::safety::{Guarded, Refusal, open_table, reload};
use crate::{Error, Job, Report, Result};

/// How often to catch up with a table that moves all the time, before going by the latest head that was read.
const CATCH_UPS: usize = 4;

pub(crate) struct Deleter<'a> {
    job: &'a Job,
    guarded: &'a Guarded,
    /// The newest version that has been loaded. Once `live_is_whole`, `live` covers all of it.
    head: Arc<Table>,
    live: LiveSet,
    live_is_whole: bool,
    saved: Option<&'a SavedPlan>,
    open: VecDeque<OpenBatch>,
    /// The new files of a rewrite whose commit may still land.
    undecided_outputs: HashSet<Place>,
    /// The batches whose files this job has removed or found gone.
    done: Vec<Done>,
    failures: Failures,
}

struct OpenBatch {
    id: BatchId,
    batch: Batch,
    is_inherited: bool,
}

impl<'a> Deleter<'a> {
    /// True if earlier jobs left files to delete or trash to empty.
    pub(crate) async fn has_work(job: &Job, table: &Table) -> Result<bool> {
        Ok(!job.journal.read(Selection::Unsettled(table)).await?.is_empty()
            || !job.journal.read(Selection::LapsedTrash(table)).await?.is_empty())
    }

    /// Takes over the batches that earlier jobs left. With a `saved` plan, only the files in it are touched.
    pub(crate) async fn open(
        job: &'a Job,
        guarded: &'a Guarded,
        live: LiveSet,
        saved: Option<&'a SavedPlan>,
    ) -> Result<Self> {
        let mut unsettled = job.journal.read(Selection::Unsettled(&guarded.table)).await?;
        let mut undecided_outputs = HashSet::new();
        if unsettled.iter().any(|(_, batch)| batch.is_of_rewrite()) {
            unsettled.retain(|(_, batch)| !batch.is_of_rewrite());
            undecided_outputs = outputs::recover(job, guarded).await?;
        }
        let (dropping, mut inherited): (Vec<_>, Vec<_>) =
            unsettled.into_iter().partition(|(_, batch)| batch.succession.is_some());
        // Now, since an expiry may remove the snapshot that shows what became of them.
        pending_snapshots::settle_by_head(job, dropping, &guarded.table).await?;
        if let Some(reason) = guarded.damage_hold()? {
            let count = inherited.len();
            inherited.retain(|(_, batch)| !batch.is_expiry());
            job.report.note_list("held", (inherited.len() < count).then_some(reason));
        }
        if let Some(trash) = trash::for_job(job, guarded).await? {
            for (id, batch) in inherited.iter_mut().filter(|(_, batch)| batch.trash.is_none()) {
                job.journal.give_trash(*id, &trash).await?;
                batch.trash = Some(trash.clone());
            }
        }
        Ok(Deleter {
            job,
            guarded,
            head: guarded.table.clone(),
            live,
            live_is_whole: false,
            saved,
            open: inherited.into_iter().map(|(id, batch)| OpenBatch { id, batch, is_inherited: true }).collect(),
            undecided_outputs,
            done: Vec::new(),
            failures: Failures::default(),
        })
    }

    pub(crate) fn open_batches(&self) -> impl Iterator<Item = &Batch> {
        self.open.iter().map(|open| &open.batch)
    }

    pub(crate) fn backlog(&self) -> usize {
        self.open_batches().map(|batch| batch.unsettled().count()).sum()
    }

    /// Each file and snapshot is on record once, so that the totals count it once.
    pub(crate) fn leave_out_what_is_on_record(&self, plan: &mut Plan) {
        let recorded: HashSet<&Place> = self
            .open_batches()
            .flat_map(Batch::unsettled)
            .map(|(_, entry)| &entry.place)
            .chain(&self.undecided_outputs)
            .collect();
        if !recorded.is_empty() {
            plan.files.retain(|file| !recorded.contains(&file.place));
        }
        for removal in self.open_batches().map(|batch| &batch.removal) {
            plan.removal.snapshot_ids.retain(|id| !removal.snapshot_ids.contains(id));
            plan.removal.ref_names.retain(|name| !removal.ref_names.contains(name));
        }
    }

    pub(crate) async fn record(&mut self, batch: Batch) -> Result<()> {
        let id = self.job.journal.record(&batch, false).await?;
        self.job.report.advance(0);
        self.open.push_back(OpenBatch { id, batch, is_inherited: false });
        Ok(())
    }

    /// No commit of this job may still be undecided.
    pub(crate) async fn finish_batches(&mut self) -> Result<()> {
        if self.job.catalog.may_drop_new_refs() && self.open_batches().any(|batch| !batch.removal.is_empty()) {
            self.check_refs().await?;
        }
        while let Some(open) = self.open.pop_front() {
            self.finish_batch(open).await?;
        }
        Ok(())
    }

    /// Checks what went against the head as it is now, whatever `outcome` was, and then empties lapsed trash.
    pub(crate) async fn close(mut self, outcome: Result<()>) -> Result<()> {
        if !self.done.is_empty() && !matches!(outcome, Err(Error::Damage(_))) {
            match self.catch_up().await {
                Err(error) if outcome.is_ok() || matches!(error, Error::Damage(_)) => return Err(error),
                _ => {}
            }
        }
        outcome?;
        if self.head.metadata_file != self.guarded.table.metadata_file {
            // Only so that lists show the table as it now is. The work is done, whatever the answer.
            let _ = open_table(self.job, &self.head).await;
        }
        if self.saved.is_none() {
            self.empty_lapsed_trash().await?;
        }
        self.failures.into_result("deleted")
    }

    /// If a commit has dropped a new ref, or may have, keeps every file of every expiry that is on record.
    async fn check_refs(&mut self) -> Result<()> {
        self.get_ready().await?;
        let mut verdict = Verdict::NoneLost;
        for batch in self.open_batches() {
            verdict = match (verdict, lost_refs::check(&self.head, batch).await?) {
                (worse @ Verdict::Lost(_), _) | (worse, Verdict::NoneLost) | (_, worse) => worse,
            };
        }
        let (note, outcome) = match verdict {
            Verdict::NoneLost => return Ok(()),
            Verdict::Unknown => ("unverified", Ok(())),
            Verdict::Lost(error) => ("lost-ref", Err(error)),
        };
        // The first batch shows the loss, so it is settled last, in case this job dies on the way.
        for OpenBatch { id, batch, .. } in self.open.iter().rev().filter(|open| open.batch.is_expiry()) {
            let outcomes = batch.unsettled().map(|(index, _)| Outcome::new(index, State::Kept, note)).collect();
            let snapshots_expired = self.expired_of(batch);
            self.job.journal.settle(*id, Settlement { outcomes, snapshots_expired, trash_emptied: false }).await?;
        }
        self.open.retain(|open| !open.batch.is_expiry());
        outcome
    }

    /// How many of a batch's snapshots the head no longer has.
    fn expired_of(&self, batch: &Batch) -> usize {
        let doomed = &batch.removal.snapshot_ids;
        let snapshots = self.head.metadata.snapshots.iter().map(|snapshot| snapshot.snapshot_id);
        doomed.len() - snapshots.filter(|id| doomed.contains(id)).collect::<HashSet<_>>().len()
    }

    async fn finish_batch(&mut self, OpenBatch { id, mut batch, is_inherited }: OpenBatch) -> Result<()> {
        let in_plan = |entry: &Entry| self.saved.is_none_or(|saved| saved.covers(entry));
        let mut candidates: Vec<_> = batch
            .unsettled()
            .filter(|(_, entry)| in_plan(entry))
            .map(|(index, entry)| (index, entry, Observation::JustRecorded))
            .collect();
        let has_orphans = candidates.iter().any(|(_, entry, _)| entry.kind.is_orphan());
        let unbroken = loop {
            let permit = Permit::wait(self.job).await?;
            if has_orphans {
                self.guarded.confirm_neighbours(self.job, &self.head).await?;
            }
            if is_inherited {
                self.look_again(&mut candidates).await?;
            }
            if let Some(unbroken) = self.catch_up_under(permit).await? {
                break unbroken;
            }
        };
        // An earlier attempt's commit was based on a version no newer than the one that this job first saw.
        let commit_may_land = self.job.catalog.may_still_land(&self.guarded.table, &self.head);
        let lost: Vec<usize> = (candidates.iter())
            .filter(|(_, entry, observation)| matches!(observation, Observation::Gone) && self.live.needs(&entry.place))
            .map(|(index, ..)| *index)
            .collect();
        if !lost.is_empty() {
            return Err(put_back(self.job, &self.head, id, &mut batch, &lost).await.into_error());
        }

        let cutoff_ms = has_orphans.then(|| self.guarded.orphan_cutoff_ms(self.job)).transpose()?;
        let (cleared, mut outcomes) = cleared::check(&batch, &candidates, &self.live, commit_may_land, cutoff_ms);
        self.job.report.advance(candidates.len());
        outcomes.extend(cleared::remove(self.job, cleared, unbroken, &mut self.failures).await?);
        let snapshots_expired = self.expired_of(&batch);
        if outcomes.is_empty() && snapshots_expired == 0 && (commit_may_land || !batch.entries.is_empty()) {
            return Ok(());
        }
        for outcome in &outcomes {
            batch.entries[outcome.index].state = outcome.state;
        }
        self.done.push(Done::new(id, batch));
        Ok(self.job.journal.settle(id, Settlement { outcomes, snapshots_expired, trash_emptied: false }).await?)
    }

    /// An earlier job recorded these files, perhaps long ago and under other guards.
    async fn look_again(&self, candidates: &mut [(usize, &Entry, Observation)]) -> Result<()> {
        let stats = self.job.storage.stat(candidates.iter().map(|(_, entry, _)| entry.place.clone()).collect()).await?;
        let mut refusal = Refusal::default();
        for ((_, entry, observation), stat) in candidates.iter_mut().zip(stats) {
            *observation = stat.map_or(Observation::Gone, Observation::There);
            if stat.is_some() && self.job.storage.has_delete_tags(&entry.place).await? {
                *observation = Observation::Gone;
            } else if stat.is_some()
                && entry.kind.is_orphan()
                && self.guarded.is_anothers(&entry.place, entry.kind == Kind::OrphanMetadata, &mut refusal).await?
            {
                *observation = Observation::Anothers;
            }
        }
        refusal.into_result(&self.guarded.settings)
    }

    async fn get_ready(&mut self) -> Result<Unbroken> {
        loop {
            if let Some(unbroken) = self.catch_up_under(Permit::wait(self.job).await?).await? {
                return Ok(unbroken);
            }
        }
    }

    /// `None` if the lease has lapsed meanwhile: a writer may have committed since the head was read.
    async fn catch_up_under(&mut self, permit: Permit) -> Result<Option<Unbroken>> {
        for _ in 0..CATCH_UPS {
            if !self.catch_up().await? {
                break;
            }
        }
        Ok(permit.unbroken(self.job))
    }

    /// Makes `live` cover the catalog's true head, and fails loudly if that head needs a file that has gone.
    /// Says whether the head had moved.
    async fn catch_up(&mut self) -> Result<bool> {
        let has_moved = !self.job.catalog.is_head(&self.head).await?;
        if self.live_is_whole && !has_moved {
            return Ok(false);
        }
        self.live_is_whole = false;
        if has_moved {
            self.head = reload(self.job, &self.head).await?;
        }
        // Its own report, so that the job's stage goes on showing the deletes.
        let added = self.live.add_table(&self.head, &Report::default()).await;
        put_back::check(self.job, &self.head, &self.live, &added, &mut self.done).await?;
        added?;
        self.live_is_whole = true;
        Ok(has_moved)
    }

    async fn empty_lapsed_trash(&mut self) -> Result<()> {
        for (id, mut batch) in self.job.journal.read(Selection::LapsedTrash(&self.guarded.table)).await? {
            let unbroken = self.get_ready().await?;
            let is_needed = |entry: &Entry| entry.state == State::Trashed && self.live.needs(&entry.place);
            let needed: Vec<usize> =
                (0..batch.entries.len()).filter(|index| is_needed(&batch.entries[*index])).collect();
            if !needed.is_empty() {
                return Err(put_back(self.job, &self.head, id, &mut batch, &needed).await.into_error());
            }
            if let Some(reason) = self.guarded.damage_hold()? {
                self.job.report.note("held", reason);
                continue;
            }
            let mut outcomes =
                cleared::remove(self.job, cleared::check_lapsed(&batch), unbroken, &mut self.failures).await?;
            let has_gone = |outcome: &Outcome| matches!(outcome.state, State::Purged | State::Tagged);
            let trash_emptied = outcomes.iter().all(has_gone);
            let was_trashed =
                |index: usize| batch.entries.get(index).is_some_and(|entry| entry.state == State::Trashed);
            outcomes.retain(|outcome| has_gone(outcome) && was_trashed(outcome.index));
            trash::tidy(self.job, &batch).await;
            self.job.journal.settle(id, Settlement { outcomes, snapshots_expired: 0, trash_emptied }).await?;
            self.job.report.advance(0);
        }
        Ok(())
    }
}
