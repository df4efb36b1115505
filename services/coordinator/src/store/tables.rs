//! What is known of tables. A row is never deleted: a table that has gone is only marked as missing.

use std::collections::{BTreeMap, HashMap, HashSet};

use icesweep_proto::time::timestamp;
use icesweep_proto::v1::Table;
use icesweep_proto::v1::former_table::Fate;
use sea_orm::sea_query::{Condition, Expr, ExprTrait, OnConflict};
use sea_orm::{
    ActiveValue::Set, ColumnTrait, ConnectionTrait, DbBackend, DbErr, EntityTrait, QueryFilter, QuerySelect, QueryTrait,
};

use super::entity::{identifier, place, schedule, state};
use super::rules::Address;
use super::{Store, damage, former, from_json, journal, renames, schedules, upsert};
use crate::error::Result;

/// The `catalog_name` of tables that are known by their paths. No catalog can have this name.
pub(crate) const PATH_CATALOG: &str = "_path";
const MAX_NAMESPACE_CHARS: usize = 128;
const MAX_NAME_CHARS: usize = 256;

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

    /// Its catalog, namespace and name, as an errand holds them.
    pub(crate) fn address(&self) -> (&str, &str, &str) {
        match &self.state.path {
            Some(path) => (PATH_CATALOG, "", path),
            None => (&self.identifier.catalog_name, &self.identifier.db_name, &self.identifier.table_name),
        }
    }
}

impl state::Model {
    /// False too if only its folders could be read.
    pub(super) fn has_been_read(&self) -> bool {
        !self.location.is_empty() && (self.format_version > 0 || self.problem.is_empty())
    }
}

pub(super) fn full_name(catalog: &str, namespace: &str, table: &str) -> String {
    [catalog, namespace, table].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(".")
}

pub(super) async fn find(database: &impl ConnectionTrait, table_id: i64) -> Result<Option<KnownTable>> {
    Ok(find_many(database, [table_id]).await?.remove(&table_id))
}

pub(super) async fn find_many(
    database: &impl ConnectionTrait,
    ids: impl IntoIterator<Item = i64>,
) -> Result<HashMap<i64, KnownTable>> {
    let tables =
        find_where(database, identifier::Entity::find().filter(identifier::Column::TableId.is_in(ids))).await?;
    Ok(tables.into_iter().map(|table| (table.id(), table)).collect())
}

/// Like [`find_many`] in one query, but of each state it reads only the path.
pub(super) async fn find_names(database: &impl ConnectionTrait, ids: Vec<i64>) -> Result<HashMap<i64, KnownTable>> {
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

pub(super) async fn find_at(database: &impl ConnectionTrait, address: Address<'_>) -> Result<Option<KnownTable>> {
    Ok(find_each(database, &[address]).await?.pop().flatten())
}

/// In one query for each namespace.
pub(super) async fn find_each(
    database: &impl ConnectionTrait,
    addresses: &[Address<'_>],
) -> Result<Vec<Option<KnownTable>>> {
    let wanted: Vec<_> = addresses.iter().copied().map(columns_for).collect();
    let mut by_namespace: HashMap<(&str, &str), Vec<&str>> = HashMap::new();
    for (catalog, namespace, table) in wanted.iter().filter(|(_, namespace, table)| names_fit(namespace, table)) {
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

pub(crate) fn names_fit(namespace: &str, table: &str) -> bool {
    let fits = |name: &str, limit: usize| name.chars().count() <= limit && !name.contains('\0');
    fits(namespace, MAX_NAMESPACE_CHARS) && fits(table, MAX_NAME_CHARS)
}

/// Finds or adds each table. `None` if Amoro's columns cannot hold its name.
pub(super) async fn register(
    database: &impl ConnectionTrait,
    addresses: &[Address<'_>],
) -> Result<Vec<Option<KnownTable>>> {
    let known = find_each(database, addresses).await?;
    let (mut new, mut rows) = (HashSet::new(), Vec::new());
    for (address, _) in addresses.iter().zip(&known).filter(|(_, known)| known.is_none()) {
        let (catalog, namespace, table) = columns_for(*address);
        if names_fit(&namespace, &table) && new.insert(address) {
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

/// For a table that its catalog no longer has under this name.
pub(super) async fn mark_gone(database: &impl ConnectionTrait, table: Option<KnownTable>) -> Result<()> {
    let Some(table) = table else { return Ok(()) };
    former::retire(database, &[&table], Fate::Vanished).await?;
    mark_missing(database, vec![table.id()]).await?;
    renames::follow(database, &[&table.state.table_key]).await
}

pub(super) async fn mark_missing(database: &impl ConnectionTrait, table_ids: Vec<i64>) -> Result<()> {
    for ids in table_ids.chunks(500) {
        let marked = state::Entity::update_many().col_expr(state::Column::Missing, Expr::val(true));
        let marked = marked.col_expr(state::Column::Version, Expr::val(""));
        marked.filter(state::Column::TableId.is_in(ids.to_vec())).exec(database).await?;
        unschedule(database, ids).await?;
    }
    Ok(())
}

pub(super) async fn unschedule(database: &impl ConnectionTrait, ids: &[i64]) -> Result<()> {
    let states = state::Entity::update_many().col_expr(state::Column::SettingsFingerprint, Expr::val(""));
    states.filter(state::Column::TableId.is_in(ids.to_vec())).exec(database).await?;
    schedule::Entity::delete_many().filter(schedule::Column::TableId.is_in(ids.to_vec())).exec(database).await?;
    Ok(())
}

/// The tables of a catalog, or of all, that are not missing and whose state meets `condition`.
pub(super) fn present(catalog: Option<&str>, condition: Condition) -> sea_orm::Select<identifier::Entity> {
    let states =
        state::Entity::find().select_only().column(state::Column::TableId).filter(state::Column::Missing.eq(false));
    identifier::Entity::find()
        .apply_if(catalog, |query, name| query.filter(identifier::Column::CatalogName.eq(name)))
        .filter(identifier::Column::TableId.in_subquery(states.filter(condition).into_query()))
}

/// True for a table that has a name and has been read, even if discovery's patterns leave it out.
pub(super) fn has_places(table_id: impl ColumnTrait) -> Expr {
    let own = Expr::col((place::Entity, place::Column::TableId)).equals(table_id.as_column_ref());
    Expr::exists(place::Entity::find().select_only().column(place::Column::TableId).filter(own).into_query())
}

/// The ids of a catalog's tables whose folders are known.
pub(super) fn with_places(catalog: &str) -> sea_orm::Select<identifier::Entity> {
    (identifier::Entity::find().select_only().column(identifier::Column::TableId))
        .filter(identifier::Column::CatalogName.eq(catalog))
        .filter(has_places(identifier::Column::TableId))
}

impl Store {
    pub(crate) async fn table_at(&self, address: (&str, &str, &str)) -> Result<Option<KnownTable>> {
        find_at(&self.database, address).await
    }

    pub(crate) async fn register_path(&self, path: &str) -> Result<Option<KnownTable>> {
        let db = self.begin().await?;
        let table = register(&db, &[(PATH_CATALOG, "", path)]).await?.pop().flatten();
        db.commit().await?;
        Ok(table)
    }

    pub(crate) async fn tables_after(
        &self,
        catalog: Option<&str>,
        after_id: i64,
        limit: u64,
    ) -> Result<Vec<KnownTable>> {
        self.search_tables(catalog, "", after_id, limit).await
    }

    pub(crate) async fn describe_tables(&self, tables: Vec<KnownTable>) -> Result<Vec<Table>> {
        let mut schedules = schedules::of_tables(&self.database, tables.iter().map(KnownTable::id).collect()).await?;
        schedules.sort_by(|a, b| a.process_type.cmp(&b.process_type));
        let key_of = |state: &state::Model| journal::table_key(&state.uuid, &state.location);
        let damaged =
            damage::of_tables(&self.database, tables.iter().map(|table| key_of(&table.state)).collect()).await?;
        let describe = |table: KnownTable| {
            let damage = damaged.get(&key_of(&table.state));
            let (name, state) = (table.name(), table.state);
            let own: Vec<_> = schedules.iter().filter(|row| row.table_id == state.table_id).collect();
            Table {
                table_id: state.table_id,
                name,
                schedules: own.iter().map(|row| row.describe(&state)).collect(),
                unhealthy: damage.is_some() || own.iter().any(|row| row.is_unhealthy()),
                damage: damage.map(|row| row.description.clone()).unwrap_or_default(),
                damage_time: damage.map(|row| timestamp(row.found_at)),
                settings: from_json(Some(&state.settings)).unwrap_or_default(),
                uuid: state.uuid,
                location: state.location,
                format_version: state.format_version,
                snapshot_count: state.snapshot_count,
                problem: Some(state.problem)
                    .filter(|text| !text.is_empty())
                    .or(state.schedule_problem)
                    .unwrap_or_default(),
            }
        };
        Ok(tables.into_iter().map(describe).collect())
    }
}
