//! `restore`: copies an earlier process's files back from the trash.
//!
//! It does not load the table, which may be unreadable without them. A copy is dated now, and that holds it from
//! sweeps for the orphan age.

use icesweep_lake::storage::Transfer;

use crate::error::Failures;
use crate::execute::trash;
use crate::journal::files::Tally;
use crate::journal::{Batch, BatchId, Outcome, Selection, Settlement, State};
use crate::{Error, Job, Phase, Result};

#[derive(Default)]
struct Restoration {
    restored: Tally,
    /// Files that the trash once had and has no more.
    gone: u64,
    failures: Failures,
}

pub(crate) async fn run(job: &Job) -> Result<()> {
    let batches = job.journal.read(Selection::SourceProcess).await?;
    job.report.begin_in(Phase::Restore, "restoring files", batches.iter().map(|(_, batch)| batch.entries.len()).sum());
    let mut restoration = Restoration::default();
    for (id, batch) in batches.iter().filter(|(_, batch)| batch.trash.is_some()) {
        job.journal.permit().await?;
        restoration.restore_batch(job, *id, batch).await?;
        restore_metadata(job, batch).await?;
        job.report.advance(batch.entries.len());
        job.report.note("files-restored", restoration.restored.files);
        job.report.note("bytes-restored", restoration.restored.bytes);
    }
    restoration.failures.into_result("restored")?;
    match restoration.gone {
        0 => Ok(()),
        gone => Err(Error::Refused(format!("{gone} of the files are no longer in the trash; the others are back"))),
    }
}

impl Restoration {
    async fn restore_batch(&mut self, job: &Job, id: BatchId, batch: &Batch) -> Result<()> {
        // An unsettled file may have moved just before a crash.
        let was_taken = |index: &usize| !matches!(batch.entries[*index].state, State::Kept | State::Deleted);
        let indexes: Vec<usize> = (0..batch.entries.len()).filter(was_taken).collect();
        let mut outcomes = Vec::new();
        for (index, result) in indexes.iter().zip(trash::copy_back(job, batch, &indexes).await) {
            let entry = &batch.entries[*index];
            match result {
                Ok(true) => {
                    self.restored.add(entry.size);
                    outcomes.push(Outcome::new(*index, State::Restored, ""));
                }
                Ok(false) if entry.state.is_unsettled() => outcomes.push(Outcome::new(*index, State::Kept, "restored")),
                Ok(false) => self.gone += 1,
                Err(error) => drop(self.failures.note(error)),
            }
        }
        Ok(job.journal.settle(id, Settlement { outcomes, ..Settlement::default() }).await?)
    }
}

/// The name is neither `vN` nor logged, so no catalog takes the file for a version of the table.
async fn restore_metadata(job: &Job, batch: &Batch) -> Result<()> {
    let Some((copy, base)) = trash::metadata_copy(batch).zip(batch.base_metadata.as_ref()) else { return Ok(()) };
    let extension = if base.name().contains(".gz") { ".gz.metadata.json" } else { ".metadata.json" };
    let target = base.parent().join(&format!("restored-{}{extension}", job.process_id));
    for result in job.storage.copy_files(vec![(copy, target.clone())]).await {
        if result? != Transfer::NoSource {
            job.report.note("metadata-file", &target);
            job.report.note(
                "next-step",
                format!(
                    "the table's history is unchanged; to read the expired snapshots, register the earlier metadata \
                     as a second table, and drop that without purging when you are done. Spark: CALL \
                     system.register_table('db.before', '{target}'). PyIceberg: catalog.register_table('db.before', '{target}')"
                ),
            );
        }
    }
    Ok(())
}
