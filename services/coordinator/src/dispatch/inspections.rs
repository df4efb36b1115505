//! Leases inspections to workers.
//!
//! They change no table, so they take no table lock and need no reaper: one whose lease has lapsed is claimed again.

use icesweep_proto::fit_message;
use icesweep_proto::time::timestamp;
use icesweep_proto::v1::attempt::Outcome;
use icesweep_proto::v1::job::Work;
use icesweep_proto::v1::{CompleteRequest, Directive, Errand as InspectionKind, Failure, Job, Lease};
use icesweep_settings::duration::millis;
use prost::Message;
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, DbErr, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use crate::db::clock;
use crate::db::entity::inspection;
use crate::db::pool::Db;
use crate::db::queries::tables;
use crate::dispatch::jobs;
use crate::error::{Error, Result};
use crate::inventory::{discovery, inspection_queue, missing};
use crate::model::json::from_json;
use crate::model::retry::MAX_RETRIES;
use crate::scheduler::rules::Rules;

/// How long a result waits for whoever asked.
const KEEP_FINISHED_MS: i64 = 600_000;

impl inspection::Model {
    fn lease(&self) -> Lease {
        Lease { job_id: self.inspection_id, attempt: self.attempt, errand: true, task: 0 }
    }
}

/// How the inspection ended, once it has.
pub(crate) async fn result(db: &Db, inspection_id: i64) -> Result<Option<CompleteRequest>> {
    let row = inspection::Entity::find_by_id(inspection_id).one(&db.pool).await?;
    let row = row.ok_or_else(|| Error::NotFound("the catalog was removed while it was being read".to_owned()))?;
    let decode =
        |bytes: Vec<u8>| CompleteRequest::decode(bytes.as_slice()).map_err(|error| DbErr::Type(error.to_string()));
    Ok(row.result.map(decode).transpose()?)
}

pub(super) async fn claim(
    db: &Db,
    worker_id: &str,
    capacity: usize,
    running: &[Lease],
    foreground_node: Option<&str>,
) -> Result<Vec<Job>> {
    let now = || clock::now_expr(&db.pool);
    let is_free = || Expr::col(inspection::Column::LeaseUntil).lt(now());
    let rows = inspection_queue::open(foreground_node).filter(is_free().or(inspection::Column::WorkerId.eq(worker_id)));
    let rows = rows
        .order_by_asc(inspection::Column::InspectionId)
        .limit((capacity + running.len()) as u64)
        .all(&db.pool)
        .await?;
    let mut jobs = Vec::new();
    for mut row in rows.into_iter().filter(|row| !running.contains(&row.lease())).take(capacity) {
        let was_undelivered = row.worker_id.as_deref() == Some(worker_id);
        if !was_undelivered && row.attempt > MAX_RETRIES {
            let (outcome, message) = (Outcome::Failed.into(), format!("{} workers in a row lost it", row.attempt));
            complete(db, &CompleteRequest { lease: Some(row.lease()), outcome, message, ..Default::default() }).await?;
            continue;
        }
        if !was_undelivered {
            let taken = (inspection::Entity::update_many()
                .col_expr(inspection::Column::Attempt, Expr::val(row.attempt + 1)))
            .col_expr(inspection::Column::WorkerId, Expr::val(worker_id))
            .col_expr(inspection::Column::LeaseUntil, now().add(millis(db.timings.lease_ttl)))
            .col_expr(inspection::Column::AdvancedAt, now())
            .filter(inspection_queue::is_current(row.lease()).and(is_free()));
            if taken.exec(&db.pool).await?.rows_affected == 0 {
                continue;
            }
            row.attempt += 1;
        }
        let work = Work::Errand(InspectionKind::from_str_name(&row.kind).unwrap_or_default().into());
        let rules = Rules::load(&db.pool, vec![row.address()]).await?;
        match jobs::build(&rules, row.address(), from_json(Some(&row.settings)).unwrap_or_default(), work) {
            Some(job) => {
                let claim_time = Some(timestamp(clock::now(&db.pool).await?));
                jobs.push(Job { lease: Some(row.lease()), claim_time, ..job });
            }
            None => _ = inspection::Entity::delete_by_id(row.inspection_id).exec(&db.pool).await?,
        }
    }
    Ok(jobs)
}

/// An inspection that has stalled is not renewed, so it lapses.
pub(super) async fn heartbeat(db: &Db, lease: Lease, advanced: bool) -> Result<Directive> {
    let now = || clock::now_expr(&db.pool);
    let renewal = inspection::Entity::update_many().filter(inspection_queue::is_current(lease));
    let renewal = renewal.col_expr(inspection::Column::LeaseUntil, now().add(millis(db.timings.lease_ttl)));
    let renewal = match advanced {
        true => renewal.col_expr(inspection::Column::AdvancedAt, now()),
        false => {
            renewal.filter(Expr::col(inspection::Column::AdvancedAt).gt(now().sub(millis(db.timings.stall_timeout))))
        }
    };
    if renewal.exec(&db.pool).await?.rows_affected > 0 {
        return Ok(Directive::Unspecified);
    }
    release(db, inspection_queue::is_current(lease)).await?;
    Ok(Directive::Revoked)
}

pub(super) async fn complete(db: &Db, request: &CompleteRequest) -> Result<()> {
    let lease = request.lease.unwrap_or_default();
    if matches!(request.outcome(), Outcome::HandedBack | Outcome::Canceled) {
        return release(db, inspection_queue::is_current(lease)).await;
    }
    let (txn, row) = match inspection_queue::begin(db, lease).await {
        Err(Error::StaleAttempt(..)) if result(db, lease.job_id).await.is_ok_and(|result| result.is_some()) => {
            return Ok(());
        }
        begun => begun?,
    };
    let now = clock::now(&txn).await?;
    let result = CompleteRequest { message: fit_message(&request.message), ..request.clone() };
    (inspection::Entity::update_many().col_expr(inspection::Column::FinishedAt, Expr::val(now)))
        .col_expr(inspection::Column::Result, Expr::val(result.encode_to_vec()))
        .filter(inspection_queue::is_current(lease))
        .exec(&txn)
        .await?;
    if row.kind == InspectionKind::Discover.as_str_name() {
        discovery::finish(&txn, &row, &result, now).await?;
    } else if result.failure() == Failure::NoSuchTable {
        missing::mark_gone(&txn, tables::find_at(&txn, row.address()).await?).await?;
    }
    Ok(txn.commit().await?)
}

pub(super) async fn release(db: &Db, which: Expr) -> Result<()> {
    let released = inspection::Entity::update_many().col_expr(inspection::Column::WorkerId, Expr::val(None::<String>));
    released.col_expr(inspection::Column::LeaseUntil, Expr::val(0)).filter(which).exec(&db.pool).await?;
    Ok(())
}

pub(super) async fn trim(db: &Db, now: i64) -> Result<()> {
    let old = inspection::Entity::delete_many().filter(inspection::Column::FinishedAt.lt(now - KEEP_FINISHED_MS));
    Ok(old.exec(&db.pool).await.map(drop)?)
}
