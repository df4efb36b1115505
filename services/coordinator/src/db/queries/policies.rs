//! The rows of policies.

use std::collections::BTreeMap;

use icesweep_settings::Properties;
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use crate::db::entity::policy;
use crate::db::pool::Db;
use crate::db::write::upsert;
use crate::error::Result;
use crate::model::json::{from_json, to_json};
use crate::model::names::Address;
use crate::model::policy::{Policy, Target};

impl policy::Model {
    pub(crate) fn target(&self) -> Target {
        Target::new((&self.catalog_name, &self.db_name, &self.table_name))
    }

    pub(crate) fn policy(&self) -> Policy {
        let settings = from_json(Some(&self.settings)).unwrap_or_default();
        Policy { target: self.target().to_string(), settings, declared: self.declared }
    }
}

/// Gives a renamed table its policy, unless the new name has one.
pub(crate) async fn copy(database: &impl ConnectionTrait, from: Address<'_>, to: Address<'_>) -> Result<()> {
    let row = policy::Entity::find_by_id(key_of(&Target::new(from))).one(database).await?;
    upsert::<policy::Entity>(database, row.map(|row| row_of(&Target::new(to), &row.policy().settings, false)), []).await
}

/// For a name that a table has left. What a file declares stays for as long as the file says so.
pub(crate) async fn forget(database: &impl ConnectionTrait, address: Address<'_>) -> Result<()> {
    let row = policy::Entity::delete_by_id(key_of(&Target::new(address))).filter(policy::Column::Declared.eq(false));
    Ok(row.exec(database).await.map(drop)?)
}

pub(crate) async fn exists(db: &Db, target: &Target) -> Result<bool> {
    Ok(policy::Entity::find_by_id(key_of(target)).one(&db.pool).await?.is_some())
}

pub(crate) async fn list(db: &Db, after: Option<Target>, limit: u64) -> Result<Vec<(Target, Policy)>> {
    use policy::Column::{CatalogName, DbName, TableName};
    let Target { catalog, namespace, table } = after.unwrap_or_default();
    let key = Expr::tuple([CatalogName, DbName, TableName].map(Expr::col));
    let page = policy::Entity::find().filter(key.gt(Expr::tuple([catalog, namespace, table].map(Expr::val))));
    let page = page.order_by_asc(CatalogName).order_by_asc(DbName).order_by_asc(TableName).limit(limit);
    Ok(page.all(&db.pool).await?.iter().map(|row| (row.target(), row.policy())).collect())
}

pub(crate) async fn set_by_hand(db: &Db) -> Result<BTreeMap<Target, Properties>> {
    let rows = policy::Entity::find().filter(policy::Column::Declared.eq(false)).all(&db.pool).await?;
    Ok(rows.iter().map(|row| (row.target(), row.policy().settings)).collect())
}

pub(crate) fn key_of(target: &Target) -> (String, String, String) {
    (target.catalog.clone(), target.table.clone(), target.namespace.clone())
}

pub(crate) fn row_of(target: &Target, settings: &Properties, declared: bool) -> policy::Model {
    let (catalog_name, table_name, db_name) = key_of(target);
    policy::Model { catalog_name, table_name, db_name, settings: to_json(settings), declared }
}
