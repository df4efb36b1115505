//! Inserts that work alike in all three dialects.

use sea_orm::sea_query::OnConflict;
use sea_orm::{ConnectionTrait, EntityTrait, IntoActiveModel, Iterable, PrimaryKeyToColumn};

use crate::error::Result;

pub(crate) async fn insert<E: EntityTrait>(database: &impl ConnectionTrait, rows: Vec<E::Model>) -> Result<()>
where
    E::Model: IntoActiveModel<E::ActiveModel>,
    E::ActiveModel: Send,
{
    if !rows.is_empty() {
        E::insert_many(rows.into_iter().map(IntoActiveModel::into_active_model))
            .exec_without_returning(database)
            .await?;
    }
    Ok(())
}

/// Inserts rows. Where a key is taken, only the columns in `update` are written.
pub(crate) async fn upsert<E: EntityTrait>(
    database: &impl ConnectionTrait,
    rows: impl IntoIterator<Item = E::Model>,
    update: impl IntoIterator<Item = E::Column>,
) -> Result<()>
where
    E::Model: IntoActiveModel<E::ActiveModel>,
    E::ActiveModel: Send,
{
    let keys = || E::PrimaryKey::iter().map(PrimaryKeyToColumn::into_column);
    // Writing a key over itself is the one "do nothing" that all three dialects share.
    let on_conflict = OnConflict::columns(keys()).update_columns(keys().take(1).chain(update)).to_owned();
    let rows: Vec<E::ActiveModel> = rows.into_iter().map(IntoActiveModel::into_active_model).collect();
    if !rows.is_empty() {
        E::insert_many(rows).on_conflict(on_conflict).exec_without_returning(database).await?;
    }
    Ok(())
}
