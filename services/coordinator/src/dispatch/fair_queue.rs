//! Reads the front of each queue, and remembers which catalog was served last.

use std::sync::{Mutex, PoisonError};

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use crate::db::entity::lock;
use crate::db::pool::Db;
use crate::db::queries::queues;
use crate::error::Result;
use crate::model::turns::{self, Candidate, LastServed};

#[derive(Default)]
pub(crate) struct Turns {
    last_served: Mutex<LastServed>,
}

impl Turns {
    /// Up to `depth` ready tables of each queue: asked-for work first, and the catalogs by turns.
    pub(crate) async fn candidates(&self, db: &Db, depth: usize) -> Result<Vec<Candidate>> {
        let mut found: Vec<Candidate> = Vec::new();
        loop {
            let ready = (lock::Entity::find().select_only().columns([lock::Column::TableId, lock::Column::Queue]))
                .filter(queues::is_ready(&db.pool))
                .filter(lock::Column::Queue.gt(found.last().map_or("", |(_, queue)| queue)))
                .order_by_asc(lock::Column::Queue)
                .order_by_asc(lock::Column::ReadyAt);
            let page: Vec<Candidate> = ready.limit(depth as u64).into_tuple().all(&db.pool).await?;
            let is_last = page.len() < depth;
            found.extend(page);
            if is_last {
                return Ok(turns::by_turns(found, &self.last_served.lock().unwrap_or_else(PoisonError::into_inner)));
            }
        }
    }

    pub(crate) fn note_served(&self, queue: &str) {
        self.last_served.lock().unwrap_or_else(PoisonError::into_inner).insert(queue.bytes().next(), queue.to_owned());
    }
}
