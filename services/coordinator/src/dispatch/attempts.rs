//! What a running attempt may do. Each write first proves that the attempt still holds its table, or its task.

use icesweep_proto::v1::{
    AwaitDiscoveryRequest, Directive, JobPulse, Lease, OpenTableResponse, Renewal, ReportDamageRequest, TableReport,
};
use icesweep_settings::duration::millis;
use sea_orm::sea_query::Expr;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect};

use crate::db::entity::{identifier, lock, process};
use crate::db::pool::Db;
use crate::db::queries::processes::status_of;
use crate::db::queries::{tables, tasks};
use crate::db::table_tx::{self, TableTx};
use crate::dispatch::inspections;
use crate::dispatch::tasks::leases as task_leases;
use crate::error::{Error, Result};
use crate::inventory::freshness::{self, Demand};
use crate::inventory::{damage, discovery, neighbours, observations};
use crate::model::names::table_key;
use crate::model::parameters::Parameters;
use crate::model::process::Status;
use crate::scheduler::pauses;

const MAX_STAGE_CHARS: usize = 64;

/// A transaction of the current attempt, whose lease it renews.
pub(super) struct AttemptTx {
    pub tx: TableTx,
    pub process: process::Model,
    pub parameters: Parameters,
    pub renewal: Renewal,
}

pub(super) async fn begin(db: &Db, lease: Lease) -> Result<AttemptTx> {
    let (mut tx, process) = match table_tx::lock_process(db, lease.job_id).await {
        Err(Error::NotFound(_)) => return Err(Error::StaleAttempt(lease.job_id, lease.attempt)),
        locked => locked?,
    };
    let is_current = match lease.task {
        0 => {
            tx.lock.is_held_by(lease.job_id, lease.attempt)
                && matches!(status_of(&process), Status::Running | Status::Canceling)
        }
        _ => task_leases::renew(db, &tx.conn, lease).await?,
    };
    let parameters = process.parameters().ok().filter(|_| is_current && !lease.errand);
    let parameters = parameters.ok_or(Error::StaleAttempt(lease.job_id, lease.attempt))?;

    if lease.task == 0 {
        tx.lock.lease_until = Some(tx.now + millis(db.timings.lease_ttl));
    }
    let directive = if status_of(&process) == Status::Canceling {
        Directive::Cancel
    } else if parameters.deletes() && pauses::covering(&tx.conn, tx.lock.table_id).await?.is_some() {
        Directive::Pause
    } else {
        Directive::Unspecified
    };
    Ok(AttemptTx { tx, process, parameters, renewal: renewal(db, directive) })
}

fn renewal(db: &Db, directive: Directive) -> Renewal {
    Renewal { ttl: Some(db.timings.lease_ttl.into()), directive: directive.into() }
}

pub(crate) async fn heartbeat(db: &Db, heartbeat: &JobPulse) -> Result<Directive> {
    let lease = heartbeat.lease.unwrap_or_default();
    if lease.errand {
        return inspections::heartbeat(db, lease, heartbeat.advanced).await;
    }
    if lease.task != 0 {
        return task_leases::heartbeat(db, heartbeat).await;
    }
    let AttemptTx { mut tx, renewal, .. } = match begin(db, lease).await {
        Err(Error::StaleAttempt(..)) => return Ok(Directive::Revoked),
        begun => begun?,
    };
    if heartbeat.advanced {
        tx.lock.advanced_at = tx.now;
    }
    if let Some(progress) = &heartbeat.progress {
        tx.lock.stage = progress.stage.chars().filter(|c| !c.is_control()).take(MAX_STAGE_CHARS).collect();
        (tx.lock.done, tx.lock.total) = (progress.done, progress.total);
    }
    tx.commit().await?;
    Ok(renewal.directive())
}

pub(crate) async fn open_table(
    db: &Db,
    lease: Lease,
    report: &TableReport,
    also_swept: &[String],
) -> Result<OpenTableResponse> {
    let key = table_key(&report.uuid, &report.location);
    let (table_id, renewal) = if lease.errand {
        let saved = discovery::report_tables(db, lease, std::slice::from_ref(report)).await?;
        (saved.first().copied().unwrap_or_default(), renewal(db, Directive::Unspecified))
    } else {
        let AttemptTx { mut tx, renewal, .. } = begin(db, lease).await?;
        let table_id = tx.lock.table_id;
        if let Some(table) = tables::find(&tx.conn, table_id).await? {
            observations::save(&tx.conn, vec![(table, report)], tx.now).await?;
        }
        tx.update_process(lease.job_id, [(process::Column::TableKey, Expr::val(&key))]);
        tx.commit().await?;
        (table_id, renewal)
    };
    let folders: Vec<&str> = [&report.location].into_iter().chain(also_swept).map(String::as_str).collect();
    let held_snapshot_ids = tasks::held_snapshots(&db.pool, &key).await?;
    let damage = damage::of_tables(&db.pool, vec![key]).await?.into_values().map(|row| row.description);
    let neighbours = neighbours::find(db, table_id, &folders).await?;
    Ok(OpenTableResponse { renewal: Some(renewal), damage: damage.collect(), held_snapshot_ids, ..neighbours })
}

pub(super) async fn leases_of(db: &Db, worker_id: &str) -> Result<Vec<Lease>> {
    let held = lock::Entity::find().select_only().columns([lock::Column::ProcessId, lock::Column::Attempt]);
    let held: Vec<(i64, i32)> = held.filter(lock::Column::WorkerId.eq(worker_id)).into_tuple().all(&db.pool).await?;
    Ok(held.into_iter().map(|(job_id, attempt)| Lease { job_id, attempt, ..Lease::default() }).collect())
}

/// Works out which discoveries the attempt must wait for before it deletes.
pub(crate) async fn demand_discovery(db: &Db, request: &AwaitDiscoveryRequest) -> Result<(Demand, Renewal)> {
    let AttemptTx { tx, process, renewal, .. } = begin(db, request.lease.unwrap_or_default()).await?;
    let own = identifier::Entity::find_by_id(tx.lock.table_id).one(&tx.conn).await?.map(|row| row.catalog_name);
    tx.commit().await?;
    Ok((freshness::demand_of(db, request, &process, own).await?, renewal))
}

pub(crate) async fn report_damage(db: &Db, request: &ReportDamageRequest) -> Result<()> {
    let lease = request.lease.unwrap_or_default();
    if lease.errand {
        return damage::record_verification(db, request).await;
    }
    let report = request.table.clone().unwrap_or_default();
    let tx = begin(db, lease).await?.tx;
    damage::remember(&tx.conn, table_key(&report.uuid, &report.location), tx.lock.table_id, &request.damage).await?;
    if request.pause {
        pauses::set_for_damage(&tx.conn, tx.lock.table_id, lease.job_id).await?;
    }
    tx.commit().await
}
