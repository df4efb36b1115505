//! Marks the tables that their catalogs no longer have.

use icesweep_proto::v1::former_table::Fate;
use sea_orm::sea_query::Expr;
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter};

use crate::db::entity::state;
use crate::db::queries::schedules;
use crate::db::queries::tables::KnownTable;
use crate::error::Result;
use crate::inventory::{former_tables, renames};

/// For a table that its catalog no longer has under this name.
pub(crate) async fn mark_gone(database: &impl ConnectionTrait, table: Option<KnownTable>) -> Result<()> {
    let Some(table) = table else { return Ok(()) };
    former_tables::retire(database, &[&table], Fate::Vanished).await?;
    mark_missing(database, vec![table.id()]).await?;
    renames::follow(database, &[&table.state.table_key]).await
}

pub(super) async fn mark_missing(database: &impl ConnectionTrait, table_ids: Vec<i64>) -> Result<()> {
    for ids in table_ids.chunks(500) {
        let marked = state::Entity::update_many().col_expr(state::Column::Missing, Expr::val(true));
        let marked = marked.col_expr(state::Column::Version, Expr::val(""));
        marked.filter(state::Column::TableId.is_in(ids.to_vec())).exec(database).await?;
        schedules::remove(database, ids).await?;
    }
    Ok(())
}
