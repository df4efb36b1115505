//! Submitting, reading and cancelling processes.

use icesweep_proto::time::timestamp;
use icesweep_proto::v1::attempt::Outcome;
use icesweep_proto::v1::process::Status;
use icesweep_proto::v1::{Attempt, Process, Progress};
use sea_orm::sea_query::{Expr, Query};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QueryOrder, SqlErr};

use super::entity::{attempt, lock, process};
use super::summary::Summary;
use super::table_tx::{Next, TableTx, status_of};
use super::{Parameters, Store, clock, from_json, pauses, tables, to_json};
use crate::error::{Error, Result};
use crate::gate::Caller;

pub(crate) struct NewProcess {
    pub process_id: i64,
    pub table_id: i64,
    pub parameters: Parameters,
    pub scheduled: bool,
    pub caller: Option<Caller>,
    pub request_id: Option<String>,
    pub foreground_node: Option<String>,
}

impl TableTx {
    pub(super) async fn insert_process(&self, new: &NewProcess) -> Result<()> {
        use process::Column;
        let caller = new.caller.as_ref();
        let (columns, values): (Vec<Column>, Vec<Expr>) = [
            (Column::ProcessId, Expr::val(new.process_id)),
            (Column::TableId, Expr::val(new.table_id)),
            (Column::ExternalProcessIdentifier, Expr::val("")),
            (Column::Status, Expr::val(Status::Pending.as_str_name())),
            (Column::ProcessType, Expr::val(new.parameters.action.process_type())),
            (Column::CreateTime, clock::timestamp(&self.db, self.now)),
            (Column::ProcessParameters, Expr::val(to_json(&new.parameters.to_properties()))),
            (Column::Summary, Expr::val("{}")),
            (Column::ReadyAt, Expr::val(self.now)),
            (Column::Scheduled, Expr::val(new.scheduled)),
            (Column::RequestId, Expr::val(new.request_id.clone())),
            (Column::Requester, Expr::val(caller.map(|caller| caller.name.clone()))),
            (Column::Traceparent, Expr::val(caller.and_then(|caller| Some(caller.span?.to_string())))),
            (Column::ForegroundNode, Expr::val(new.foreground_node.clone())),
        ]
        .into_iter()
        .unzip();
        self.db.execute(Query::insert().into_table(process::Entity).columns(columns).values_panic(values)).await?;
        Ok(())
    }
}

impl Store {
    /// Returns the id of the new process, or of the one that the same request made before.
    pub(crate) async fn submit(&self, new: &NewProcess) -> Result<i64> {
        if let Some(earlier) = self.earlier_submission(new).await? {
            return Ok(earlier);
        }
        let tx = self.lock_table(new.table_id).await?;
        if new.parameters.deletes()
            && let Some(pause) = tx.pause().await?
        {
            return Err(Error::Precondition(pause));
        }
        match tx.insert_process(new).await {
            Ok(()) => tx.commit().await.map(|()| new.process_id),
            Err(Error::Database(cause)) if matches!(cause.sql_err(), Some(SqlErr::UniqueConstraintViolation(_))) => {
                tx.db.rollback().await?;
                self.earlier_submission(new).await?.ok_or(Error::Database(cause))
            }
            Err(error) => Err(error),
        }
    }

    async fn earlier_submission(&self, new: &NewProcess) -> Result<Option<i64>> {
        let Some(request_id) = &new.request_id else { return Ok(None) };
        match process::Entity::find().filter(process::Column::RequestId.eq(request_id)).one(&self.database).await? {
            Some(row) if row.table_id != new.table_id || Parameters::parse(&row).as_ref() != Ok(&new.parameters) => {
                Err(Error::Invalid(format!(
                    "this request_id was used for a different request, by process {}",
                    row.process_id
                )))
            }
            row => Ok(row.map(|row| row.process_id)),
        }
    }

    pub(crate) async fn cancel(&self, process_id: i64) -> Result<()> {
        let (mut tx, row) = self.lock_process(process_id).await?;
        if status_of(&row).is_finished() {
            return Ok(());
        }
        if tx.lock.process_id == Some(process_id) {
            tx.update_process(process_id, [(process::Column::Status, Expr::val(Status::Canceling.as_str_name()))]);
        } else {
            tx.advance(&row, Next::Finish(Status::Canceled), "").await?;
        }
        tx.commit().await
    }

    pub(crate) async fn process_row(&self, process_id: i64) -> Result<process::Model> {
        let row = process::Entity::find_by_id(process_id).one(&self.database).await?;
        row.ok_or_else(|| Error::NotFound(format!("there is no process {process_id}")))
    }

    pub(crate) async fn process(&self, process_id: i64) -> Result<Process> {
        let row = self.process_row(process_id).await?;
        let deletes = Parameters::parse(&row).is_ok_and(|parameters| parameters.deletes());
        let mut process = self.describe(vec![row]).await?.pop().unwrap_or_default();
        if deletes && process.status() == Status::Pending {
            let pause = pauses::covering(&self.database, process.table_id).await?;
            process.progress = pause.map(|stage| Progress { stage, ..Default::default() });
        }
        let attempts = attempt::Entity::find().filter(attempt::Column::ProcessId.eq(process_id));
        let attempts = attempts.order_by_asc(attempt::Column::Attempt).all(&self.database).await?;
        process.attempts = attempts.into_iter().map(describe_attempt).collect();
        Ok(process)
    }

    pub(crate) async fn processes(&self, ids: Vec<i64>) -> Result<Vec<Process>> {
        let rows = process::Entity::find().filter(process::Column::ProcessId.is_in(ids));
        self.describe(rows.order_by_asc(process::Column::ProcessId).all(&self.database).await?).await
    }

    pub(super) async fn describe(&self, rows: Vec<process::Model>) -> Result<Vec<Process>> {
        let table_ids = || rows.iter().map(|row| row.table_id);
        let tables = tables::find_many(&self.database, table_ids()).await?;
        let locks = lock::Entity::find().filter(lock::Column::TableId.is_in(table_ids())).all(&self.database).await?;
        let describe = |row: process::Model| Process {
            process_id: row.process_id,
            table_id: row.table_id,
            table: tables.get(&row.table_id).map(|table| table.name()).unwrap_or_default(),
            status: status_of(&row).into(),
            retry_number: row.retry_number,
            create_time: Some(timestamp(row.create_time.timestamp_millis())),
            finish_time: row.finish_time.map(|time| timestamp(time.timestamp_millis())),
            process_parameters: from_json(row.process_parameters.as_deref()).unwrap_or_default(),
            summary: Summary::of(&row).into_properties(),
            attempts: Vec::new(),
            progress: (locks.iter().find(|lock| lock.process_id == Some(row.process_id))).map(|lock| Progress {
                stage: lock.stage.clone(),
                done: lock.done,
                total: lock.total,
            }),
            scheduled: row.scheduled,
            dry_run: Parameters::parse(&row).is_ok_and(|parameters| parameters.dry_run),
            trace_id: row.span().trace_id(),
            requester: row.requester.unwrap_or_default(),
            fail_message: row.fail_message.unwrap_or_default(),
            process_type: row.process_type,
        };
        Ok(rows.into_iter().map(describe).collect())
    }
}

fn describe_attempt(row: attempt::Model) -> Attempt {
    Attempt {
        number: row.attempt,
        worker_id: row.worker_id,
        start_time: Some(timestamp(row.started_at)),
        end_time: row.ended_at.map(timestamp),
        outcome: row.outcome.as_deref().and_then(Outcome::from_str_name).unwrap_or_default().into(),
        message: row.message.unwrap_or_default(),
    }
}
