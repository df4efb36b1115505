//! Makes the database say what a `--config` file says. What was added by hand stays.

use std::collections::{BTreeMap, BTreeSet};

use icesweep_proto::v1::Catalog;
use icesweep_runtime::text::redact_uri;
use icesweep_settings::Properties;
use sea_orm::sea_query::ExprTrait;
use sea_orm::{ColumnTrait, EntityTrait, Iterable, QueryFilter};

use super::entity::{catalog, identifier, policy};
use super::{Store, Target, catalogs, upsert};
use crate::error::Result;

#[derive(Debug, Default)]
pub(crate) struct Declared {
    pub catalogs: Vec<Catalog>,
    pub policies: BTreeMap<Target, Properties>,
}

/// What tells one catalog from another. A password does not.
fn address_of(catalog: &Catalog) -> (&str, String, &str) {
    (&catalog.r#type, redact_uri(&catalog.uri), &catalog.warehouse)
}

impl Store {
    pub(crate) async fn policies_set_by_hand(&self) -> Result<BTreeMap<Target, Properties>> {
        let rows = policy::Entity::find().filter(policy::Column::Declared.eq(false)).all(&self.database).await?;
        Ok(rows.iter().map(|row| (row.target(), row.describe().settings)).collect())
    }

    /// `catalog` is the target's, as it is registered.
    pub(crate) async fn covers_a_table(&self, catalog: &str, target: &Target) -> Result<bool> {
        use identifier::Column::{CatalogName, DbName, TableName};
        let Target { namespace, table, .. } = target;
        let nested = DbName.gt(format!("{namespace}.")).and(DbName.lt(format!("{namespace}/")));
        let named = match table.as_str() {
            _ if target.is_catalog() => return Ok(true),
            "" => DbName.eq(namespace).or(nested),
            _ => DbName.eq(namespace).and(TableName.eq(table)),
        };
        Ok(identifier::Entity::find().filter(CatalogName.eq(catalog).and(named)).one(&self.database).await?.is_some())
    }

    /// All or nothing.
    pub(crate) async fn apply_declared(&self, declared: &Declared) -> Result<()> {
        let db = self.begin().await?;
        let mut changed = BTreeSet::new();
        let mut stored = catalog::Entity::find().all(&db).await?;
        // In the order in which a claim locks them.
        for new in declared.catalogs.iter().map(|new| (&new.name, new)).collect::<BTreeMap<_, _>>().into_values() {
            let old = stored.extract_if(.., |old| old.name.eq_ignore_ascii_case(&new.name)).next();
            // Its tables are recorded under the name as it was first spelled.
            let new = Catalog { name: old.as_ref().map_or(&new.name, |old| &old.name).clone(), ..new.clone() };
            // Pointed at another catalog, it would take all the tables of the old one for dropped.
            if old.as_ref().is_some_and(|old| address_of(&old.with_secrets()) != address_of(&new)) {
                catalogs::forget_discoveries(&db, &new.name).await?;
            }
            if old.is_none_or(|old| !old.declared || old.with_secrets() != new) {
                changed.insert(Target::new((&new.name, "", "")));
                let row = catalog::Model { confirmed: true, declared: true, ..catalog::Model::of(&new) };
                upsert::<catalog::Entity>(&db, [row], catalog::Column::iter().skip(1)).await?;
            }
        }
        for left_out in stored.iter().filter(|old| old.declared) {
            catalogs::remove(&db, &left_out.name).await?;
        }

        let stored = policy::Entity::find().filter(policy::Column::Declared.eq(true)).all(&db).await?;
        let mut stored: BTreeMap<Target, policy::Model> = stored.into_iter().map(|row| (row.target(), row)).collect();
        for (target, settings) in &declared.policies {
            let row = target.row(settings, true);
            if stored.remove(target).as_ref() != Some(&row) {
                upsert::<policy::Entity>(&db, [row], [policy::Column::Settings, policy::Column::Declared]).await?;
                changed.insert(target.clone());
            }
        }
        for left_out in stored.into_keys() {
            policy::Entity::delete_by_id(left_out.key()).exec(&db).await?;
            changed.insert(left_out);
        }
        db.commit().await?;

        // One pass over a catalog does for all its namespaces.
        let widen =
            |target: Target| if target.table.is_empty() { Target::new((&target.catalog, "", "")) } else { target };
        for target in changed.into_iter().map(widen).collect::<BTreeSet<_>>() {
            self.realign(&target).await?;
        }
        Ok(())
    }
}
