//! The cleanup's journal, kept by the coordinator.

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use async_trait::async_trait;
use icesweep_cleanup::Journal;
use icesweep_cleanup::journal::tasks::Tasks;
use icesweep_cleanup::journal::{
    Batch, BatchId, Freshness, Health, JournalError, Neighbour, Selection, Settlement, Surroundings, Trash,
};
use icesweep_lake::{Place, Table};
use icesweep_proto::time;
use icesweep_proto::v1::read_journal_request::Selection as WireSelection;
use icesweep_proto::v1::{
    AwaitDiscoveryRequest, GiveTrashRequest, JournalRequest, ListUnseenTablesRequest, ListUnseenTablesResponse,
    OpenTableRequest, ReadJournalRequest, Renewal, ReportDamageRequest, ReportTablesRequest, SettleRequest,
    SightTablesRequest, TableReport,
};
use icesweep_runtime::now_ms;
use tokio::time::Instant;

use crate::attempt::Attempt;
use crate::link::Link;
use crate::tasks::RemoteTasks;
use crate::wire;

pub(crate) struct RemoteJournal {
    attempt: Arc<Attempt>,
    link: Link,
    tasks: Option<RemoteTasks>,
    next_sequence: AtomicI32,
}

impl RemoteJournal {
    pub(crate) fn new(attempt: Arc<Attempt>, link: Link, tasks: Option<RemoteTasks>) -> Self {
        RemoteJournal { attempt, link, tasks, next_sequence: AtomicI32::new(1) }
    }

    pub(crate) async fn report_tables(&self, tables: Vec<TableReport>) -> Result<(), JournalError> {
        let request = ReportTablesRequest { lease: Some(self.attempt.lease), tables };
        self.link
            .call(async |mut client| client.report_tables(request.clone()).await)
            .await
            .map_err(|status| self.attempt.refused(&status))?;
        Ok(())
    }

    /// Returns the positions of the tables that must be read.
    pub(crate) async fn sight_tables(&self, tables: &[TableReport]) -> Result<Vec<u32>, JournalError> {
        let request = || SightTablesRequest { lease: Some(self.attempt.lease), tables: tables.to_vec() };
        let response = self.link.call(async |mut client| client.sight_tables(request()).await).await;
        Ok(response.map_err(|status| self.attempt.refused(&status))?.stale)
    }

    pub(crate) async fn unseen_tables(&self, after_table_id: i64) -> Result<ListUnseenTablesResponse, JournalError> {
        let request = ListUnseenTablesRequest { lease: Some(self.attempt.lease), after_table_id };
        let response = self.link.call(async |mut client| client.list_unseen_tables(request).await).await;
        response.map_err(|status| self.attempt.refused(&status))
    }

    async fn read_batches(
        &self,
        selection: WireSelection,
        table: Option<&Table>,
    ) -> Result<Vec<(BatchId, Batch)>, JournalError> {
        let mut request = ReadJournalRequest {
            lease: Some(self.attempt.lease),
            selection: selection.into(),
            table_uuid: table.map(|table| table.metadata.table_uuid.clone()).unwrap_or_default(),
            table_location: table.map(|table| wire::plain(&table.location)).unwrap_or_default(),
            after_batch_id: 0,
            worker_time: Some(time::timestamp(now_ms())),
        };
        let mut batches = Vec::new();
        loop {
            let sent_at = Instant::now();
            let response = self.link.call(async |mut client| client.read_journal(request.clone()).await).await;
            let response = response.map_err(|status| self.attempt.refused(&status))?;
            self.carry_on(sent_at, response.renewal)?;
            let Some(batch) = response.batch else { return Ok(batches) };
            let unreadable = || {
                JournalError::Failed(format!("batch {} is of a kind that this worker does not know", response.batch_id))
            };
            batches.push((response.batch_id, wire::batch_from(batch).ok_or_else(unreadable)?));
            request.after_batch_id = response.batch_id;
            self.attempt.report.advance(0);
        }
    }

    /// Takes in a renewal, and fails if the job must stop.
    fn carry_on(&self, sent_at: Instant, renewal: Option<Renewal>) -> Result<(), JournalError> {
        let renewal = renewal.unwrap_or_default();
        self.attempt.renew(sent_at, time::duration(renewal.ttl), wire::directive(renewal.directive));
        self.attempt.stop_reason().map_or(Ok(()), |_| Err(JournalError::Stopped))
    }
}

#[async_trait]
impl Journal for RemoteJournal {
    async fn open_table(&self, table: &Table, also_swept: &[Place]) -> Result<Vec<Neighbour>, JournalError> {
        Ok(self.surroundings(table, also_swept).await?.neighbours.into_iter().map(|known| known.neighbour).collect())
    }

    async fn surroundings(&self, table: &Table, also_swept: &[Place]) -> Result<Surroundings, JournalError> {
        let request = OpenTableRequest {
            lease: Some(self.attempt.lease),
            table: Some(wire::table_report(table)),
            swept_locations: also_swept.iter().map(wire::plain).collect(),
        };
        let sent_at = Instant::now();
        let response = self.link.call(async |mut client| client.open_table(request.clone()).await).await;
        let response = response.map_err(|status| self.attempt.refused(&status))?;
        self.carry_on(sent_at, response.renewal)?;
        if response.more_neighbours {
            let example = response.neighbours.first().map_or("", |first| first.name.as_str());
            return Err(JournalError::Failed(format!(
                "over 100 known tables, such as {example}, overlap this table's location"
            )));
        }
        Ok(wire::surroundings(response))
    }

    async fn discover(
        &self,
        folders: &[Place],
        freshness: Freshness,
        gone_ids: &[i64],
    ) -> Result<Vec<String>, JournalError> {
        let mut request = AwaitDiscoveryRequest {
            lease: Some(self.attempt.lease),
            folders: folders.iter().map(wire::plain).collect(),
            vanished_table_ids: gone_ids.to_vec(),
            from_now: freshness == Freshness::FromNow,
            ask_time: None,
        };
        loop {
            let sent_at = Instant::now();
            let response = self.link.call(async |mut client| client.await_discovery(request.clone()).await).await;
            let response = response.map_err(|status| self.attempt.refused(&status))?;
            self.carry_on(sent_at, response.renewal)?;
            // A discovery has its own watch for stalls.
            self.attempt.report.advance(0);
            if response.done {
                return Ok(response.gaps);
            }
            request.ask_time = response.ask_time;
        }
    }

    async fn report_health(&self, table: &Table, health: Health) -> Result<(), JournalError> {
        let (damage, pause) = match health {
            Health::Whole => (String::new(), false),
            Health::Damaged(damage) => (damage, false),
            Health::DamagedByCleanup(damage) => (damage, true),
        };
        let table = Some(wire::table_report(table));
        let request = ReportDamageRequest { lease: Some(self.attempt.lease), table, damage, pause };
        let response = self.link.call(async |mut client| client.report_damage(request.clone()).await).await;
        response.map(drop).map_err(|status| self.attempt.refused(&status))
    }

    async fn read(&self, selection: Selection<'_>) -> Result<Vec<(BatchId, Batch)>, JournalError> {
        let (selection, table) = match selection {
            Selection::Unsettled(table) => (WireSelection::Unsettled, Some(table)),
            Selection::LapsedTrash(table) => (WireSelection::LapsedTrash, Some(table)),
            Selection::SourceProcess => (WireSelection::SourceProcess, None),
        };
        self.read_batches(selection, table).await
    }

    async fn names_in_use(&self, table: &Table) -> Result<Vec<Place>, JournalError> {
        let batches = self.read_batches(WireSelection::OfTasks, Some(table)).await?;
        Ok(batches.into_iter().flat_map(|(_, batch)| batch.entries).map(|entry| entry.place).collect())
    }

    fn tasks(&self) -> Option<&dyn Tasks> {
        self.tasks.as_ref().map(|tasks| tasks as _)
    }

    async fn record(&self, batch: &Batch, plan_only: bool) -> Result<BatchId, JournalError> {
        if self.attempt.stop_reason().is_some() {
            return Err(JournalError::Stopped);
        }
        let sequence = self.next_sequence.fetch_add(1, Ordering::Relaxed);
        let request =
            || JournalRequest { lease: Some(self.attempt.lease), sequence, batch: Some(wire::batch(batch)), plan_only };
        let sent_at = Instant::now();
        let response = self.link.call(async |mut client| client.journal(request()).await).await;
        let response = response.map_err(|status| self.attempt.refused(&status))?;
        self.carry_on(sent_at, response.renewal).map(|()| response.batch_id)
    }

    async fn settle(&self, batch_id: BatchId, settlement: Settlement) -> Result<(), JournalError> {
        let request = || SettleRequest {
            lease: Some(self.attempt.lease),
            batch_id,
            outcomes: settlement.outcomes.iter().map(wire::outcome).collect(),
            snapshots_expired: settlement.snapshots_expired as i64,
            trash_emptied: settlement.trash_emptied,
            worker_time: Some(time::timestamp(now_ms())),
        };
        let sent_at = Instant::now();
        let response = self.link.call(async |mut client| client.settle(request()).await).await;
        // A stop takes effect at the next permit, so that the job can still check what it has deleted.
        let _ = self.carry_on(sent_at, response.map_err(|status| self.attempt.refused(&status))?.renewal);
        Ok(())
    }

    async fn give_trash(&self, batch_id: BatchId, trash: &Trash) -> Result<(), JournalError> {
        let request = GiveTrashRequest {
            lease: Some(self.attempt.lease),
            batch_id,
            trash_location: trash.folder.to_string(),
            trash_retention: Some(trash.retention.into()),
        };
        let response = self.link.call(async |mut client| client.give_trash(request.clone()).await).await;
        response.map(drop).map_err(|status| self.attempt.refused(&status))
    }

    async fn permit(&self) -> Result<(), JournalError> {
        self.attempt.may_act().await.then_some(()).ok_or(JournalError::Stopped)
    }

    fn lease_term(&self) -> Option<u64> {
        self.attempt.lease_term()
    }
}
