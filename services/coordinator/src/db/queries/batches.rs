//! The states of the journal's batches, and which table and process each belongs to.

use std::collections::BTreeMap;

use sea_orm::sea_query::{Expr, ExprTrait, SelectStatement};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QuerySelect, QueryTrait};

use crate::db::entity::{batch, lock, process, process_batch, state, task};
use crate::db::pool::Db;
use crate::db::queries::tasks;
use crate::db::write::upsert;
use crate::error::Result;
use crate::model::process::rewrite_types;
use crate::model::task::WITH_FILES;

pub(crate) const PLAN: &str = "PLAN";
/// Nothing is known yet of what became of its files.
pub(crate) const RECORDED: &str = "RECORDED";
pub(crate) const PARTLY_SETTLED: &str = "PARTLY_SETTLED";
pub(crate) const SETTLED: &str = "SETTLED";
pub(crate) const UNSETTLED: [&str; 2] = [RECORDED, PARTLY_SETTLED];

/// Points the batches of each key at its table's present row, so that a renamed table's trash is still purged.
pub(crate) async fn follow_tables(database: &impl ConnectionTrait, mut table_ids: BTreeMap<String, i64>) -> Result<()> {
    use batch::Column::{TableId, TableKey};
    let pointers = batch::Entity::find().select_only().columns([TableKey, TableId]).distinct();
    let pointers =
        pointers.filter(TableKey.is_in(table_ids.keys())).into_tuple::<(String, i64)>().all(database).await?;
    table_ids.retain(|key, present| pointers.iter().any(|(known, id)| known == key && id != present));
    for (key, table_id) in table_ids {
        let batches = batch::Entity::update_many().col_expr(TableId, Expr::val(table_id));
        batches.filter(TableId.ne(table_id)).filter(TableKey.eq(key)).exec(database).await?;
    }
    Ok(())
}

/// A new attempt plans afresh, so what the last one saved of its plan goes.
pub(crate) async fn discard_plan(database: &impl ConnectionTrait, process_id: i64) -> Result<()> {
    let plan =
        batch::Entity::find().filter(batch::Column::ProcessId.eq(process_id)).filter(batch::Column::State.eq(PLAN));
    let ids: Vec<i64> = plan.select_only().column(batch::Column::BatchId).into_tuple().all(database).await?;
    for ids in ids.chunks(500) {
        process_batch::Entity::delete_many()
            .filter(process_batch::Column::BatchId.is_in(ids.to_vec()))
            .exec(database)
            .await?;
        batch::Entity::delete_many().filter(batch::Column::BatchId.is_in(ids.to_vec())).exec(database).await?;
    }
    Ok(())
}

pub(crate) fn of_process(process_id: i64) -> sea_orm::Select<batch::Entity> {
    let linked: SelectStatement = (process_batch::Entity::find().select_only().column(process_batch::Column::BatchId))
        .filter(process_batch::Column::ProcessId.eq(process_id))
        .into_query();
    batch::Entity::find().filter(batch::Column::BatchId.in_subquery(linked))
}

/// False for a batch that another process's rewrite is still working on. Two catalogs can know one table, and a job that came
/// through the other would take such a rewrite's new files for leftovers.
pub(crate) fn is_of_no_running_rewrite(own_process_id: i64) -> Expr {
    let held = (lock::Entity::find().select_only().column(lock::Column::TableId))
        .filter(Expr::col((lock::Entity, lock::Column::TableId)).equals((process::Entity, process::Column::TableId)))
        .filter(Expr::col((lock::Entity, lock::Column::ProcessId)).equals((batch::Entity, batch::Column::ProcessId)))
        .filter(Expr::col((lock::Entity, lock::Column::Attempt)).equals((batch::Entity, batch::Column::Attempt)));
    let running = (process::Entity::find().select_only().column(process::Column::ProcessId))
        .filter(
            Expr::col((process::Entity, process::Column::ProcessId)).equals((batch::Entity, batch::Column::ProcessId)),
        )
        .filter(process::Column::ProcessId.ne(own_process_id))
        .filter(process::Column::ProcessType.is_in(rewrite_types()))
        .filter(Expr::exists(held.into_query()));
    Expr::exists(running.into_query()).not()
}

/// True for a batch whose task is still writing its files, or waits for their commit.
pub(crate) fn is_of_task_with_files() -> Expr {
    let own = (task::Entity::find().select_only().column(task::Column::Number))
        .filter(Expr::col((task::Entity, task::Column::ProcessId)).equals((batch::Entity, batch::Column::ProcessId)))
        .filter(
            Expr::col((task::Entity, task::Column::Claim))
                .eq(Expr::col((batch::Entity, batch::Column::Attempt)).mul(-1)),
        )
        .filter(tasks::in_state(&WITH_FILES));
    Expr::exists(own.into_query())
}

/// Those of the tables for which the journal has batches of a rewrite to settle.
pub(crate) async fn tables_with_rewrites_left(
    database: &impl ConnectionTrait,
    table_ids: Vec<i64>,
) -> Result<Vec<i64>> {
    let of_other_action = (process::Entity::find().select_only().column(process::Column::ProcessId))
        .filter(
            Expr::col((process::Entity, process::Column::ProcessId)).equals((batch::Entity, batch::Column::ProcessId)),
        )
        .filter(process::Column::ProcessType.is_not_in(rewrite_types()));
    let left = (batch::Entity::find().select_only().column(batch::Column::BatchId))
        .filter(Expr::col((batch::Entity, batch::Column::TableKey)).equals((state::Entity, state::Column::TableKey)))
        .filter(batch::Column::State.is_in(UNSETTLED).and(Expr::exists(of_other_action.into_query()).not()));
    let tables = state::Entity::find().select_only().column(state::Column::TableId);
    let tables = tables.filter(state::Column::TableId.is_in(table_ids).and(Expr::exists(left.into_query())));
    Ok(tables.into_tuple().all(database).await?)
}

pub(crate) async fn link(database: &impl ConnectionTrait, process_id: i64, batch_id: i64) -> Result<()> {
    upsert::<process_batch::Entity>(database, [process_batch::Model { process_id, batch_id }], []).await
}

/// The row that the table of a process's files has now. A rename gives it another than the process names.
pub(crate) async fn table_of_files(db: &Db, process_id: i64) -> Result<Option<i64>> {
    Ok(of_process(process_id).select_only().column(batch::Column::TableId).into_tuple().one(&db.pool).await?)
}
