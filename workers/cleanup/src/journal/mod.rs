//! The record that a job keeps with its coordinator.
//!
//! A batch is recorded before any of its files is touched, and settled afterwards. Unsettled batches belong to the
//! table, not to the job: whichever job comes next checks them afresh and finishes them.

mod failure;
pub(crate) mod files;
pub(crate) mod keep_reason;
pub(crate) mod plan;
mod record;
pub(crate) mod report;
mod surroundings;
pub mod tasks;

use async_trait::async_trait;
use icesweep_lake::{Place, Table};

pub use self::failure::JournalError;
pub use self::record::{Batch, BatchId, Entry, Kind, Outcome, PendingSnapshot, Rows, Settlement, State, Trash};
pub use self::surroundings::{Fate, FormerTable, Freshness, Health, KnownTable, LastSeen, Neighbour, Surroundings};
use self::tasks::Tasks;

#[deprecated(note = "renamed to `PendingSnapshot`")]
pub type Succession = PendingSnapshot;

#[async_trait]
pub trait Journal: Send + Sync {
    /// Says what the job found, and returns the known tables that were last seen at, above or below its location
    /// or one of the other folders that it sweeps.
    async fn open_table(&self, table: &Table, also_swept: &[Place]) -> Result<Vec<Neighbour>, JournalError>;

    /// The same, with all else that is on record about the table and its folders.
    async fn surroundings(&self, table: &Table, also_swept: &[Place]) -> Result<Surroundings, JournalError> {
        let known = |neighbour| KnownTable { neighbour, last_seen: LastSeen::default() };
        let neighbours = self.open_table(table, also_swept).await?.into_iter().map(known).collect();
        Ok(Surroundings { neighbours, ..Surroundings::default() })
    }

    /// Waits for a discovery of each catalog that may keep files in the stores of `folders`, and returns what those
    /// missed. `gone_ids` are the neighbours that were not found. A journal that knows no catalog has nothing to do.
    async fn discover(&self, _folders: &[Place], _: Freshness, _gone_ids: &[i64]) -> Result<Vec<String>, JournalError> {
        Ok(Vec::new())
    }

    async fn report_health(&self, _: &Table, _: Health) -> Result<(), JournalError> {
        Ok(())
    }

    async fn read(&self, selection: Selection<'_>) -> Result<Vec<(BatchId, Batch)>, JournalError>;

    /// The names that the tasks of running rewrites have reserved. [`Self::read`] gives none of their batches.
    async fn names_in_use(&self, _: &Table) -> Result<Vec<Place>, JournalError> {
        Ok(Vec::new())
    }

    /// `None` if the job has to do all its work itself.
    fn tasks(&self) -> Option<&dyn Tasks> {
        None
    }

    /// Puts files on record as about to be deleted, or as a saved plan.
    async fn record(&self, batch: &Batch, plan_only: bool) -> Result<BatchId, JournalError>;

    async fn settle(&self, batch: BatchId, settlement: Settlement) -> Result<(), JournalError>;

    /// Sends the files of a batch that was recorded without a trash to this one.
    async fn give_trash(&self, batch: BatchId, trash: &Trash) -> Result<(), JournalError>;

    /// Returns once the job may change the table: it holds a lease that it can trust, and nobody has stopped it.
    async fn permit(&self) -> Result<(), JournalError>;

    /// A number that stays the same for as long as the job may change the table without a break. `None` while
    /// [`Self::permit`] would wait or fail. The default is for a lease that cannot lapse.
    fn lease_term(&self) -> Option<u64> {
        Some(0)
    }
}

#[derive(Clone, Copy)]
pub enum Selection<'a> {
    Unsettled(&'a Table),
    LapsedTrash(&'a Table),
    /// Those of the process whose plan is applied or whose files are restored.
    SourceProcess,
}
