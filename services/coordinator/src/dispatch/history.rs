//! Trims finished history. Active processes, unsettled batches and whatever a restore would need all stay.

use std::collections::BTreeMap;

use icesweep_settings::duration::{DAY, millis};
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QuerySelect, QueryTrait};

use crate::cluster::{buckets, membership};
use crate::db::clock;
use crate::db::entity::{attempt, batch, bucket, estimate, freed, payload, process, process_batch, task};
use crate::db::pool::Db;
use crate::db::queries::batches::UNSETTLED;
use crate::db::queries::processes::has_status;
use crate::dispatch::inspections;
use crate::error::Result;
use crate::inventory::former_tables;
use crate::model::cluster::Authority;
use crate::model::process::FINISHED;

const TRIM_AT_ONCE: u64 = 500;
const DAYS_OF_FREED: u32 = 30;

/// Returns true if there may be more to trim.
pub(crate) async fn trim(db: &Db, authority: &Authority) -> Result<bool> {
    let now = clock::now(&db.pool).await?;
    inspections::trim(db, now).await?;
    membership::forget_departed(db, now).await?;

    // A command does not know the retention of a server that has used this database, so it leaves trimming to it.
    let served = bucket::Entity::find().filter(bucket::Column::Epoch.gt(0));
    if *authority == Authority::Foreground && served.one(&db.pool).await?.is_some() {
        return Ok(false);
    }
    let now = Ord::min(now, clock::second_opinion(None));
    trim_overview(db, now).await?;
    former_tables::trim(&db.pool, now).await?;
    let cutoff = || clock::timestamp(&db.pool, now - millis(db.timings.history_retention));
    let in_trash =
        batch::Entity::find().select_only().column(batch::Column::BatchId).filter(batch::Column::PurgeAt.gte(0));
    let with_trash = (process_batch::Entity::find().select_only().column(process_batch::Column::ProcessId))
        .filter(process_batch::Column::BatchId.in_subquery(in_trash.into_query()));
    let old: Vec<(i64, i64)> =
        (process::Entity::find().select_only().columns([process::Column::TableId, process::Column::ProcessId]))
            .filter(Expr::col(process::Column::CreateTime).lt(cutoff()))
            .filter(process::Column::FinishTime.is_null().or(Expr::col(process::Column::FinishTime).lt(cutoff())))
            .filter(has_status(&FINISHED))
            .filter(process::Column::ProcessId.not_in_subquery(with_trash.into_query()))
            .filter(buckets::is_owned(db, authority, process::Column::TableId))
            .limit(TRIM_AT_ONCE)
            .into_tuple()
            .all(&db.pool)
            .await?;

    let mut by_bucket: BTreeMap<i64, Vec<i64>> = BTreeMap::new();
    for (table_id, process_id) in &old {
        by_bucket.entry(table_id.rem_euclid(db.bucket_count.into())).or_default().push(*process_id);
    }
    for (bucket, process_ids) in by_bucket {
        let txn = buckets::begin_as(db, authority, bucket).await?;
        delete_processes(&txn, process_ids).await?;
        txn.commit().await?;
    }
    Ok(old.len() as u64 == TRIM_AT_ONCE)
}

async fn delete_processes(database: &impl ConnectionTrait, ids: Vec<i64>) -> Result<()> {
    let links = || process_batch::Entity::find().select_only().column(process_batch::Column::BatchId);
    let theirs = links().filter(process_batch::Column::ProcessId.is_in(ids.clone()));
    let shared = (links().filter(process_batch::Column::ProcessId.is_not_in(ids.clone()))).filter(
        Expr::col((process_batch::Entity, process_batch::Column::BatchId))
            .equals((batch::Entity, batch::Column::BatchId)),
    );
    (batch::Entity::delete_many().filter(batch::Column::BatchId.in_subquery(theirs.into_query())))
        .filter(batch::Column::State.is_not_in(UNSETTLED))
        .filter(Expr::exists(shared.into_query()).not())
        .exec(database)
        .await?;
    process_batch::Entity::delete_many()
        .filter(process_batch::Column::ProcessId.is_in(ids.clone()))
        .exec(database)
        .await?;
    task::Entity::delete_many().filter(task::Column::ProcessId.is_in(ids.clone())).exec(database).await?;
    payload::Entity::delete_many().filter(payload::Column::ProcessId.is_in(ids.clone())).exec(database).await?;
    attempt::Entity::delete_many().filter(attempt::Column::ProcessId.is_in(ids.clone())).exec(database).await?;
    process::Entity::delete_many().filter(process::Column::ProcessId.is_in(ids)).exec(database).await?;
    Ok(())
}

async fn trim_overview(db: &Db, now: i64) -> Result<()> {
    let hours = freed::Column::HourAt.lt(now - millis(DAYS_OF_FREED * DAY));
    freed::Entity::delete_many().filter(hours).exec(&db.pool).await?;
    let plans = estimate::Column::NotedAt.lt(now - millis(db.timings.history_retention));
    Ok(estimate::Entity::delete_many().filter(plans).exec(&db.pool).await.map(drop)?)
}
