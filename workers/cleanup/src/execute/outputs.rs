//! The files that a rewrite writes. Each name is on record before its file exists, and a file that no commit names is
//! deleted again: by its own job if that can be sure, and otherwise by a later one.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use icesweep_lake::storage::Disposal;
use icesweep_lake::{Place, Table};

use super::cleared;
use super::pending_snapshots::{Recorded, settle_by_head};
use super::permit::{Permit, Unbroken};
use crate::error::Failures;
use crate::journal::{Batch, BatchId, Entry, Kind, Outcome, Selection, Settlement, State};
use crate::reachability::live::LiveSet;
use crate::safety::{GC_DISABLED, Guarded, reload};
use crate::{Job, Journal, Result};

const NAMES_PER_BATCH: usize = 1_000;

pub(crate) struct Outputs {
    journal: Arc<dyn Journal>,
    table: Arc<Table>,
    state: Mutex<Reserved>,
}

#[derive(Default)]
struct Reserved {
    batches: Recorded,
    committed: HashSet<Place>,
    /// Set once a commit's outcome has been unknown. Only the table can then say which files it names.
    is_in_doubt: bool,
}

impl Outputs {
    pub(crate) fn new(job: &Job, table: Arc<Table>) -> Self {
        Outputs { journal: job.journal.clone(), table, state: Mutex::default() }
    }

    /// Files may be written at these places once it returns.
    pub(crate) async fn reserve(&self, places: &[Place]) -> Result<()> {
        for places in places.chunks(NAMES_PER_BATCH) {
            let entries = places.iter().map(|place| Entry::new(place.clone(), 0, Kind::Reserved)).collect();
            let batch = Batch::of(&self.table, entries);
            let id = self.journal.record(&batch, false).await?;
            self.state().batches.push((id, batch));
        }
        Ok(())
    }

    pub(crate) fn note_committed(&self, places: impl IntoIterator<Item = Place>) {
        self.state().committed.extend(places);
    }

    pub(crate) fn doubt(&self) {
        self.state().is_in_doubt = true;
    }

    pub(crate) fn is_in_doubt(&self) -> bool {
        self.state().is_in_doubt
    }

    /// Deletes what was not committed. Nothing may still be writing.
    pub(crate) async fn close(&self, job: &Job, guarded: &Guarded) -> Result<()> {
        let Reserved { batches, committed, is_in_doubt } = std::mem::take(&mut *self.state());
        if !is_in_doubt {
            discard(job, batches, |file| committed.contains(file), || Some(Unbroken::NEVER_COMMITTED), None).await?;
        }
        // A commit of ours decides those that earlier attempts left open.
        recover(job, guarded).await.map(drop)
    }

    /// Ends a task, which commits nothing itself. It deletes all but `results`, and says where those are on record.
    pub(crate) async fn hand_over(&self, job: &Job, results: &HashSet<&Place>) -> Result<Vec<(BatchId, usize)>> {
        let (mut batches, mut pending) = (std::mem::take(&mut self.state().batches), Vec::new());
        for (id, batch) in &mut batches {
            for (index, entry) in batch.entries.iter_mut().enumerate().filter(|(_, one)| results.contains(&one.place)) {
                // Only in this copy, so that it is passed over below.
                entry.state = State::Released;
                pending.push((*id, index));
            }
        }
        batches.retain(|(_, batch)| batch.unsettled().next().is_some());
        discard(job, batches, |_| false, || Some(Unbroken::NEVER_COMMITTED), None).await.map(|()| pending)
    }

    fn state(&self) -> MutexGuard<'_, Reserved> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Takes names that a task has handed over off the record, once the table has their files.
pub(crate) async fn release(job: &Job, names: &[(BatchId, usize)]) -> Result<()> {
    for own in names.chunk_by(|one, other| one.0 == other.0) {
        let outcomes = own.iter().map(|(_, index)| Outcome::new(*index, State::Released, "")).collect();
        job.journal.settle(own[0].0, Settlement { outcomes, ..Settlement::default() }).await?;
        job.report.advance(0);
    }
    Ok(())
}

/// Settles what rewrites have left, and deletes their files unless the table names them or still may.
///
/// A rewrite records its snapshot before it sends it. So once none is undecided, the head is the last word. Until
/// then it returns their names, which no sweep may take either.
pub(crate) async fn recover(job: &Job, guarded: &Guarded) -> Result<HashSet<Place>> {
    let mut left = job.journal.read(Selection::Unsettled(&guarded.table)).await?;
    left.retain(|(_, batch)| batch.is_of_rewrite());
    let (pending, reserved): (Recorded, Recorded) = left.into_iter().partition(|(_, batch)| batch.succession.is_some());
    if pending.is_empty() && reserved.is_empty() {
        return Ok(HashSet::new());
    }
    let permit = Permit::wait(job).await?;
    // After the journal was read, since a rewrite through another catalog may be newer than this job's version.
    let head = reload(job, &guarded.table).await?;
    if !settle_by_head(job, pending, &head).await?.is_empty() || reserved.is_empty() {
        return Ok(reserved.into_iter().flat_map(|(_, batch)| batch.entries).map(|entry| entry.place).collect());
    }
    let mut live = LiveSet::empty(job, &head)?;
    match live.add_table(&head, &job.report).await.and(live.add_divergent(guarded.divergent(), &job.report).await) {
        // What cannot be read may name them.
        Err(error) if error.damaged_file().is_some() => return Ok(HashSet::new()),
        other => other?,
    }
    let hold = (!job.settings(&head).gc_enabled()?).then_some(GC_DISABLED);
    discard(job, reserved, |file| live.hold_on(file).is_some(), || permit.unbroken(job), hold).await?;
    Ok(HashSet::new())
}

/// With a `hold`, files that would go are left to a sweep instead.
async fn discard(
    job: &Job,
    batches: Recorded,
    is_named: impl Fn(&Place) -> bool,
    unbroken: impl Fn() -> Option<Unbroken>,
    hold: Option<&str>,
) -> Result<()> {
    let mut failures = Failures::default();
    for (id, batch) in batches {
        let unnamed: Vec<_> = batch.unsettled().filter(|(_, entry)| !is_named(&entry.place)).collect();
        let stats = job.storage.stat(unnamed.iter().map(|(_, entry)| entry.place.clone()).collect()).await?;
        let (mut outcomes, mut settled) = (Vec::new(), HashSet::new());
        for ((index, entry), stat) in unnamed.into_iter().zip(stats) {
            let is_forbidden = stat.is_some() && job.storage.disposal(&entry.place).await? == Disposal::Forbidden;
            outcomes.push(match (stat, hold.or(is_forbidden.then_some("the catalog forbids deletes"))) {
                (None, _) => Outcome::new(index, State::Released, ""),
                (Some(_), Some(reason)) => Outcome::new(index, State::Kept, reason),
                (Some(_), None) => continue,
            });
            settled.insert(index);
        }
        let rest = batch.unsettled().filter(|(index, _)| !settled.contains(index));
        let (cleared, released) = cleared::check_outputs(rest, &is_named);
        let Some(unbroken) = unbroken() else { break };
        outcomes.extend(cleared::remove(job, cleared, unbroken, &mut failures).await?.into_iter().chain(released));
        job.journal.settle(id, Settlement { outcomes, ..Settlement::default() }).await?;
        job.report.advance(0);
    }
    failures.into_result("deleted")
}
