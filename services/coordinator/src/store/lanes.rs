//! Whose turn it is. A lane holds one catalog's tables in one state, so a claim never wades through another's queue.

use std::collections::BTreeMap;
use std::sync::PoisonError;

use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, PaginatorTrait, QueryFilter, QueryOrder, QuerySelect};

use super::entity::lock;
use super::{Store, clock};
use crate::error::Result;

/// In order of precedence.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Queue {
    Asked,
    Scheduled,
    Running,
    Idle,
}

impl Queue {
    pub(super) fn lane(self, catalog: &str) -> String {
        format!("{}{catalog}", self as u8)
    }
}

pub(super) fn catalog_of(lane: &str) -> &str {
    lane.get(1..).unwrap_or_default()
}

pub(super) fn is_waiting() -> Expr {
    lock::Column::Lane.lt(Queue::Running.lane(""))
}

pub(super) fn is_ready(database: &impl ConnectionTrait) -> Expr {
    is_waiting().and(Expr::col(lock::Column::ReadyAt).lte(clock::now_expr(database)))
}

pub(super) async fn running_in(database: &impl ConnectionTrait, catalog: &str) -> Result<u64> {
    Ok(lock::Entity::find().filter(lock::Column::Lane.eq(Queue::Running.lane(catalog))).count(database).await?)
}

/// In each queue, the lane whose turn came last.
pub(super) type LastServed = BTreeMap<Option<u8>, String>;

/// A table that waits, and its lane.
pub(super) type Candidate = (i64, String);

impl Store {
    /// Up to `depth` ready tables of each lane: asked-for work first, and the catalogs by turns.
    pub(super) async fn candidates(&self, depth: usize) -> Result<Vec<Candidate>> {
        let mut found: Vec<Candidate> = Vec::new();
        loop {
            let ready = (lock::Entity::find().select_only().columns([lock::Column::TableId, lock::Column::Lane]))
                .filter(is_ready(&self.database))
                .filter(lock::Column::Lane.gt(found.last().map_or("", |(_, lane)| lane)))
                .order_by_asc(lock::Column::Lane)
                .order_by_asc(lock::Column::ReadyAt);
            let page: Vec<Candidate> = ready.limit(depth as u64).into_tuple().all(&self.database).await?;
            let is_last = page.len() < depth;
            found.extend(page);
            if is_last {
                return Ok(by_turns(found, &self.last_served.lock().unwrap_or_else(PoisonError::into_inner)));
            }
        }
    }

    pub(super) fn note_served(&self, lane: &str) {
        self.last_served.lock().unwrap_or_else(PoisonError::into_inner).insert(lane.bytes().next(), lane.to_owned());
    }
}

fn by_turns(candidates: Vec<Candidate>, last_served: &LastServed) -> Vec<Candidate> {
    let mut rounds: BTreeMap<String, usize> = BTreeMap::new();
    let mut turns: Vec<_> = (candidates.into_iter())
        .map(|(table_id, lane)| {
            let round = rounds.entry(lane.clone()).and_modify(|round| *round += 1).or_default();
            let queue = lane.bytes().next();
            (queue, *round, Some(&lane) <= last_served.get(&queue), lane, table_id)
        })
        .collect();
    turns.sort_unstable();
    turns.into_iter().map(|(.., lane, table_id)| (table_id, lane)).collect()
}
