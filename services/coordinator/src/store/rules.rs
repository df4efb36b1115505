//! The catalogs and policies that govern some tables, read together.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use icesweep_proto::v1::job::Work;
use icesweep_proto::v1::{Catalog, Job, Policy, TableSource};
use icesweep_settings::{Properties, Settings};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter};

use super::entity::{catalog, policy};
use super::tables::full_name;
use super::{KnownTable, PATH_CATALOG, Store, Target, from_json};
use crate::error::Result;

/// A catalog, a namespace and a table. The last one or two may be empty.
pub(super) type Address<'a> = (&'a str, &'a str, &'a str);

#[derive(Default)]
pub(super) struct Rules {
    catalogs: BTreeMap<String, Catalog>,
    policies: HashMap<Target, Policy>,
}

impl Rules {
    pub(super) async fn load(database: &impl ConnectionTrait, mut addresses: Vec<Address<'_>>) -> Result<Self> {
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
            catalogs: catalogs.iter().map(|row| (row.name.clone(), row.with_secrets())).collect(),
            policies: policies.all(database).await?.iter().map(|row| (row.target(), row.describe())).collect(),
        })
    }

    /// In order.
    pub(super) fn catalog_names(&self) -> impl Iterator<Item = &str> {
        self.catalogs.keys().map(String::as_str)
    }

    pub(super) fn has_catalog(&self, name: &str) -> bool {
        self.catalogs.contains_key(name)
    }

    /// `None` if the catalog is not registered.
    pub(super) fn source(&self, (catalog, namespace, table): Address<'_>) -> Option<TableSource> {
        let (name, catalog) = match catalog {
            PATH_CATALOG => (table.to_owned(), None),
            _ => (full_name(catalog, namespace, table), Some(self.catalogs.get(catalog)?.clone())),
        };
        Some(TableSource { name, catalog, namespace: namespace.to_owned(), table: table.to_owned(), last_seen: None })
    }

    /// Without its lease. `None` if the catalog is not registered.
    pub(super) fn job(&self, address: Address<'_>, settings: Properties, work: Work) -> Option<Job> {
        let policies = self.covering(address).cloned().collect();
        Some(Job { source: Some(self.source(address)?), settings, work: Some(work), policies, ..Default::default() })
    }

    pub(super) fn settings(&self, address: Address<'_>, run: &Properties, table: &Properties) -> Settings {
        let none = Properties::new();
        let catalog = self.catalogs.get(address.0).map_or(&none, |catalog| &catalog.properties);
        let policies: Vec<_> =
            self.covering(address).map(|policy| (policy.target.clone(), policy.settings.clone())).collect();
        Settings::new(run, table, catalog).with_policies(&policies)
    }

    pub(super) fn settings_of(&self, table: &KnownTable, run: &Properties) -> Settings {
        self.settings(table.address(), run, &from_json(Some(&table.state.settings)).unwrap_or_default())
    }

    /// The narrowest first.
    fn covering(&self, (catalog, namespace, table): Address<'_>) -> impl Iterator<Item = &Policy> {
        let above = namespace.rmatch_indices('.').map(|(dot, _)| &namespace[..dot]);
        let namespaces = [namespace].into_iter().chain(above).filter(|name| !name.is_empty()).chain([""]);
        let own = (!table.is_empty()).then_some((namespace, table));
        let targets = own.into_iter().chain(namespaces.map(|name| (name, "")));
        let targets: Vec<_> = targets.map(|(namespace, table)| Target::new((catalog, namespace, table))).collect();
        targets.into_iter().filter_map(|target| self.policies.get(&target))
    }
}

impl Store {
    /// Of a catalog or a namespace.
    pub(crate) async fn settings_at(&self, catalog: &str, namespace: &str, run: &Properties) -> Result<Settings> {
        let address = (catalog, namespace, "");
        Ok(Rules::load(&self.database, vec![address]).await?.settings(address, run, &Properties::new()))
    }

    /// By each table's properties as they were last seen.
    pub(crate) async fn settings_of(&self, tables: &[KnownTable], run: &Properties) -> Result<Vec<Settings>> {
        let rules = Rules::load(&self.database, tables.iter().map(KnownTable::address).collect()).await?;
        Ok(tables.iter().map(|table| rules.settings_of(table, run)).collect())
    }
}
