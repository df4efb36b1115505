//! Tables that have lost their name. Their folders stay guarded until it is known that they were dropped.
//!
//! A table that its catalog no longer has may only have been renamed, and a discovery that is under way can miss both
//! names. So it counts as dropped only after a complete discovery that began once it had vanished.

use std::collections::{BTreeMap, BTreeSet};

use icesweep_proto::fit_message;
use icesweep_proto::v1::TableReport;
use icesweep_proto::v1::former_table::Fate;
use icesweep_settings::duration::{DAY, millis};
use sea_orm::sea_query::{Condition, Expr, ExprTrait};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, Iterable, QueryFilter, QuerySelect, QueryTrait};

use crate::db::clock;
use crate::db::entity::{former, former_place, place, state};
use crate::db::queries::places::{place_key, store_of};
use crate::db::queries::tables::{self, KnownTable};
use crate::db::write::upsert;
use crate::error::Result;
use crate::model::names::{PATH_CATALOG, full_name, table_key};

/// After this, a dropped table's leftovers need `safety.dead-table-uuids` like those of any unknown table.
const DAYS_DROPPED_ARE_KEPT: u32 = 90;
const ROWS_AT_ONCE: usize = 500;

fn row(catalog: &str, name: &str, (uuid, location): (&str, &str), fate: Fate, now: i64) -> former::Model {
    former::Model {
        table_key: table_key(uuid, location),
        catalog_name: catalog.to_owned(),
        name: fit_message(name),
        uuid: fit_message(uuid).chars().take(64).collect(),
        location: fit_message(location),
        store: store_of(location),
        fate: fate.as_str_name().to_owned(),
        vanished_at: now,
        listed_at: now,
    }
}

async fn save(
    database: &impl ConnectionTrait,
    rows: BTreeMap<String, former::Model>,
    places: impl IntoIterator<Item = (String, String)>,
) -> Result<()> {
    upsert::<former::Entity>(database, rows.into_values(), former::Column::iter().skip(1)).await?;
    // Two names of one table give the same rows, and one statement may not write a row twice.
    let places: BTreeSet<_> = places.into_iter().collect();
    let places: Vec<_> =
        places.into_iter().map(|(table_key, place)| former_place::Model { table_key, place }).collect();
    for places in places.chunks(ROWS_AT_ONCE) {
        upsert::<former_place::Entity>(database, places.to_vec(), []).await?;
    }
    Ok(())
}

/// Moves these tables' folders from their names to the record of former tables.
pub(super) async fn retire(database: &impl ConnectionTrait, known: &[&KnownTable], fate: Fate) -> Result<()> {
    if known.is_empty() {
        return Ok(());
    }
    let are_theirs = || place::Column::TableId.is_in(known.iter().map(|table| table.id()));
    let places = place::Entity::find().filter(are_theirs()).all(database).await?;
    let now = clock::now(database).await?;
    let (mut rows, mut kept) = (BTreeMap::new(), Vec::new());
    // A table that is known by its path has no other name to turn up under.
    for table in known.iter().filter(|table| table.identifier.catalog_name != PATH_CATALOG) {
        let identity = (table.state.uuid.as_str(), table.state.location.as_str());
        let row = row(&table.identifier.catalog_name, &table.name(), identity, fate, now);
        let row = former::Model { listed_at: table.state.seen_at, ..row };
        for own in places.iter().filter(|place| place.table_id == table.id()) {
            kept.push((row.table_key.clone(), own.place.clone()));
            rows.insert(row.table_key.clone(), row.clone());
        }
    }
    save(database, rows, kept).await?;
    Ok(place::Entity::delete_many().filter(are_theirs()).exec(database).await.map(drop)?)
}

/// For a catalog that is being removed or replaced. No discovery will tell what becomes of its tables.
pub(super) async fn abandon_catalog(database: &impl ConnectionTrait, catalog: &str) -> Result<()> {
    let ids: Vec<i64> = tables::with_places(catalog).into_tuple().all(database).await?;
    for ids in ids.chunks(ROWS_AT_ONCE) {
        let known = tables::find_many(database, ids.to_vec()).await?;
        retire(database, &known.values().collect::<Vec<_>>(), Fate::Unreachable).await?;
        // So that the next discovery under this name reads them again, and gives them their folders back.
        let unread = state::Entity::update_many().col_expr(state::Column::Version, Expr::val(""));
        unread.filter(state::Column::TableId.is_in(ids.to_vec())).exec(database).await?;
    }
    let abandoned = becoming(Fate::Unreachable).filter(is_vanished_from(catalog));
    Ok(abandoned.exec(database).await.map(drop)?)
}

/// For a table whose name is too long to store. Its folders are guarded all the same.
pub(super) async fn note_unnamed(
    database: &impl ConnectionTrait,
    catalog: &str,
    report: &TableReport,
    now: i64,
) -> Result<()> {
    if report.location.is_empty() {
        return Ok(());
    }
    let name = full_name(catalog, &report.namespace, &report.table);
    let row = row(catalog, &name, (&report.uuid, &report.location), Fate::Unreachable, now);
    let folders = report.write_locations.iter().chain([&report.location]);
    let places: Vec<_> = folders.map(|folder| (row.table_key.clone(), place_key(folder))).collect();
    save(database, BTreeMap::from([(row.table_key.clone(), row)]), places).await
}

/// After a discovery that listed all of a catalog, but could not read some tables in `stores_with_gaps`.
pub(super) async fn confirm_dropped(
    database: &impl ConnectionTrait,
    catalog: &str,
    started_at: i64,
    stores_with_gaps: Vec<&String>,
) -> Result<()> {
    let confirmed = (becoming(Fate::Dropped).filter(is_vanished_from(catalog)))
        .filter(former::Column::VanishedAt.lte(started_at))
        .filter(former::Column::Store.is_not_in(stores_with_gaps));
    Ok(confirmed.exec(database).await.map(drop)?)
}

pub(super) fn is_vanished_from(catalog: &str) -> Condition {
    Condition::all()
        .add(former::Column::Fate.eq(Fate::Vanished.as_str_name()))
        .add(former::Column::CatalogName.eq(catalog))
}

fn becoming(fate: Fate) -> sea_orm::UpdateMany<former::Entity> {
    former::Entity::update_many().col_expr(former::Column::Fate, Expr::val(fate.as_str_name()))
}

/// A renamed table's record stays, since it says where that table used to write.
pub(crate) async fn trim(database: &impl ConnectionTrait, now: i64) -> Result<()> {
    let named = (state::Entity::find().select_only().column(state::Column::TableId))
        .filter(Expr::col((state::Entity, state::Column::TableKey)).equals((former::Entity, former::Column::TableKey)))
        .filter(state::Column::Missing.eq(false));
    let old = (former::Entity::find().select_only().column(former::Column::TableKey))
        .filter(former::Column::Fate.eq(Fate::Dropped.as_str_name()))
        .filter(former::Column::VanishedAt.lt(now - millis(DAYS_DROPPED_ARE_KEPT * DAY)))
        .filter(Expr::exists(named.into_query()).not());
    let keys: Vec<String> = old.limit(ROWS_AT_ONCE as u64).into_tuple().all(database).await?;
    if !keys.is_empty() {
        former_place::Entity::delete_many().filter(former_place::Column::TableKey.is_in(&keys)).exec(database).await?;
        former::Entity::delete_many().filter(former::Column::TableKey.is_in(&keys)).exec(database).await?;
    }
    Ok(())
}
