//! A table's history and policy follow it to its new name.
//!
//! The two names may be seen in either order, and the old one may be given to another table.

use std::collections::BTreeSet;

use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QuerySelect, QueryTrait};

use crate::db::entity::{damage, process, state};
use crate::db::queries::processes::has_status;
use crate::db::queries::{policies, tables};
use crate::db::write::upsert;
use crate::error::Result;
use crate::model::process::ACTIVE;
use crate::scheduler::pauses;

/// Most keys have only ever had one name, which one query shows for all of them.
pub(super) async fn follow(database: &impl ConnectionTrait, keys: &[&str]) -> Result<()> {
    use state::Column::{FormerKey, TableKey};
    let keys: BTreeSet<&str> = keys.iter().copied().filter(|key| !key.is_empty()).collect();
    if keys.is_empty() {
        return Ok(());
    }
    let rows = state::Entity::find().filter(TableKey.is_in(keys.clone()).or(FormerKey.is_in(keys.clone())));
    let rows: Vec<(String, String)> =
        rows.select_only().columns([TableKey, FormerKey]).into_tuple().all(database).await?;
    for key in keys {
        if rows.iter().filter(|(present, former)| present == key || former == key).count() > 1 {
            follow_one(database, key).await?;
        }
    }
    Ok(())
}

/// Moves what the earlier names of the table with this key have finished to its present name in the same catalog.
async fn follow_one(database: &impl ConnectionTrait, key: &str) -> Result<()> {
    let rows = state::Entity::find().filter(state::Column::TableKey.eq(key).or(state::Column::FormerKey.eq(key)));
    let rows = rows.all(database).await?;
    let names = tables::find_many(database, rows.iter().map(|row| row.table_id)).await?;
    let (present, earlier): (Vec<_>, Vec<_>) =
        names.values().partition(|table| table.state.table_key == key && !table.state.missing);
    // At once, while both names may still be listed: the new one must never run without its policy.
    for old in names.values() {
        for new in &present {
            if old.id() != new.id() && old.identifier.catalog_name == new.identifier.catalog_name {
                policies::copy(database, old.address(), new.address()).await?;
            }
        }
    }
    for old in earlier.into_iter().filter(|old| old.state.path.is_none()) {
        let Some(new) = present.iter().find(|new| new.identifier.catalog_name == old.identifier.catalog_name) else {
            continue;
        };
        let is_reused = old.state.table_key != key;
        let keys = [key].into_iter().chain((!is_reused).then_some(""));
        (process::Entity::update_many().col_expr(process::Column::TableId, Expr::val(new.id())))
            .filter(process::Column::TableId.eq(old.id()))
            .filter(process::Column::TableKey.is_in(keys))
            .filter(has_status(&ACTIVE).not())
            .exec(database)
            .await?;
        if is_reused {
            pauses::copy(database, old.id(), new.id()).await?;
        } else {
            policies::forget(database, old.address()).await?;
        }
        let column = if is_reused { state::Column::FormerKey } else { state::Column::TableKey };
        let forgotten = state::Entity::update_many().col_expr(column, Expr::val(""));
        forgotten.filter(state::Column::TableId.eq(old.id())).exec(database).await?;
    }
    Ok(())
}

/// Gives tables that have a new key the damage that is on record for their UUID at another location. The caller has not
/// yet stored these states.
pub(super) async fn carry_damage(database: &impl ConnectionTrait, mut rekeyed: Vec<&state::Model>) -> Result<()> {
    rekeyed.retain(|new| !new.uuid.is_empty());
    if rekeyed.is_empty() {
        return Ok(());
    }
    let damaged_keys = damage::Entity::find().select_only().column(damage::Column::TableKey).into_query();
    let damaged = (state::Entity::find().filter(state::Column::Uuid.is_in(rekeyed.iter().map(|new| &new.uuid))))
        .filter(state::Column::TableKey.in_subquery(damaged_keys));
    for old in damaged.all(database).await? {
        let Some(row) = damage::Entity::find_by_id(&old.table_key).one(database).await? else { continue };
        for new in rekeyed.iter().filter(|new| new.uuid == old.uuid) {
            let copy = damage::Model { table_key: new.table_key.clone(), table_id: new.table_id, ..row.clone() };
            upsert::<damage::Entity>(database, [copy], []).await?;
        }
    }
    Ok(())
}
