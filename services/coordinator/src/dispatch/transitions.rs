//! Moves processes from one status to the next, and tells the scheduler and the telemetry.

use icesweep_proto::fit_message;
use icesweep_runtime::jitter;
use icesweep_settings::Properties;
use icesweep_settings::duration::millis;
use sea_orm::sea_query::{Expr, ExprTrait};

use crate::db::clock;
use crate::db::entity::process;
use crate::db::pool::Db;
use crate::db::queries::processes::status_of;
use crate::db::queries::{tables, tasks};
use crate::db::table_tx::{self, Locks, Tx};
use crate::dispatch::summary::Summary;
use crate::dispatch::telemetry::{self, Step};
use crate::error::Result;
use crate::model::parameters::Parameters;
use crate::model::process::Status;
use crate::model::retry::{self, Next};
use crate::model::schedule::Ending;
use crate::scheduler::schedules;

/// What has happened to processes in one transaction, which must then be committed through [`Self::commit`].
pub(crate) struct Transitions<'a> {
    db: &'a Db,
    /// For the scheduler, which hears of them inside the transaction.
    endings: Vec<Ending>,
    /// For the telemetry, which hears of them only once they are committed.
    steps: Vec<Step>,
}

impl<'a> Transitions<'a> {
    pub(super) fn new(db: &'a Db) -> Self {
        Transitions { db, endings: Vec::new(), steps: Vec::new() }
    }

    /// Moves on a process that no attempt holds. `failure` is empty unless something went wrong.
    pub(super) async fn advance(
        &mut self,
        tx: &mut Tx<impl Locks>,
        row: &process::Model,
        next: Next,
        failure: &str,
    ) -> Result<()> {
        let next = next.for_process(status_of(row), row.retry_number);
        let status = next.status();
        let mut values = vec![(process::Column::Status, Expr::val(status.name()))];
        if !failure.is_empty() || status == Status::Success {
            let message = Some(fit_message(failure)).filter(|message| !message.is_empty());
            values.push((process::Column::FailMessage, Expr::val(message)));
        }
        match next {
            Next::Finish(_) => {
                values.push((process::Column::FinishTime, clock::timestamp(&tx.conn, tx.now)));
                self.endings.extend(ending(row, status));
                if row.is_rewrite() {
                    tasks::close(&tx.conn, row.process_id, tx.now).await?;
                }
            }
            Next::Requeue => {}
            Next::RetryNow | Next::RetryLater => {
                values.push((process::Column::RetryNumber, Expr::col(process::Column::RetryNumber).add(1)));
            }
        }
        if next == Next::RetryLater {
            let backoff = jitter(retry::backoff(self.db.timings.retry_backoff, row.retry_number));
            values.push((process::Column::ReadyAt, Expr::val(tx.now + millis(backoff))));
        }
        if !failure.is_empty() {
            let (process, table_id, action) = (row.process_id, row.table_id, row.process_type.as_str());
            let table = tables::find(&tx.conn, table_id).await?.map(|table| table.name());
            let (status, trace, error) = (status.name(), row.span().trace_id(), fit_message(failure));
            tracing::warn!(%process, table_id, table, action, status, trace, error, "attempt failed");
        }
        self.steps.push(Step::new(row, next, tx.now));
        tx.update_process(row.process_id, values);
        Ok(())
    }

    /// `None` unless the process has just finished, and in a way that matters to its table's schedules.
    pub(super) fn ending_of(&mut self, process_id: i64) -> Option<&mut Ending> {
        self.endings.last_mut().filter(|ending| ending.process_id == process_id)
    }

    /// Writes what has happened so far, with its effect on schedules.
    pub(super) async fn flush(&mut self, tx: &mut Tx<impl Locks>) -> Result<()> {
        tx.flush().await?;
        schedules::note_endings(&tx.conn, &std::mem::take(&mut self.endings), tx.now).await
    }

    pub(super) async fn commit(mut self, mut tx: Tx<impl Locks>) -> Result<()> {
        self.flush(&mut tx).await?;
        tx.commit().await?;
        telemetry::publish(self.db, self.steps).await;
        Ok(())
    }
}

/// `None` for a process that cannot have changed its table.
fn ending(row: &process::Model, status: Status) -> Option<Ending> {
    let parameters = row.parameters().ok().filter(Parameters::deletes)?;
    Some(Ending {
        process_id: row.process_id,
        table_id: row.table_id,
        process_type: parameters.action.process_type(),
        status,
        scheduled: row.scheduled,
        is_typical: parameters.settings.is_empty(),
        missed_its_window: false,
        idle: None,
    })
}

pub(super) fn add_notes(tx: &mut Tx<impl Locks>, row: &process::Model, notes: &Properties) {
    let mut summary = Summary::of(row);
    summary.add_notes(notes);
    tx.update_process(row.process_id, [(process::Column::Summary, Expr::val(summary.into_json()))]);
}

/// A process that holds its table ends when its worker has heard and stopped. Any other ends at once: tasks change no table.
pub(crate) async fn cancel(db: &Db, process_id: i64) -> Result<()> {
    let (mut tx, row) = table_tx::lock_process(db, process_id).await?;
    if status_of(&row).is_finished() {
        return Ok(());
    }
    let mut transitions = Transitions::new(db);
    if tx.lock.process_id == Some(process_id) {
        tx.update_process(process_id, [(process::Column::Status, Expr::val(Status::Canceling.name()))]);
    } else {
        transitions.advance(&mut tx, &row, Next::Finish(Status::Canceled), "").await?;
    }
    transitions.commit(tx).await
}
