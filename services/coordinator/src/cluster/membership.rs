//! Which coordinators and workers are alive.

use icesweep_settings::duration::millis;
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QueryOrder};

use crate::cluster::buckets;
use crate::db::clock;
use crate::db::entity::{bucket, node, worker};
use crate::db::pool::Db;
use crate::db::write::upsert;
use crate::error::Result;
use crate::model::cluster::{Bucket, Membership, Node};

/// Joins the cluster, or renews the node's lease and its buckets'.
pub(crate) async fn renew_node(db: &Db, node_id: &str, address: &str) -> Result<()> {
    let now = clock::now(&db.pool).await?;
    let lease_until = now + millis(db.timings.lease_ttl);
    let row = node::Model {
        node_id: node_id.to_owned(),
        address: address.to_owned(),
        started_at: now,
        steady_at: now,
        lease_until,
    };
    let after_a_break = node::Entity::update_many().col_expr(node::Column::SteadyAt, Expr::val(now));
    let after_a_break = after_a_break.filter(node::Column::NodeId.eq(node_id)).filter(was_just_renewed(db, now).not());
    after_a_break.exec(&db.pool).await?;
    upsert::<node::Entity>(&db.pool, [row], [node::Column::LeaseUntil]).await?;
    let buckets = bucket::Entity::update_many().col_expr(bucket::Column::LeaseUntil, Expr::val(lease_until));
    buckets.filter(bucket::Column::NodeId.eq(node_id)).exec(&db.pool).await?;
    Ok(())
}

fn was_just_renewed(db: &Db, now: i64) -> Expr {
    node::Column::LeaseUntil.gt(now + millis(db.timings.lease_ttl) / 2)
}

/// True if some coordinator has been there to take heartbeats for all of the last lease. If none has, a lapsed
/// lease says nothing about its worker.
pub(crate) async fn could_workers_renew(db: &Db, database: &impl ConnectionTrait, now: i64) -> Result<bool> {
    let steady = node::Entity::find().filter(node::Column::SteadyAt.lte(now - millis(db.timings.lease_ttl)));
    Ok(steady.filter(was_just_renewed(db, now)).one(database).await?.is_some())
}

pub(crate) async fn read(db: &Db) -> Result<Membership> {
    let now = clock::now(&db.pool).await?;
    let nodes = node::Entity::find().filter(node::Column::LeaseUntil.gt(now)).order_by_asc(node::Column::NodeId);
    let nodes = nodes.all(&db.pool).await?;
    let buckets = bucket::Entity::find().order_by_asc(bucket::Column::Bucket).all(&db.pool).await?;
    let node_of = |row: node::Model| Node { node_id: row.node_id, address: row.address, started_at: row.started_at };
    let bucket_of = |row: bucket::Model| Bucket {
        bucket: row.bucket,
        node_id: row.node_id.filter(|_| row.lease_until > now),
        epoch: row.epoch,
        lease_until: row.lease_until,
    };
    Ok(Membership {
        nodes: nodes.into_iter().map(node_of).collect(),
        buckets: buckets.into_iter().map(bucket_of).collect(),
    })
}

pub(crate) async fn remove_node(db: &Db, node_id: &str) -> Result<()> {
    node::Entity::delete_by_id(node_id).exec(&db.pool).await?;
    buckets::release_where(db, bucket::Column::NodeId.eq(node_id)).await
}

pub(crate) async fn touch_worker(db: &Db, worker_id: &str, concurrency: i32) -> Result<()> {
    let now = clock::now(&db.pool).await?;
    let row = worker::Model { worker_id: worker_id.to_owned(), concurrency, started_at: now, heartbeat_at: now };
    upsert::<worker::Entity>(&db.pool, [row], [worker::Column::HeartbeatAt]).await
}

pub(crate) async fn forget_worker(db: &Db, worker_id: &str) -> Result<()> {
    Ok(worker::Entity::delete_by_id(worker_id).exec(&db.pool).await.map(drop)?)
}

pub(crate) async fn live_workers(db: &Db) -> Result<Vec<worker::Model>> {
    let since = clock::now_expr(&db.pool).sub(millis(db.timings.lease_ttl));
    let live = worker::Entity::find().filter(Expr::col(worker::Column::HeartbeatAt).gt(since));
    Ok(live.order_by_asc(worker::Column::WorkerId).all(&db.pool).await?)
}

pub(crate) async fn forget_departed(db: &Db, now: i64) -> Result<()> {
    let long_ago = now - 10 * millis(db.timings.lease_ttl);
    node::Entity::delete_many().filter(node::Column::LeaseUntil.lt(long_ago)).exec(&db.pool).await?;
    worker::Entity::delete_many().filter(worker::Column::HeartbeatAt.lt(long_ago)).exec(&db.pool).await?;
    Ok(())
}
