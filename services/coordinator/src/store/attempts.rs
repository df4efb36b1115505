//! What a running attempt may do. Each write first proves that the attempt still holds its table.

use icesweep_proto::v1::process::Status;
use icesweep_proto::v1::{Directive, JobPulse, Lease, OpenTableResponse, Renewal, TableReport};
use icesweep_settings::duration::millis;
use sea_orm::sea_query::Expr;

use super::entity::process;
use super::table_tx::{TableTx, status_of};
use super::{Parameters, Store, damage, journal, sightings, tables};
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
        let holds_table = !lease.errand && tx.lock.is_held_by(lease.job_id, lease.attempt);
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
        let key = journal::table_key(&report.uuid, &report.location);
        let (table_id, renewal) = if lease.errand {
            let saved = self.report_tables(lease, std::slice::from_ref(report)).await?;
            (saved.first().copied().unwrap_or_default(), self.renewal(Directive::Unspecified))
        } else {
            let AttemptTx { mut tx, renewal, .. } = self.begin_attempt(lease).await?;
            let table_id = tx.lock.table_id;
            if let Some(table) = tables::find(&tx.db, table_id).await? {
                sightings::save(&tx.db, vec![(table, report)], tx.now).await?;
            }
            tx.update_process(lease.job_id, [(process::Column::TableKey, Expr::val(&key))]);
            tx.commit().await?;
            (table_id, renewal)
        };
        let folders: Vec<&str> = [&report.location].into_iter().chain(also_swept).map(String::as_str).collect();
        let damage = damage::of_tables(&self.database, vec![key]).await?.into_values().map(|row| row.description);
        let neighbours = self.neighbours(table_id, &folders).await?;
        Ok(OpenTableResponse { renewal: Some(renewal), damage: damage.collect(), ..neighbours })
    }
}
