//! Finds tables and namespaces by names that are partial, misspelt or in another letter case.

use std::collections::BTreeSet;

use icesweep_settings::nearest;
use sea_orm::sea_query::{Condition, Expr, ExprTrait, Func, LikeExpr};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use crate::db::entity::{identifier, state};
use crate::db::pool::Db;
use crate::db::queries::tables::{KnownTable, find_where, present};
use crate::error::Result;
use crate::model::names::{Address, full_name};
use crate::model::policy::Target;

const NAMES_COMPARED: u64 = 5_000;

/// Up to two of a catalog's tables with this name in any letter case.
pub(crate) async fn tables_like(db: &Db, (catalog, namespace, table): (&str, &str, &str)) -> Result<Vec<KnownTable>> {
    let same = |column, text: &str| Expr::expr(Func::lower(Expr::col(column))).eq(Func::lower(Expr::val(text)));
    let query = present(Some(catalog), Condition::all())
        .filter(same(identifier::Column::DbName, namespace))
        .filter(same(identifier::Column::TableName, table));
    find_where(&db.pool, query.limit(2)).await
}

/// The namespace that is spelled so, or the only one that is in some letter case.
pub(crate) async fn namespace_like(db: &Db, catalog: &str, typed: &str) -> Result<Option<String>> {
    let names = identifier::Entity::find().filter(identifier::Column::CatalogName.eq(catalog));
    let names = names.select_only().column(identifier::Column::DbName).distinct().into_tuple::<String>();
    let names = names.all(&db.pool).await?;
    let levels =
        names.iter().flat_map(|name| name.match_indices('.').map(|(dot, _)| &name[..dot]).chain([name.as_str()]));
    let alike: BTreeSet<&str> = levels.filter(|name| name.to_lowercase() == typed.to_lowercase()).collect();
    Ok(alike.iter().find(|name| **name == typed || alike.len() == 1).map(|name| (*name).to_owned()))
}

/// By id: those whose name holds every word of `search`.
pub(crate) async fn search_tables(
    db: &Db,
    catalog: Option<&str>,
    search: &str,
    after_id: i64,
    limit: u64,
) -> Result<Vec<KnownTable>> {
    let words = search.split(|c: char| c == '.' || c.is_whitespace()).filter(|word| !word.is_empty());
    let page = present(catalog, Condition::all().add(state::Column::TableId.gt(after_id)))
        .filter(words.map(name_holds).fold(Condition::all(), Condition::add))
        .filter(identifier::Column::TableId.gt(after_id));
    find_where(&db.pool, page.order_by_asc(identifier::Column::TableId).limit(limit)).await
}

/// The full name of the table that an address is most likely a typo for.
pub(crate) async fn nearest_table(db: &Db, (catalog, namespace, table): Address<'_>) -> Result<Option<String>> {
    use identifier::Column::{DbName, TableName};
    let names = |column, condition: Expr| {
        let names = present(Some(catalog), Condition::all()).filter(condition).select_only().column(column);
        names.limit(NAMES_COMPARED).into_tuple::<String>().all(&db.pool)
    };
    let siblings = names(TableName, DbName.eq(namespace)).await?;
    if let Some(near) = nearest(table, siblings.iter().map(String::as_str)) {
        return Ok(Some(full_name(catalog, namespace, near)));
    }
    let homes = names(DbName, TableName.eq(table)).await?;
    let home = nearest(namespace, homes.iter().map(String::as_str)).or(homes.first().map(String::as_str));
    Ok(home.map(|home| full_name(catalog, home, table)))
}

fn name_holds(word: &str) -> Condition {
    use identifier::Column::{CatalogName, DbName, TableName};
    let escaped = word.replace('!', "!!").replace('%', "!%").replace('_', "!_");
    // SQLite folds only ASCII, so the word is also tried as it was typed.
    let spellings = BTreeSet::from([escaped.to_lowercase(), escaped.to_ascii_lowercase()]);
    let mut any = Condition::any();
    for column in [CatalogName, DbName, TableName] {
        for spelling in &spellings {
            let pattern = LikeExpr::new(format!("%{spelling}%")).escape('!');
            any = any.add(Expr::expr(Func::lower(Expr::col(column))).like(pattern));
        }
    }
    any
}

pub(crate) async fn tables_after(db: &Db, catalog: Option<&str>, after_id: i64, limit: u64) -> Result<Vec<KnownTable>> {
    search_tables(db, catalog, "", after_id, limit).await
}

/// `catalog` is the target's, as it is registered.
pub(crate) async fn covers_a_table(db: &Db, catalog: &str, target: &Target) -> Result<bool> {
    use identifier::Column::{CatalogName, DbName, TableName};
    let Target { namespace, table, .. } = target;
    let nested = DbName.gt(format!("{namespace}.")).and(DbName.lt(format!("{namespace}/")));
    let named = match table.as_str() {
        _ if target.is_catalog() => return Ok(true),
        "" => DbName.eq(namespace).or(nested),
        _ => DbName.eq(namespace).and(TableName.eq(table)),
    };
    Ok(identifier::Entity::find().filter(CatalogName.eq(catalog).and(named)).one(&db.pool).await?.is_some())
}
