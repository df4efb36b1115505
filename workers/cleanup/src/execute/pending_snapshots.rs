//! Batches of files that a new snapshot removes from the table or adds to it. They are settled by whether that snapshot landed.

use icesweep_lake::Table;

use crate::journal::{Batch, BatchId, Entry, Kind, Outcome, PendingSnapshot, Settlement, State};
use crate::{Job, Result};

pub(crate) type Recorded = Vec<(BatchId, Batch)>;

/// Settles what earlier attempts left, and returns the batches whose snapshot may still land.
pub(crate) async fn settle_by_head(job: &Job, batches: Recorded, head: &Table) -> Result<Recorded> {
    let has_landed = |batch: PendingSnapshot| {
        let is_there = head.metadata.snapshots.iter().any(|snapshot| snapshot.snapshot_id == batch.snapshot_id);
        (is_there || head.metadata.current_snapshot_id != Some(batch.parent_id)).then_some(is_there)
    };
    settle(job, batches, has_landed).await
}

/// Returns the batches about which `has_landed` cannot say.
pub(crate) async fn settle(
    job: &Job,
    batches: Recorded,
    has_landed: impl Fn(PendingSnapshot) -> Option<bool>,
) -> Result<Recorded> {
    let mut undecided = Recorded::new();
    for (id, batch) in batches {
        let Some(landed) = batch.succession.and_then(&has_landed) else {
            undecided.push((id, batch));
            continue;
        };
        let outcome = |(index, file): (usize, &Entry)| match landed {
            true if file.kind == Kind::FoldedData => {
                Outcome::new(index, State::Kept, "its equality deletes were folded")
            }
            true => Outcome::new(index, if file.kind.is_new() { State::Added } else { State::Dropped }, ""),
            false if file.kind.is_of_rewrite() => Outcome::new(index, State::Released, ""),
            false => Outcome::new(index, State::Kept, "another commit came first"),
        };
        let outcomes = batch.unsettled().map(outcome).collect();
        job.journal.settle(id, Settlement { outcomes, ..Settlement::default() }).await?;
        job.report.advance(0);
    }
    Ok(undecided)
}
