//! For the overview: how much a plan or an explanation found that a table could free.

use std::collections::BTreeMap;

use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter};

use crate::db::clock;
use crate::db::entity::estimate;
use crate::db::pool::Db;
use crate::db::write::upsert;
use crate::error::Result;

/// The `process_type` of an explanation's estimate.
const EXPLAINED: &str = "";

pub(crate) async fn note_explanation(db: &Db, table_id: i64, bytes: i64) -> Result<()> {
    let (process_type, noted_at) = (EXPLAINED.to_owned(), clock::now(&db.pool).await?);
    save(&db.pool, estimate::Model { table_id, process_type, bytes, noted_at, ..Default::default() }).await
}

/// A dry run replaces a plan that needs review, and then needs it too.
pub(crate) async fn save(database: &impl ConnectionTrait, row: estimate::Model) -> Result<()> {
    use estimate::Column::{Bytes, NeedsReview, NotedAt, ProcessId};
    let columns = [ProcessId, Bytes, NotedAt].into_iter().chain(row.needs_review.then_some(NeedsReview));
    upsert::<estimate::Entity>(database, [row], columns).await
}

/// Removes the estimates that are out of date because each `process_type` has just succeeded on these tables.
pub(crate) async fn remove(database: &impl ConnectionTrait, cleaned: BTreeMap<String, Vec<i64>>) -> Result<()> {
    for (process_type, table_ids) in cleaned {
        let rows = estimate::Entity::delete_many().filter(estimate::Column::TableId.is_in(table_ids));
        rows.filter(estimate::Column::ProcessType.is_in([&process_type, EXPLAINED])).exec(database).await?;
    }
    Ok(())
}
