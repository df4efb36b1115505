//! What is known of tables. A row is never deleted: a table that has gone is only marked as missing.

use std::collections::{BTreeMap, HashMap, HashSet};

use sea_orm::ActiveValue::Set;
use sea_orm::sea_query::{Condition, Expr, ExprTrait, OnConflict};
use sea_orm::{ColumnTrait, ConnectionTrait, DbBackend, DbErr, EntityTrait, QueryFilter, QuerySelect, QueryTrait};

use crate::db::entity::{identifier, place, state};
use crate::db::pool::Db;
use crate::db::write::upsert;
use crate::error::Result;
use crate::model::names::{self, Address, MAX_NAME_CHARS, PATH_CATALOG, full_name};
use crate::model::schedule::Fingerprints;

#[derive(Debug, Clone)]
pub(crate) struct KnownTable {
    pub identifier: identifier::Model,
    pub state: state::Model,
}

impl KnownTable {
    pub(crate) fn id(&self) -> i64 {
        self.identifier.table_id
    }

    pub(crate) fn name(&self) -> String {
        let identifier::Model { catalog_name, db_name, table_name, .. } = &self.identifier;
        self.state.path.clone().unwrap_or_else(|| full_name(catalog_name, db_name, table_name))
    }

    /// Its catalog, namespace and name, as an inspection holds them.
    pub(crate) fn address(&self) -> (&str, &str, &str) {
        match &self.state.path {
            Some(path) => (PATH_CATALOG, "", path),
            None => (&self.identifier.catalog_name, &self.identifier.db_name, &self.identifier.table_name),
        }
    }
}

impl state::Model {
    pub(crate) fn fingerprints(&self) -> Fingerprints<'_> {
        Fingerprints { settings: &self.settings_fingerprint, head: &self.head }
    }

    /// False too if only its folders could be read.
    pub(crate) fn has_been_read(&self) -> bool {
        !self.location.is_empty() && (self.format_version > 0 || self.problem.is_empty())
    }
}

pub(crate) async fn find(database: &impl ConnectionTrait, table_id: i64) -> Result<Option<KnownTable>> {
    Ok(find_many(database, [table_id]).await?.remove(&table_id))
}

pub(crate) async fn find_many(
    database: &impl ConnectionTrait,
    ids: impl IntoIterator<Item = i64>,
) -> Result<HashMap<i64, KnownTable>> {
    let tables =
        find_where(database, identifier::Entity::find().filter(identifier::Column::TableId.is_in(ids))).await?;
    Ok(tables.into_iter().map(|table| (table.id(), table)).collect())
}

/// Like [`find_many`] in one query, but of each state it reads only the path.
pub(crate) async fn find_names(database: &impl ConnectionTrait, ids: Vec<i64>) -> Result<HashMap<i64, KnownTable>> {
    use identifier::Column::{CatalogName, DbName, TableId, TableName};
    let path = (state::Entity::find().select_only().column(state::Column::Path))
        .filter(Expr::col((state::Entity, state::Column::TableId)).equals((identifier::Entity, TableId)))
        .filter(CatalogName.eq(PATH_CATALOG));
    let names = identifier::Entity::find().select_only().columns([TableId, CatalogName, DbName, TableName]);
    let rows = names.expr(path.into_query()).filter(TableId.is_in(ids)).into_tuple().all(database).await?;
    let named = |(table_id, catalog_name, db_name, table_name, path)| {
        let identifier = identifier::Model { table_id, catalog_name, db_name, table_name };
        (table_id, KnownTable { identifier, state: state::Model { table_id, path, ..Default::default() } })
    };
    Ok(rows.into_iter().map(named).collect())
}

pub(super) async fn find_where(
    database: &impl ConnectionTrait,
    query: sea_orm::Select<identifier::Entity>,
) -> Result<Vec<KnownTable>> {
    let identifiers = query.all(database).await?;
    let states = state::Entity::find().filter(state::Column::TableId.is_in(identifiers.iter().map(|row| row.table_id)));
    let mut states: HashMap<i64, state::Model> =
        states.all(database).await?.into_iter().map(|row| (row.table_id, row)).collect();
    let join = |identifier: identifier::Model| {
        let unseen = || state::Model { table_id: identifier.table_id, ..Default::default() };
        KnownTable { state: states.remove(&identifier.table_id).unwrap_or_else(unseen), identifier }
    };
    Ok(identifiers.into_iter().map(join).collect())
}

/// A path does not fit Amoro's columns, so its hash stands for the namespace and its end for the name.
fn columns_for((catalog, namespace, table): (&str, &str, &str)) -> (String, String, String) {
    if catalog != PATH_CATALOG {
        return (catalog.to_owned(), namespace.to_owned(), table.to_owned());
    }
    let hash = icesweep_settings::digest(table);
    (catalog.to_owned(), hash, table.rsplit('/').next().unwrap_or(table).chars().take(MAX_NAME_CHARS).collect())
}

pub(crate) async fn find_at(database: &impl ConnectionTrait, address: Address<'_>) -> Result<Option<KnownTable>> {
    Ok(find_each(database, &[address]).await?.pop().flatten())
}

/// In one query for each namespace.
pub(crate) async fn find_each(
    database: &impl ConnectionTrait,
    addresses: &[Address<'_>],
) -> Result<Vec<Option<KnownTable>>> {
    let wanted: Vec<_> = addresses.iter().copied().map(columns_for).collect();
    let mut by_namespace: HashMap<(&str, &str), Vec<&str>> = HashMap::new();
    for (catalog, namespace, table) in wanted.iter().filter(|(_, namespace, table)| names::names_fit(namespace, table))
    {
        by_namespace.entry((catalog, namespace)).or_default().push(table);
    }
    // Names are matched as the database matches them, and MySQL overlooks spaces at the end.
    let padding: &[char] = if database.get_database_backend() == DbBackend::MySql { &[' '] } else { &[] };
    let key = |names: [&str; 3]| names.map(|name| name.trim_end_matches(padding).to_owned());
    let mut known = HashMap::new();
    for ((catalog, namespace), names) in by_namespace {
        let query = (identifier::Entity::find().filter(identifier::Column::CatalogName.eq(catalog)))
            .filter(identifier::Column::DbName.eq(namespace))
            .filter(identifier::Column::TableName.is_in(names));
        for table in find_where(database, query).await? {
            known.insert(key([catalog, namespace, &table.identifier.table_name]), table);
        }
    }
    Ok(wanted.iter().map(|(catalog, namespace, table)| known.get(&key([catalog, namespace, table])).cloned()).collect())
}

/// Finds or adds each table. `None` if Amoro's columns cannot hold its name.
pub(crate) async fn register(
    database: &impl ConnectionTrait,
    addresses: &[Address<'_>],
) -> Result<Vec<Option<KnownTable>>> {
    let known = find_each(database, addresses).await?;
    let (mut new, mut rows) = (HashSet::new(), Vec::new());
    for (address, _) in addresses.iter().zip(&known).filter(|(_, known)| known.is_none()) {
        let (catalog, namespace, table) = columns_for(*address);
        if names::names_fit(&namespace, &table) && new.insert(address) {
            rows.push(identifier::ActiveModel {
                catalog_name: Set(catalog),
                db_name: Set(namespace),
                table_name: Set(table),
                ..Default::default()
            });
        }
    }
    if rows.is_empty() {
        return Ok(known);
    }
    use identifier::Column::{CatalogName, DbName, TableName};
    let unless_there = OnConflict::columns([CatalogName, DbName, TableName]).update_column(TableName).to_owned();
    identifier::Entity::insert_many(rows).on_conflict(unless_there).exec_without_returning(database).await?;
    let (mut tables, mut states) = (find_each(database, addresses).await?, BTreeMap::new());
    for (address, table) in addresses.iter().zip(&mut tables).filter(|(address, _)| new.contains(address)) {
        let table = table.as_mut().ok_or_else(|| DbErr::Custom("a new table's row has gone".to_owned()))?;
        if address.0 == PATH_CATALOG {
            // Missing until a worker has seen a table there.
            (table.state.path, table.state.missing) = (Some(address.2.to_owned()), true);
        }
        states.insert(table.id(), table.state.clone());
    }
    upsert::<state::Entity>(database, states.into_values(), []).await.map(|()| tables)
}

/// The tables of a catalog, or of all, that are not missing and whose state meets `condition`.
pub(crate) fn present(catalog: Option<&str>, condition: Condition) -> sea_orm::Select<identifier::Entity> {
    let states =
        state::Entity::find().select_only().column(state::Column::TableId).filter(state::Column::Missing.eq(false));
    identifier::Entity::find()
        .apply_if(catalog, |query, name| query.filter(identifier::Column::CatalogName.eq(name)))
        .filter(identifier::Column::TableId.in_subquery(states.filter(condition).into_query()))
}

/// True for a table that has a name and has been read, even if discovery's patterns leave it out.
pub(crate) fn has_places(table_id: impl ColumnTrait) -> Expr {
    let own = Expr::col((place::Entity, place::Column::TableId)).equals(table_id.as_column_ref());
    Expr::exists(place::Entity::find().select_only().column(place::Column::TableId).filter(own).into_query())
}

/// The ids of a catalog's tables whose folders are known.
pub(crate) fn with_places(catalog: &str) -> sea_orm::Select<identifier::Entity> {
    (identifier::Entity::find().select_only().column(identifier::Column::TableId))
        .filter(identifier::Column::CatalogName.eq(catalog))
        .filter(has_places(identifier::Column::TableId))
}

pub(crate) async fn table_at(db: &Db, address: (&str, &str, &str)) -> Result<Option<KnownTable>> {
    find_at(&db.pool, address).await
}

pub(crate) async fn register_path(db: &Db, path: &str) -> Result<Option<KnownTable>> {
    let txn = db.begin().await?;
    let table = register(&txn, &[(PATH_CATALOG, "", path)]).await?.pop().flatten();
    txn.commit().await?;
    Ok(table)
}
