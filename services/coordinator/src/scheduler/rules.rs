//! The settings in force for some tables, from their catalogs and policies, which are read together.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use icesweep_settings::{Properties, Settings};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter};

use crate::db::entity::{catalog, policy};
use crate::db::pool::Db;
use crate::db::queries::tables::KnownTable;
use crate::error::Result;
use crate::model::json::from_json;
use crate::model::names::{Address, PATH_CATALOG};
use crate::model::policy::{Policy, Target};

#[derive(Default)]
pub(crate) struct Rules {
    /// Each with its properties parsed.
    catalogs: BTreeMap<String, (catalog::Model, Properties)>,
    policies: HashMap<Target, Policy>,
}

impl Rules {
    pub(crate) async fn load(database: &impl ConnectionTrait, mut addresses: Vec<Address<'_>>) -> Result<Self> {
        addresses.retain(|(catalog, ..)| *catalog != PATH_CATALOG);
        if addresses.is_empty() {
            return Ok(Rules::default());
        }
        let names: BTreeSet<&str> = addresses.iter().map(|(catalog, ..)| *catalog).collect();
        let tables: BTreeSet<&str> = addresses.iter().map(|(.., table)| *table).chain([""]).collect();
        let catalogs = catalog::Entity::find().filter(catalog::Column::Name.is_in(names.clone())).all(database).await?;
        let policies = (policy::Entity::find().filter(policy::Column::TableName.is_in(tables)))
            .filter(policy::Column::CatalogName.is_in(names.iter().map(|name| name.to_ascii_lowercase())));
        Ok(Rules {
            catalogs: catalogs
                .into_iter()
                .map(|row| {
                    let properties = from_json(Some(&row.properties)).unwrap_or_default();
                    (row.name.clone(), (row, properties))
                })
                .collect(),
            policies: policies.all(database).await?.iter().map(|row| (row.target(), row.policy())).collect(),
        })
    }

    /// In order.
    pub(crate) fn catalog_names(&self) -> impl Iterator<Item = &str> {
        self.catalogs.keys().map(String::as_str)
    }

    /// `None` if it is not registered.
    pub(crate) fn catalog(&self, name: &str) -> Option<&catalog::Model> {
        self.catalogs.get(name).map(|(row, _)| row)
    }

    pub(crate) fn settings(&self, address: Address<'_>, run: &Properties, table: &Properties) -> Settings {
        let none = Properties::new();
        let catalog = self.catalogs.get(address.0).map_or(&none, |(_, properties)| properties);
        let policies: Vec<_> =
            self.covering(address).map(|policy| (policy.target.clone(), policy.settings.clone())).collect();
        Settings::new(run, table, catalog).with_policies(&policies)
    }

    pub(crate) fn settings_of(&self, table: &KnownTable, run: &Properties) -> Settings {
        self.settings(table.address(), run, &from_json(Some(&table.state.settings)).unwrap_or_default())
    }

    /// The narrowest first.
    pub(crate) fn covering(&self, (catalog, namespace, table): Address<'_>) -> impl Iterator<Item = &Policy> {
        let above = namespace.rmatch_indices('.').map(|(dot, _)| &namespace[..dot]);
        let namespaces = [namespace].into_iter().chain(above).filter(|name| !name.is_empty()).chain([""]);
        let own = (!table.is_empty()).then_some((namespace, table));
        let targets = own.into_iter().chain(namespaces.map(|name| (name, "")));
        let targets: Vec<_> = targets.map(|(namespace, table)| Target::new((catalog, namespace, table))).collect();
        targets.into_iter().filter_map(|target| self.policies.get(&target))
    }
}

/// Of a catalog or a namespace.
pub(crate) async fn settings_at(db: &Db, catalog: &str, namespace: &str, run: &Properties) -> Result<Settings> {
    let address = (catalog, namespace, "");
    Ok(Rules::load(&db.pool, vec![address]).await?.settings(address, run, &Properties::new()))
}

/// By each table's properties as they were last seen.
pub(crate) async fn settings_of(db: &Db, tables: &[KnownTable], run: &Properties) -> Result<Vec<Settings>> {
    let rules = Rules::load(&db.pool, tables.iter().map(KnownTable::address).collect()).await?;
    Ok(tables.iter().map(|table| rules.settings_of(table, run)).collect())
}
