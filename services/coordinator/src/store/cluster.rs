//! Nodes, buckets and workers.
//!
//! Once a bucket has reached epoch N, no upkeep under an earlier epoch can commit.

use icesweep_proto::time::timestamp;
use icesweep_proto::v1::{Bucket, ClusterStatus, Node, Worker};
use icesweep_settings::duration::millis;
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, ConnectionTrait, DatabaseTransaction, EntityTrait, QueryFilter, QueryOrder};

use super::entity::{bucket, lock, node, worker};
use super::{Store, clock, upsert};
use crate::error::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct BucketLease {
    pub bucket: i32,
    pub epoch: i64,
}

/// By what right upkeep is done.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Authority {
    Buckets(Vec<BucketLease>),
    /// A command that runs on a data directory by itself. It owns no bucket, schedules nothing, and may mend any table.
    Foreground,
}

/// The live nodes and all buckets. A bucket whose lease has lapsed has no `node_id` here.
pub(crate) struct Membership {
    pub nodes: Vec<node::Model>,
    pub buckets: Vec<bucket::Model>,
}

fn is_at(lease: BucketLease) -> Expr {
    bucket::Column::Bucket.eq(lease.bucket).and(bucket::Column::Epoch.eq(lease.epoch))
}

impl Store {
    pub(super) fn may_keep_up(&self, authority: &Authority, table_id: i64) -> bool {
        match authority {
            Authority::Buckets(leases) => self.lease_for(leases, table_id).is_some(),
            Authority::Foreground => true,
        }
    }

    fn lease_for(&self, leases: &[BucketLease], table_id: i64) -> Option<BucketLease> {
        leases.iter().copied().find(|lease| i64::from(lease.bucket) == table_id.rem_euclid(self.bucket_count.into()))
    }

    /// [`Self::may_keep_up`] as SQL.
    pub(super) fn in_buckets(&self, authority: &Authority, table_id: impl ColumnTrait) -> Expr {
        let Authority::Buckets(leases) = authority else { return Expr::val(true) };
        let count = i64::from(self.bucket_count);
        let bucket = Expr::col(table_id.as_column_ref()).modulo(count).add(count).modulo(count);
        bucket.is_in(leases.iter().map(|lease| i64::from(lease.bucket)))
    }

    /// Starts with an UPDATE of the bucket's row, which a takeover must wait for. A SELECT would race it.
    pub(super) async fn begin_as(&self, authority: &Authority, table_id: i64) -> Result<DatabaseTransaction> {
        let db = self.begin().await?;
        if let Authority::Buckets(leases) = authority {
            let lease = self.lease_for(leases, table_id).ok_or(Error::BucketLost)?;
            let fence = bucket::Entity::update_many()
                .col_expr(bucket::Column::Epoch, Expr::val(lease.epoch))
                .filter(is_at(lease));
            if fence.exec(&db).await?.rows_affected == 0 {
                return Err(Error::BucketLost);
            }
        }
        Ok(db)
    }

    /// Joins the cluster, or renews the node's lease and its buckets'.
    pub(crate) async fn renew_node(&self, node_id: &str, address: &str) -> Result<()> {
        let now = clock::now(&self.database).await?;
        let lease_until = now + millis(self.timings.lease_ttl);
        let row = node::Model {
            node_id: node_id.to_owned(),
            address: address.to_owned(),
            started_at: now,
            steady_at: now,
            lease_until,
        };
        let after_a_break = node::Entity::update_many().col_expr(node::Column::SteadyAt, Expr::val(now));
        let after_a_break =
            after_a_break.filter(node::Column::NodeId.eq(node_id)).filter(self.was_just_renewed(now).not());
        after_a_break.exec(&self.database).await?;
        upsert::<node::Entity>(&self.database, [row], [node::Column::LeaseUntil]).await?;
        let buckets = bucket::Entity::update_many().col_expr(bucket::Column::LeaseUntil, Expr::val(lease_until));
        buckets.filter(bucket::Column::NodeId.eq(node_id)).exec(&self.database).await?;
        Ok(())
    }

    fn was_just_renewed(&self, now: i64) -> Expr {
        node::Column::LeaseUntil.gt(now + millis(self.timings.lease_ttl) / 2)
    }

    /// True if some coordinator has been there to take heartbeats for all of the last lease. If none has, a lapsed
    /// lease says nothing about its worker.
    pub(super) async fn could_workers_renew(&self, database: &impl ConnectionTrait, now: i64) -> Result<bool> {
        let steady = node::Entity::find().filter(node::Column::SteadyAt.lte(now - millis(self.timings.lease_ttl)));
        Ok(steady.filter(self.was_just_renewed(now)).one(database).await?.is_some())
    }

    pub(crate) async fn membership(&self) -> Result<Membership> {
        let now = clock::now(&self.database).await?;
        let nodes = node::Entity::find().filter(node::Column::LeaseUntil.gt(now)).order_by_asc(node::Column::NodeId);
        let nodes = nodes.all(&self.database).await?;
        let mut buckets = bucket::Entity::find().order_by_asc(bucket::Column::Bucket).all(&self.database).await?;
        buckets.iter_mut().filter(|bucket| bucket.lease_until <= now).for_each(|bucket| bucket.node_id = None);
        Ok(Membership { nodes, buckets })
    }

    /// Takes a bucket whose lease has lapsed, if nobody has since `seen`.
    pub(crate) async fn take_bucket(&self, node_id: &str, seen: BucketLease) -> Result<Option<BucketLease>> {
        let now = || clock::now_expr(&self.database);
        let lease = BucketLease { epoch: seen.epoch + 1, ..seen };
        let taken = (bucket::Entity::update_many().col_expr(bucket::Column::NodeId, Expr::val(node_id)))
            .col_expr(bucket::Column::Epoch, Expr::val(lease.epoch))
            .col_expr(bucket::Column::LeaseUntil, now().add(millis(self.timings.lease_ttl)))
            .filter(is_at(seen).and(Expr::col(bucket::Column::LeaseUntil).lte(now())));
        Ok((taken.exec(&self.database).await?.rows_affected > 0).then_some(lease))
    }

    pub(crate) async fn release_bucket(&self, lease: BucketLease) -> Result<()> {
        self.release_buckets(is_at(lease)).await
    }

    pub(crate) async fn remove_node(&self, node_id: &str) -> Result<()> {
        node::Entity::delete_by_id(node_id).exec(&self.database).await?;
        self.release_buckets(bucket::Column::NodeId.eq(node_id)).await
    }

    async fn release_buckets(&self, which: Expr) -> Result<()> {
        let released = (bucket::Entity::update_many().col_expr(bucket::Column::NodeId, Expr::val(None::<String>)))
            .col_expr(bucket::Column::Epoch, Expr::col(bucket::Column::Epoch).add(1))
            .col_expr(bucket::Column::LeaseUntil, Expr::val(0));
        Ok(released.filter(which).exec(&self.database).await.map(drop)?)
    }

    pub(crate) async fn touch_worker(&self, worker_id: &str, concurrency: i32) -> Result<()> {
        let now = clock::now(&self.database).await?;
        let row = worker::Model { worker_id: worker_id.to_owned(), concurrency, started_at: now, heartbeat_at: now };
        upsert::<worker::Entity>(&self.database, [row], [worker::Column::HeartbeatAt]).await
    }

    pub(super) async fn forget_worker(&self, worker_id: &str) -> Result<()> {
        Ok(worker::Entity::delete_by_id(worker_id).exec(&self.database).await.map(drop)?)
    }

    pub(crate) async fn live_workers(&self) -> Result<Vec<worker::Model>> {
        let since = clock::now_expr(&self.database).sub(millis(self.timings.lease_ttl));
        let live = worker::Entity::find().filter(Expr::col(worker::Column::HeartbeatAt).gt(since));
        Ok(live.order_by_asc(worker::Column::WorkerId).all(&self.database).await?)
    }

    pub(super) async fn forget_the_departed(&self, now: i64) -> Result<()> {
        let long_ago = now - 10 * millis(self.timings.lease_ttl);
        node::Entity::delete_many().filter(node::Column::LeaseUntil.lt(long_ago)).exec(&self.database).await?;
        worker::Entity::delete_many().filter(worker::Column::HeartbeatAt.lt(long_ago)).exec(&self.database).await?;
        Ok(())
    }

    pub(super) async fn held_locks(&self) -> Result<Vec<lock::Model>> {
        Ok(lock::Entity::find().filter(lock::Column::LeaseUntil.gte(0)).all(&self.database).await?)
    }

    pub(crate) async fn cluster_status(&self) -> Result<ClusterStatus> {
        let Membership { nodes, buckets } = self.membership().await?;
        let held = self.held_locks().await?;
        let describe_node = |row: node::Model| Node {
            bucket_count: buckets.iter().filter(|bucket| bucket.node_id.as_ref() == Some(&row.node_id)).count() as i32,
            node_id: row.node_id,
            address: row.address,
            start_time: Some(timestamp(row.started_at)),
        };
        let describe_bucket = |row: &bucket::Model| Bucket {
            number: row.bucket,
            node_id: row.node_id.clone().unwrap_or_default(),
            epoch: row.epoch,
            expire_time: row.node_id.as_ref().map(|_| timestamp(row.lease_until)),
        };
        let describe_worker = |row: worker::Model| Worker {
            process_ids: held
                .iter()
                .filter(|lock| lock.worker_id.as_ref() == Some(&row.worker_id))
                .filter_map(|lock| lock.process_id)
                .collect(),
            worker_id: row.worker_id,
            concurrency: row.concurrency,
            start_time: Some(timestamp(row.started_at)),
            heartbeat_time: Some(timestamp(row.heartbeat_at)),
        };
        Ok(ClusterStatus {
            nodes: nodes.into_iter().map(describe_node).collect(),
            buckets: buckets.iter().map(describe_bucket).collect(),
            workers: self.live_workers().await?.into_iter().map(describe_worker).collect(),
            pauses: self.pauses().await?,
        })
    }
}
