//! Settings for a catalog, a namespace or a table. They go by name, so they outlast a catalog's removal.

use std::fmt;

use icesweep_proto::v1::Policy;
use icesweep_settings::Properties;
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use super::entity::policy;
use super::rules::Address;
use super::tables::{self, full_name};
use super::{Store, clock, from_json, schedules, to_json, upsert};
use crate::error::{Error, Result};

const TABLES_AT_ONCE: u64 = 200;

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Target {
    /// In lower case.
    pub catalog: String,
    pub namespace: String,
    /// Empty for a namespace or a catalog.
    pub table: String,
}

impl Target {
    pub(crate) fn new((catalog, namespace, table): Address<'_>) -> Self {
        Target { catalog: catalog.to_ascii_lowercase(), namespace: namespace.to_owned(), table: table.to_owned() }
    }

    pub(crate) fn is_catalog(&self) -> bool {
        self.namespace.is_empty() && self.table.is_empty()
    }

    pub(crate) fn covers(&self, namespace: &str, table: &str) -> bool {
        match self.table.as_str() {
            "" => {
                self.is_catalog()
                    || namespace
                        .strip_prefix(&self.namespace)
                        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
            }
            own => (own, self.namespace.as_str()) == (table, namespace),
        }
    }

    pub(super) fn key(&self) -> (String, String, String) {
        (self.catalog.clone(), self.table.clone(), self.namespace.clone())
    }

    pub(super) fn row(&self, settings: &Properties, declared: bool) -> policy::Model {
        let (catalog_name, table_name, db_name) = self.key();
        policy::Model { catalog_name, table_name, db_name, settings: to_json(settings), declared }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let table = if self.table.is_empty() && !self.is_catalog() { "*" } else { &self.table };
        formatter.write_str(&full_name(&self.catalog, &self.namespace, table))
    }
}

impl policy::Model {
    pub(super) fn target(&self) -> Target {
        Target::new((&self.catalog_name, &self.db_name, &self.table_name))
    }

    pub(super) fn describe(&self) -> Policy {
        let settings = from_json(Some(&self.settings)).unwrap_or_default();
        Policy { target: self.target().to_string(), settings, declared: self.declared }
    }
}

/// Gives a renamed table its policy, unless the new name has one.
pub(super) async fn copy(database: &impl ConnectionTrait, from: Address<'_>, to: Address<'_>) -> Result<()> {
    let row = policy::Entity::find_by_id(Target::new(from).key()).one(database).await?;
    upsert::<policy::Entity>(database, row.map(|row| Target::new(to).row(&row.describe().settings, false)), []).await
}

/// For a name that a table has left. What a file declares stays for as long as the file says so.
pub(super) async fn forget(database: &impl ConnectionTrait, address: Address<'_>) -> Result<()> {
    let row = policy::Entity::delete_by_id(Target::new(address).key()).filter(policy::Column::Declared.eq(false));
    Ok(row.exec(database).await.map(drop)?)
}

impl Store {
    pub(crate) async fn has_policy(&self, target: &Target) -> Result<bool> {
        Ok(policy::Entity::find_by_id(target.key()).one(&self.database).await?.is_some())
    }

    /// Returns the policy as it then is. One that has no settings left is removed.
    pub(crate) async fn edit_policy(
        &self,
        target: &Target,
        may_edit_declared: bool,
        edit: impl FnOnce(&mut Properties),
    ) -> Result<Policy> {
        let db = self.begin().await?;
        // This locks the row, whether or not it existed.
        upsert::<policy::Entity>(&db, [target.row(&Properties::new(), false)], []).await?;
        let mut policy = policy::Entity::find_by_id(target.key()).one(&db).await?.unwrap_or_default().describe();
        if policy.declared && !may_edit_declared {
            return Err(Error::Precondition(format!("policy {target} comes from the --config file; change it there")));
        }
        edit(&mut policy.settings);
        let row = target.row(&policy.settings, false);
        if policy.settings.is_empty() {
            policy::Entity::delete_by_id(target.key()).exec(&db).await?;
        } else {
            upsert::<policy::Entity>(&db, [row.clone()], [policy::Column::Settings, policy::Column::Declared]).await?;
        }
        db.commit().await?;
        self.realign(target).await.map(|()| row.describe())
    }

    /// Brings the schedules of a target's tables into line. If this is cut short, the next discovery finishes it.
    pub(crate) async fn realign(&self, target: &Target) -> Result<()> {
        let Some(catalog) = self.find_catalog(&target.catalog).await? else { return Ok(()) };
        let mut after_id = i64::MIN;
        loop {
            let mut page = match target.table.is_empty() {
                true => self.tables_after(Some(&catalog.name), after_id, TABLES_AT_ONCE).await?,
                false => Vec::from_iter(
                    tables::find_at(&self.database, (&catalog.name, &target.namespace, &target.table)).await?,
                ),
            };
            let next = page.last().filter(|_| page.len() as u64 == TABLES_AT_ONCE).map(|last| last.id());
            page.retain(|table| target.covers(&table.identifier.db_name, &table.identifier.table_name));
            let db = self.begin().await?;
            schedules::align(&db, &page, clock::now(&db).await?).await?;
            db.commit().await?;
            match next {
                Some(id) => after_id = id,
                None => return Ok(()),
            }
        }
    }

    pub(crate) async fn list_policies(&self, after: Option<Target>, limit: u64) -> Result<Vec<(Target, Policy)>> {
        use policy::Column::{CatalogName, DbName, TableName};
        let Target { catalog, namespace, table } = after.unwrap_or_default();
        let key = Expr::tuple([CatalogName, DbName, TableName].map(Expr::col));
        let page = policy::Entity::find().filter(key.gt(Expr::tuple([catalog, namespace, table].map(Expr::val))));
        let page = page.order_by_asc(CatalogName).order_by_asc(DbName).order_by_asc(TableName).limit(limit);
        Ok(page.all(&self.database).await?.iter().map(|row| (row.target(), row.describe())).collect())
    }
}
