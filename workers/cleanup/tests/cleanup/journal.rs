//! A journal in memory, so that its calls can fail at will. The store's own tests cover the real one.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use icesweep_cleanup::Journal;
use icesweep_cleanup::journal::{
    Batch, BatchId, Freshness, Health, JournalError, Neighbour, Selection, Settlement, State, Surroundings, Trash,
};
use icesweep_lake::{Place, Table};

use crate::faults::{Fault, Hook};
use crate::guests::Guests;

#[derive(Default)]
pub struct Record {
    pub rows: Vec<Row>,
    pub snapshots_expired: usize,
    pub trash_has_lapsed: bool,
    /// Every report of damage, in order.
    pub health: Vec<Health>,
    /// While this is set, a permit has to wait.
    pub lease_has_lapsed: bool,
    pub lease_term: u64,
}

pub struct Row {
    pub batch: Batch,
    was_settled: bool,
    has_trash: bool,
}

impl Row {
    pub fn is_open(&self) -> bool {
        !self.was_settled || self.batch.entries.iter().any(|entry| entry.state.is_unsettled())
    }
}

impl Record {
    pub fn files_in(&self, wanted: impl Fn(State) -> bool) -> Vec<&Place> {
        let entries = self.rows.iter().flat_map(|row| &row.batch.entries);
        entries.filter(|entry| wanted(entry.state)).map(|entry| &entry.place).collect()
    }
}

pub struct MemoryJournal {
    pub record: Arc<Mutex<Record>>,
    pub guests: Arc<Mutex<Guests>>,
    pub hook: Hook,
}

impl MemoryJournal {
    async fn call<T>(&self, name: &'static str, work: impl FnOnce(&mut Record) -> T) -> Result<T, JournalError> {
        let fault = self.hook.at(name).await;
        let result =
            matches!(fault, Fault::None | Fault::Repeat | Fault::After).then(|| work(&mut self.record.lock().unwrap()));
        result.filter(|_| fault != Fault::After).ok_or(JournalError::Stopped)
    }
}

#[async_trait]
impl Journal for MemoryJournal {
    async fn open_table(&self, _: &Table, _: &[Place]) -> Result<Vec<Neighbour>, JournalError> {
        unreachable!("the surroundings include them")
    }

    async fn surroundings(&self, _: &Table, _: &[Place]) -> Result<Surroundings, JournalError> {
        self.call("open", |_| self.guests.lock().unwrap().surroundings()).await
    }

    async fn discover(&self, _: &[Place], _: Freshness, _: &[i64]) -> Result<Vec<String>, JournalError> {
        self.call("discover", |_| self.guests.lock().unwrap().discover()).await.map(|()| Vec::new())
    }

    async fn report_health(&self, _: &Table, health: Health) -> Result<(), JournalError> {
        self.call("health", |record| record.health.push(health)).await
    }

    async fn read(&self, selection: Selection<'_>) -> Result<Vec<(BatchId, Batch)>, JournalError> {
        self.call("recall", |record| {
            let rows = (0..).zip(&record.rows).filter(|(_, row)| match selection {
                Selection::Unsettled(_) => row.is_open(),
                Selection::LapsedTrash(_) => row.has_trash && record.trash_has_lapsed,
                Selection::SourceProcess => true,
            });
            rows.map(|(id, row)| (id, row.batch.clone())).collect()
        })
        .await
    }

    async fn record(&self, batch: &Batch, _: bool) -> Result<BatchId, JournalError> {
        self.call("record", |record| {
            record.rows.push(Row { batch: batch.clone(), was_settled: false, has_trash: false });
            record.rows.len() as i64 - 1
        })
        .await
    }

    async fn settle(&self, id: BatchId, settlement: Settlement) -> Result<(), JournalError> {
        self.call("settle", |record| {
            let row = &mut record.rows[id as usize];
            if !std::mem::replace(&mut row.was_settled, true) {
                record.snapshots_expired += settlement.snapshots_expired;
            }
            row.has_trash = row.batch.trash.is_some() && !settlement.trash_emptied;
            settlement.outcomes.iter().for_each(|outcome| row.batch.entries[outcome.index].state = outcome.state);
        })
        .await
    }

    async fn give_trash(&self, id: BatchId, trash: &Trash) -> Result<(), JournalError> {
        self.call("record", |record| record.rows[id as usize].batch.trash = Some(trash.clone())).await
    }

    async fn permit(&self) -> Result<(), JournalError> {
        if self.record.lock().unwrap().lease_has_lapsed {
            self.call("wait", |record| (record.lease_has_lapsed, record.lease_term) = (false, record.lease_term + 1))
                .await?;
        }
        self.call("permit", |_| ()).await
    }

    fn lease_term(&self) -> Option<u64> {
        let record = self.record.lock().unwrap();
        (!record.lease_has_lapsed).then_some(record.lease_term)
    }
}
