//! Taking and releasing buckets, and transactions that only a bucket's owner can commit.
//!
//! Once a bucket has reached epoch N, no upkeep under an earlier epoch can commit.

use icesweep_settings::duration::millis;
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, DatabaseTransaction, EntityTrait, QueryFilter};

use crate::db::clock;
use crate::db::entity::bucket;
use crate::db::pool::Db;
use crate::db::table_tx::{self, TableTx};
use crate::error::{Error, Result};
use crate::model::cluster::{Authority, BucketLease};

fn is_at(lease: BucketLease) -> Expr {
    bucket::Column::Bucket.eq(lease.bucket).and(bucket::Column::Epoch.eq(lease.epoch))
}

pub(crate) fn owns(db: &Db, authority: &Authority, table_id: i64) -> bool {
    match authority {
        Authority::Buckets(leases) => lease_for(db, leases, table_id).is_some(),
        Authority::Foreground => true,
    }
}

fn lease_for(db: &Db, leases: &[BucketLease], table_id: i64) -> Option<BucketLease> {
    leases.iter().copied().find(|lease| i64::from(lease.bucket) == table_id.rem_euclid(db.bucket_count.into()))
}

/// [`owns`] as SQL.
pub(crate) fn is_owned(db: &Db, authority: &Authority, table_id: impl ColumnTrait) -> Expr {
    let Authority::Buckets(leases) = authority else { return Expr::val(true) };
    let count = i64::from(db.bucket_count);
    let bucket = Expr::col(table_id.as_column_ref()).modulo(count).add(count).modulo(count);
    bucket.is_in(leases.iter().map(|lease| i64::from(lease.bucket)))
}

/// Starts with an UPDATE of the bucket's row, which a takeover must wait for. A SELECT would race it.
pub(crate) async fn begin_as(db: &Db, authority: &Authority, table_id: i64) -> Result<DatabaseTransaction> {
    let txn = db.begin().await?;
    if let Authority::Buckets(leases) = authority {
        let lease = lease_for(db, leases, table_id).ok_or(Error::BucketLost)?;
        let fence =
            bucket::Entity::update_many().col_expr(bucket::Column::Epoch, Expr::val(lease.epoch)).filter(is_at(lease));
        if fence.exec(&txn).await?.rows_affected == 0 {
            return Err(Error::BucketLost);
        }
    }
    Ok(txn)
}

/// For upkeep, which only the owner of the table's bucket may do.
pub(crate) async fn lock_table_as(db: &Db, authority: &Authority, table_id: i64) -> Result<TableTx> {
    table_tx::lock_table_in(begin_as(db, authority, table_id).await?, table_id).await
}

/// Takes a bucket whose lease has lapsed, if nobody has since `seen`.
pub(crate) async fn take(db: &Db, node_id: &str, seen: BucketLease) -> Result<Option<BucketLease>> {
    let now = || clock::now_expr(&db.pool);
    let lease = BucketLease { epoch: seen.epoch + 1, ..seen };
    let taken = (bucket::Entity::update_many().col_expr(bucket::Column::NodeId, Expr::val(node_id)))
        .col_expr(bucket::Column::Epoch, Expr::val(lease.epoch))
        .col_expr(bucket::Column::LeaseUntil, now().add(millis(db.timings.lease_ttl)))
        .filter(is_at(seen).and(Expr::col(bucket::Column::LeaseUntil).lte(now())));
    Ok((taken.exec(&db.pool).await?.rows_affected > 0).then_some(lease))
}

pub(crate) async fn release(db: &Db, lease: BucketLease) -> Result<()> {
    release_where(db, is_at(lease)).await
}

pub(super) async fn release_where(db: &Db, which: Expr) -> Result<()> {
    let released = (bucket::Entity::update_many().col_expr(bucket::Column::NodeId, Expr::val(None::<String>)))
        .col_expr(bucket::Column::Epoch, Expr::col(bucket::Column::Epoch).add(1))
        .col_expr(bucket::Column::LeaseUntil, Expr::val(0));
    Ok(released.filter(which).exec(&db.pool).await.map(drop)?)
}
