//! Which other tables may keep files in some folders. The worker judges each one; this only finds them.

use std::collections::{BTreeMap, BTreeSet};

use icesweep_proto::time::timestamp;
use icesweep_proto::v1::former_table::Fate;
use icesweep_proto::v1::{FormerTable, LastSeen, OpenTableResponse, TableSource};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect};

use crate::db::entity::{former, former_place, place, state};
use crate::db::pool::Db;
use crate::db::queries::places::{folder_of, is_near};
use crate::db::queries::tables::{self, KnownTable};
use crate::error::Result;
use crate::inventory::catalogs;
use crate::model::names::table_key;
use crate::scheduler::rules::Rules;

const MAX_NEIGHBOURS: usize = 100;
/// A table that is dropped and made again every hour comes to about 2,000.
const MAX_FORMER_TABLES: usize = 10_000;

/// The other tables that have had files at, above or below one of `folders`. The first is the table's location.
pub(crate) async fn find(db: &Db, table_id: i64, folders: &[&str]) -> Result<OpenTableResponse> {
    let location = folders.first().copied().unwrap_or_default();
    let near = (place::Entity::find().select_only().column(place::Column::TableId).distinct())
        .filter(is_near(place::Column::Place, folders))
        .filter(place::Column::TableId.ne(table_id));
    let ids: Vec<i64> = near.limit(MAX_NEIGHBOURS as u64 + 1).into_tuple().all(&db.pool).await?;
    let mut named: BTreeMap<i64, Vec<String>> = ids.into_iter().map(|id| (id, Vec::new())).collect();

    let formers = former_tables_near(db, folders).await?;
    let more_neighbours = formers.len() > MAX_FORMER_TABLES;
    let listed = listed_with(db, formers.iter().map(|(row, _)| row.uuid.as_str()).collect()).await?;
    let mut former_tables = Vec::new();
    for (row, places) in formers {
        let places: Vec<String> = places.into_iter().map(|key| folder_of(key, location)).collect();
        let same_uuid: Vec<_> = listed.iter().filter(|state| state.uuid == row.uuid).collect();
        let is_renamed = same_uuid.iter().any(|state| table_key(&state.uuid, &state.location) == row.table_key);
        // One that has changed its location too may still need its old files.
        for renamed in &same_uuid {
            named.entry(renamed.table_id).or_default().extend(places.clone());
        }
        let fate = Fate::from_str_name(&row.fate).unwrap_or(Fate::Unreachable);
        let is_explained = match fate {
            // One table can have two names, so finding it under another does not say where this one went.
            Fate::Vanished => false,
            Fate::Dropped => !same_uuid.is_empty(),
            Fate::Unreachable | Fate::Unspecified => is_renamed,
        };
        let last_seen = LastSeen { table_id: 0, uuid: row.uuid, location: row.location, folders: places };
        former_tables.extend((!is_explained).then(|| FormerTable {
            name: row.name,
            last_seen: Some(last_seen),
            fate: fate.into(),
            list_time: Some(timestamp(row.listed_at)),
        }));
    }
    named.remove(&table_id);
    let more_neighbours = more_neighbours || named.len() > MAX_NEIGHBOURS;
    let mut found = OpenTableResponse { more_neighbours, former_tables, ..Default::default() };
    if named.is_empty() {
        return Ok(found);
    }

    let ids: Vec<i64> = named.keys().copied().take(MAX_NEIGHBOURS).collect();
    for row in place::Entity::find().filter(place::Column::TableId.is_in(ids.clone())).all(&db.pool).await? {
        named.entry(row.table_id).or_default().push(folder_of(row.place, location));
    }
    let tables = tables::find_many(&db.pool, ids).await?;
    let rules = Rules::load(&db.pool, tables.values().map(KnownTable::address).collect()).await?;
    for table in tables.values() {
        let last_seen = Some(LastSeen {
            table_id: table.id(),
            uuid: table.state.uuid.clone(),
            location: table.state.location.clone(),
            folders: named.remove(&table.id()).unwrap_or_default(),
        });
        match catalogs::source(&rules, table.address()) {
            Some(source) => found.neighbours.push(TableSource { last_seen, ..source }),
            None => found.former_tables.push(FormerTable {
                name: table.name(),
                last_seen,
                fate: Fate::Unreachable.into(),
                list_time: None,
            }),
        }
    }
    found.neighbours.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(found)
}

/// Each with those of its places that are near.
async fn former_tables_near(db: &Db, folders: &[&str]) -> Result<Vec<(former::Model, Vec<String>)>> {
    let near = former_place::Entity::find().filter(is_near(former_place::Column::Place, folders));
    let mut places: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for row in near.all(&db.pool).await? {
        places.entry(row.table_key).or_default().push(row.place);
    }
    if places.is_empty() {
        return Ok(Vec::new());
    }
    let keys = places.keys().take(MAX_FORMER_TABLES + 1);
    let rows = former::Entity::find().filter(former::Column::TableKey.is_in(keys)).all(&db.pool).await?;
    Ok(rows.into_iter().filter_map(|row| places.remove(&row.table_key).map(|places| (row, places))).collect())
}

/// The tables with these UUIDs that still have a name, even one that discovery's patterns leave out.
async fn listed_with(db: &Db, uuids: BTreeSet<&str>) -> Result<Vec<state::Model>> {
    if uuids.is_empty() {
        return Ok(Vec::new());
    }
    let listed = state::Entity::find().filter(state::Column::Uuid.is_in(uuids));
    Ok(listed.filter(tables::has_places(state::Column::TableId)).all(&db.pool).await?)
}
