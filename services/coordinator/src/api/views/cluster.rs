//! The cluster's nodes, buckets, workers and pauses.

use icesweep_proto::time::timestamp;
use icesweep_proto::v1::{self, ClusterStatus, Pause, Worker};
use sea_orm::{EntityTrait, QueryOrder};

use crate::cluster::membership;
use crate::db::entity::{pause, worker};
use crate::db::pool::Db;
use crate::db::queries::{queues, tables, tasks};
use crate::error::Result;
use crate::model::cluster::{Bucket, Membership, Node};
use crate::scheduler::pauses;

pub(crate) async fn status(db: &Db) -> Result<ClusterStatus> {
    let Membership { nodes, buckets } = membership::read(db).await?;
    let locks = queues::held_locks(db).await?.into_iter().map(|lock| (lock.worker_id, lock.process_id));
    let tasks = tasks::running().all(&db.pool).await?.into_iter().map(|task| (task.worker_id, Some(task.process_id)));
    let held: Vec<_> = locks.chain(tasks).collect();
    let describe_node = |row: Node| v1::Node {
        bucket_count: buckets.iter().filter(|bucket| bucket.node_id.as_ref() == Some(&row.node_id)).count() as i32,
        node_id: row.node_id,
        address: row.address,
        start_time: Some(timestamp(row.started_at)),
    };
    let describe_bucket = |row: &Bucket| v1::Bucket {
        number: row.bucket,
        node_id: row.node_id.clone().unwrap_or_default(),
        epoch: row.epoch,
        expire_time: row.node_id.as_ref().map(|_| timestamp(row.lease_until)),
    };
    let describe_worker = |row: worker::Model| Worker {
        process_ids: held
            .iter()
            .filter(|(worker_id, _)| worker_id.as_ref() == Some(&row.worker_id))
            .filter_map(|(_, process_id)| *process_id)
            .collect(),
        worker_id: row.worker_id,
        concurrency: row.concurrency,
        start_time: Some(timestamp(row.started_at)),
        heartbeat_time: Some(timestamp(row.heartbeat_at)),
    };
    Ok(ClusterStatus {
        nodes: nodes.into_iter().map(describe_node).collect(),
        buckets: buckets.iter().map(describe_bucket).collect(),
        workers: membership::live_workers(db).await?.into_iter().map(describe_worker).collect(),
        pauses: pauses(db).await?,
    })
}

async fn pauses(db: &Db) -> Result<Vec<Pause>> {
    let mut pauses = Vec::new();
    for row in pause::Entity::find().order_by_asc(pause::Column::Scope).all(&db.pool).await? {
        let table = match pauses::table_id_of(&row) {
            Some(id) => tables::find(&db.pool, id).await?.map_or_else(|| id.to_string(), |table| table.name()),
            None => String::new(),
        };
        let catalog = row.scope.strip_prefix("catalog ").unwrap_or_default().to_owned();
        pauses.push(Pause { catalog, table, reason: row.reason, create_time: Some(timestamp(row.created_at)) });
    }
    Ok(pauses)
}
