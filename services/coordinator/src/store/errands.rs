//! Errands: reads of a lake that a worker makes for the coordinator, which never touches one.
//!
//! They change no table, so they take no table lock and need no reaper: one whose lease has lapsed is simply claimed again.

use icesweep_proto::fit_message;
use icesweep_proto::time::timestamp;
use icesweep_proto::v1::attempt::Outcome;
use icesweep_proto::v1::job::Work;
use icesweep_proto::v1::{CompleteRequest, Directive, Errand, Failure, Job, Lease};
use icesweep_settings::Properties;
use icesweep_settings::duration::millis;
use prost::Message;
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{
    ColumnTrait, ConnectionTrait, DatabaseTransaction, DbErr, EntityTrait, QueryFilter, QueryOrder, QuerySelect,
};

use super::entity::errand;
use super::rules::Rules;
use super::{MAX_RETRIES, Store, clock, discovery, from_json, insert, tables, to_json};
use crate::error::{Error, Result};

/// How long a result waits for whoever asked.
const KEEP_FINISHED_MS: i64 = 600_000;

pub(crate) struct NewErrand<'a> {
    pub errand_id: i64,
    pub kind: Errand,
    /// Catalog, namespace and table.
    pub address: (&'a str, &'a str, &'a str),
    pub settings: Properties,
    pub foreground_node: Option<String>,
}

impl errand::Model {
    pub(super) fn address(&self) -> (&str, &str, &str) {
        (&self.catalog_name, &self.db_name, &self.table_name)
    }

    fn lease(&self) -> Lease {
        Lease { job_id: self.errand_id, attempt: self.attempt, errand: true }
    }
}

pub(super) async fn add(database: &impl ConnectionTrait, new: &NewErrand<'_>, now: i64) -> Result<()> {
    let row = errand::Model {
        errand_id: new.errand_id,
        kind: new.kind.as_str_name().to_owned(),
        catalog_name: new.address.0.to_owned(),
        db_name: new.address.1.to_owned(),
        table_name: new.address.2.to_owned(),
        settings: to_json(&new.settings),
        foreground_node: new.foreground_node.clone(),
        created_at: now,
        ..Default::default()
    };
    insert::<errand::Entity>(database, vec![row]).await
}

/// The unfinished errands of one foreground command, or of none.
pub(super) fn open(foreground_node: Option<&str>) -> sea_orm::Select<errand::Entity> {
    errand::Entity::find().filter(errand::Column::FinishedAt.is_null()).filter(match foreground_node {
        Some(node) => errand::Column::ForegroundNode.eq(node),
        None => errand::Column::ForegroundNode.is_null(),
    })
}

fn is_current(lease: Lease) -> Expr {
    errand::Column::ErrandId
        .eq(lease.job_id)
        .and(errand::Column::Attempt.eq(lease.attempt))
        .and(errand::Column::FinishedAt.is_null())
}

impl Store {
    pub(crate) async fn add_errand(&self, new: &NewErrand<'_>) -> Result<()> {
        add(&self.database, new, clock::now(&self.database).await?).await
    }

    /// How the errand ended, once it has.
    pub(crate) async fn errand_result(&self, errand_id: i64) -> Result<Option<CompleteRequest>> {
        let row = errand::Entity::find_by_id(errand_id).one(&self.database).await?;
        let row = row.ok_or_else(|| Error::NotFound("the catalog was removed while it was being read".to_owned()))?;
        let decode =
            |bytes: Vec<u8>| CompleteRequest::decode(bytes.as_slice()).map_err(|error| DbErr::Type(error.to_string()));
        Ok(row.result.map(decode).transpose()?)
    }

    pub(super) async fn claim_errands(
        &self,
        worker_id: &str,
        capacity: usize,
        running: &[Lease],
        foreground_node: Option<&str>,
    ) -> Result<Vec<Job>> {
        let now = || clock::now_expr(&self.database);
        let is_free = || Expr::col(errand::Column::LeaseUntil).lt(now());
        let rows = open(foreground_node).filter(is_free().or(errand::Column::WorkerId.eq(worker_id)));
        let rows = rows
            .order_by_asc(errand::Column::ErrandId)
            .limit((capacity + running.len()) as u64)
            .all(&self.database)
            .await?;
        let mut jobs = Vec::new();
        for mut row in rows.into_iter().filter(|row| !running.contains(&row.lease())).take(capacity) {
            let was_undelivered = row.worker_id.as_deref() == Some(worker_id);
            if !was_undelivered && row.attempt > MAX_RETRIES {
                let (outcome, message) = (Outcome::Failed.into(), format!("{} workers in a row lost it", row.attempt));
                self.complete_errand(&CompleteRequest {
                    lease: Some(row.lease()),
                    outcome,
                    message,
                    ..Default::default()
                })
                .await?;
                continue;
            }
            if !was_undelivered {
                let taken = (errand::Entity::update_many()
                    .col_expr(errand::Column::Attempt, Expr::val(row.attempt + 1)))
                .col_expr(errand::Column::WorkerId, Expr::val(worker_id))
                .col_expr(errand::Column::LeaseUntil, now().add(millis(self.timings.lease_ttl)))
                .col_expr(errand::Column::AdvancedAt, now())
                .filter(is_current(row.lease()).and(is_free()));
                if taken.exec(&self.database).await?.rows_affected == 0 {
                    continue;
                }
                row.attempt += 1;
            }
            let work = Work::Errand(Errand::from_str_name(&row.kind).unwrap_or_default().into());
            let rules = Rules::load(&self.database, vec![row.address()]).await?;
            match rules.job(row.address(), from_json(Some(&row.settings)).unwrap_or_default(), work) {
                Some(job) => {
                    let claim_time = Some(timestamp(clock::now(&self.database).await?));
                    jobs.push(Job { lease: Some(row.lease()), claim_time, ..job });
                }
                None => _ = errand::Entity::delete_by_id(row.errand_id).exec(&self.database).await?,
            }
        }
        Ok(jobs)
    }

    /// An errand that has stalled is not renewed, so it lapses.
    pub(super) async fn pulse_errand(&self, lease: Lease, advanced: bool) -> Result<Directive> {
        let now = || clock::now_expr(&self.database);
        let renewal = errand::Entity::update_many().filter(is_current(lease));
        let renewal = renewal.col_expr(errand::Column::LeaseUntil, now().add(millis(self.timings.lease_ttl)));
        let renewal = match advanced {
            true => renewal.col_expr(errand::Column::AdvancedAt, now()),
            false => {
                renewal.filter(Expr::col(errand::Column::AdvancedAt).gt(now().sub(millis(self.timings.stall_timeout))))
            }
        };
        if renewal.exec(&self.database).await?.rows_affected > 0 {
            return Ok(Directive::Unspecified);
        }
        self.release_errands(is_current(lease)).await?;
        Ok(Directive::Revoked)
    }

    pub(super) async fn complete_errand(&self, request: &CompleteRequest) -> Result<()> {
        let lease = request.lease.unwrap_or_default();
        if matches!(request.outcome(), Outcome::HandedBack | Outcome::Canceled) {
            return self.release_errands(is_current(lease)).await;
        }
        let (db, row) = match self.begin_errand(lease).await {
            Err(Error::StaleAttempt(_))
                if self.errand_result(lease.job_id).await.is_ok_and(|result| result.is_some()) =>
            {
                return Ok(());
            }
            begun => begun?,
        };
        let now = clock::now(&db).await?;
        let result = CompleteRequest { message: fit_message(&request.message), ..request.clone() };
        (errand::Entity::update_many().col_expr(errand::Column::FinishedAt, Expr::val(now)))
            .col_expr(errand::Column::Result, Expr::val(result.encode_to_vec()))
            .filter(is_current(lease))
            .exec(&db)
            .await?;
        if row.kind == Errand::Discover.as_str_name() {
            discovery::finish(&db, &row, &result, now).await?;
        } else if result.failure() == Failure::NoSuchTable {
            tables::mark_gone(&db, tables::find_at(&db, row.address()).await?).await?;
        }
        Ok(db.commit().await?)
    }

    pub(super) async fn release_errands(&self, which: Expr) -> Result<()> {
        let released = errand::Entity::update_many().col_expr(errand::Column::WorkerId, Expr::val(None::<String>));
        released.col_expr(errand::Column::LeaseUntil, Expr::val(0)).filter(which).exec(&self.database).await?;
        Ok(())
    }

    pub(super) async fn trim_errands(&self, now: i64) -> Result<()> {
        let old = errand::Entity::delete_many().filter(errand::Column::FinishedAt.lt(now - KEEP_FINISHED_MS));
        Ok(old.exec(&self.database).await.map(drop)?)
    }

    pub(super) async fn begin_errand(&self, lease: Lease) -> Result<(DatabaseTransaction, errand::Model)> {
        let db = self.begin().await?;
        let row = errand::Entity::find().filter(is_current(lease)).lock_exclusive().one(&db).await?;
        Ok((db, row.filter(|_| lease.errand).ok_or(Error::StaleAttempt(lease))?))
    }
}
