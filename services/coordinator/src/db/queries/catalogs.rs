//! Finds registered catalogs.

use icesweep_settings::{nearest, quote};
use sea_orm::sea_query::{Expr, ExprTrait, Func};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use crate::db::entity::{catalog, identifier};
use crate::db::pool::Db;
use crate::error::{Error, Result};

/// Letter case does not matter.
pub(crate) async fn find(db: &Db, name: &str) -> Result<Option<catalog::Model>> {
    let same_name = Expr::expr(Func::lower(Expr::col(catalog::Column::Name)))
        .eq(name.trim().to_ascii_lowercase().replace('\0', " "));
    Ok(catalog::Entity::find().filter(same_name).one(&db.pool).await?)
}

pub(crate) async fn get(db: &Db, name: &str) -> Result<catalog::Model> {
    if let Some(found) = find(db, name).await? {
        return Ok(found);
    }
    let known = list(db, "", None).await?;
    let hint = match nearest(name.trim(), known.iter().map(|row| row.name.as_str())) {
        Some(near) => format!("did you mean {near}?"),
        None => "`icesweep catalog list` shows those there are".to_owned(),
    };
    Err(Error::NotFound(format!("there is no catalog {}; {hint}", quote(name))))
}

/// True if any table, missing or not, is recorded under this catalog name.
pub(crate) async fn has_tables(db: &Db, name: &str) -> Result<bool> {
    let tables = identifier::Entity::find().filter(identifier::Column::CatalogName.eq(name));
    Ok(!name.contains('\0') && tables.one(&db.pool).await?.is_some())
}

pub(crate) async fn list(db: &Db, after_name: &str, limit: Option<u64>) -> Result<Vec<catalog::Model>> {
    let page = catalog::Entity::find().filter(catalog::Column::Name.gt(after_name)).order_by_asc(catalog::Column::Name);
    Ok(page.limit(limit).all(&db.pool).await?)
}
