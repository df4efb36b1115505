//! What a running attempt may do. Each write first proves that the attempt still holds its table.

use icesweep_proto::v1::attempt::Outcome;
use icesweep_proto::v1::process::Status;
use icesweep_proto::v1::{
    CompleteRequest, Directive, Failure, JobPulse, Lease, OpenTableResponse, Renewal, TableReport,
};
use icesweep_settings::duration::millis;
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter};

use super::entity::{attempt, lock, process};
use super::summary::Summary;
use super::table_tx::{Next, TableTx, status_of};
use super::{Parameters, Scope, Store, journal, pauses, tables};
use crate::error::{Error, Result};

const MAX_STAGE_CHARS: usize = 64;

/// A transaction of the current attempt, whose lease it renews.
pub(super) struct AttemptTx {
    pub tx: TableTx,
    pub process: process::Model,
    pub parameters: Parameters,
    pub renewal: Renewal,
}

impl Store {
    pub(super) async fn begin_attempt(&self, lease: Lease) -> Result<AttemptTx> {
        let (mut tx, process) = match self.lock_process(lease.job_id).await {
            Err(Error::NotFound(_)) => return Err(Error::StaleAttempt(lease)),
            locked => locked?,
        };
        let holds_table = !lease.errand && tx.lock.process_id == Some(lease.job_id) && tx.lock.attempt == lease.attempt;
        let is_running = matches!(status_of(&process), Status::Running | Status::Canceling);
        let parameters = Parameters::parse(&process).ok().filter(|_| holds_table && is_running);
        let parameters = parameters.ok_or(Error::StaleAttempt(lease))?;

        tx.lock.lease_until = Some(tx.now + millis(self.timings.lease_ttl));
        let directive = if status_of(&process) == Status::Canceling {
            Directive::Cancel
        } else if parameters.deletes() && tx.pause().await?.is_some() {
            Directive::Pause
        } else {
            Directive::Unspecified
        };
        Ok(AttemptTx { tx, process, parameters, renewal: self.renewal(directive) })
    }

    pub(super) fn renewal(&self, directive: Directive) -> Renewal {
        Renewal { ttl: Some(self.timings.lease_ttl.into()), directive: directive.into() }
    }

    pub(crate) async fn pulse(&self, pulse: &JobPulse) -> Result<Directive> {
        let lease = pulse.lease.unwrap_or_default();
        if lease.errand {
            return self.pulse_errand(lease, pulse.advanced).await;
        }
        let AttemptTx { mut tx, renewal, .. } = match self.begin_attempt(lease).await {
            Err(Error::StaleAttempt(_)) => return Ok(Directive::Revoked),
            begun => begun?,
        };
        if pulse.advanced {
            tx.lock.advanced_at = tx.now;
        }
        if let Some(progress) = &pulse.progress {
            tx.lock.stage = progress.stage.chars().filter(|c| !c.is_control()).take(MAX_STAGE_CHARS).collect();
            (tx.lock.done, tx.lock.total) = (progress.done, progress.total);
        }
        tx.commit().await?;
        Ok(renewal.directive())
    }

    pub(crate) async fn open_table(
        &self,
        lease: Lease,
        report: &TableReport,
        also_swept: &[String],
    ) -> Result<OpenTableResponse> {
        let (table_id, renewal) = if lease.errand {
            let saved = self.report_tables(lease, std::slice::from_ref(report)).await?;
            (saved.first().copied().unwrap_or_default(), self.renewal(Directive::Unspecified))
        } else {
            let AttemptTx { tx, renewal, .. } = self.begin_attempt(lease).await?;
            let table_id = tx.lock.table_id;
            if let Some(table) = tables::find(&tx.db, table_id).await? {
                table.save(&tx.db, report, tx.now).await?;
            }
            let key = journal::table_key(&report.uuid, &report.location);
            tx.update_process(lease.job_id, [(process::Column::TableKey, Expr::val(key))]).await?;
            tx.commit().await?;
            (table_id, renewal)
        };
        let (neighbours, more_neighbours) =
            self.neighbours(table_id, also_swept.iter().chain([&report.location])).await?;
        Ok(OpenTableResponse { renewal: Some(renewal), neighbours, more_neighbours })
    }

    pub(crate) async fn complete(&self, request: &CompleteRequest) -> Result<()> {
        let lease = request.lease.unwrap_or_default();
        let next = match (request.outcome(), request.failure()) {
            (Outcome::Succeeded, _) => Next::Finish(Status::Success),
            (Outcome::Failed, Failure::Retryable) => Next::RetryLater,
            (Outcome::Failed, _) => Next::Finish(Status::Failed),
            (Outcome::Canceled | Outcome::HandedBack, _) => Next::Requeue,
            _ => return Err(Error::Invalid("outcome must be SUCCEEDED, FAILED, CANCELED or HANDED_BACK".to_owned())),
        };
        if lease.errand {
            return self.complete_errand(request).await;
        }
        let AttemptTx { mut tx, process, .. } = match self.begin_attempt(lease).await {
            Err(Error::StaleAttempt(_)) if self.has_ended_as(lease, request.outcome()).await? => return Ok(()),
            begun => begun?,
        };
        let mut summary = Summary::of(&process);
        summary.add_notes(&request.summary);
        tx.update_process(process.process_id, [(process::Column::Summary, Expr::val(summary.to_json()))]).await?;
        tx.end_attempt(request.outcome(), &request.message).await?;
        let failure = if request.outcome() == Outcome::Failed { request.message.as_str() } else { "" };
        tx.advance(&process, next, failure).await?;
        match request.failure() {
            Failure::NoSuchTable => tables::mark_gone(&tx.db, tables::find(&tx.db, process.table_id).await?).await?,
            Failure::Damage => {
                let reason = format!("process {} removed something that the table needs", process.process_id);
                pauses::set(&tx.db, &Scope::Table(process.table_id), &reason).await?;
            }
            Failure::Retryable | Failure::Unspecified => {}
        }
        tx.commit().await
    }

    /// True if this very completion was recorded before, and only its reply was lost.
    async fn has_ended_as(&self, lease: Lease, outcome: Outcome) -> Result<bool> {
        let row = attempt::Entity::find_by_id((lease.job_id, lease.attempt)).one(&self.database).await?;
        Ok(row.is_some_and(|row| row.outcome.as_deref() == Some(outcome.as_str_name())))
    }

    /// Hands back all that a worker holds, and forgets the worker.
    pub(crate) async fn dismiss_worker(&self, worker_id: &str, reason: &str) -> Result<()> {
        for held in lock::Entity::find().filter(lock::Column::WorkerId.eq(worker_id)).all(&self.database).await? {
            let lease = Lease { job_id: held.process_id.unwrap_or_default(), attempt: held.attempt, errand: false };
            let (outcome, message) = (Outcome::HandedBack.into(), reason.to_owned());
            match self.complete(&CompleteRequest { lease: Some(lease), outcome, message, ..Default::default() }).await {
                Err(Error::StaleAttempt(_)) => {}
                other => other?,
            }
        }
        self.release_errands(Expr::col(super::entity::errand::Column::WorkerId).eq(worker_id)).await?;
        self.forget_worker(worker_id).await
    }
}
