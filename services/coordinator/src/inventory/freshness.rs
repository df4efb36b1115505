//! The discoveries that a job needs before it deletes: only they show that no other table has moved in.

use std::collections::BTreeSet;

use icesweep_proto::time::epoch_ms;
use icesweep_proto::v1::{AwaitDiscoveryRequest, Errand as InspectionKind};
use icesweep_settings::Properties;
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, Iterable, QueryFilter, QuerySelect, QueryTrait};

use crate::db::clock;
use crate::db::entity::{catalog, catalog_discovery, former, identifier, inspection, place, process};
use crate::db::pool::Db;
use crate::db::queries::places::{is_within, store_of};
use crate::db::queries::tables;
use crate::db::write::upsert;
use crate::error::Result;
use crate::inventory::inspection_queue::{self, NewInspection};
use crate::inventory::{former_tables, missing};
use crate::model::json::{from_json, to_json};

/// For how long after its end a discovery counts as recent, besides the time that it took.
const RECENT_MS: i64 = 600_000;
/// A discovery that takes longer is not run again for each scheduled sweep, or a large catalog would get no peace.
const SLOW_MS: i64 = 30_000;
/// The key of a gap that may hide a table in any store.
pub(super) const ANY_STORE: &str = "";

/// What one waiting job asks of discoveries.
#[derive(Debug, Clone, Default)]
pub(crate) struct Demand {
    pub asked_at: i64,
    /// When its process was queued. `None` if only a discovery from `asked_at` on will do.
    queued_at: Option<i64>,
    is_scheduled: bool,
    stores: BTreeSet<String>,
    catalogs: Vec<String>,
}

/// How a demand stands.
#[derive(Debug, Default)]
pub(crate) struct Discoveries {
    /// Catalogs whose discovery has yet to end.
    pub awaited: Vec<String>,
    /// What the others missed.
    pub gaps: Vec<String>,
}

impl Demand {
    /// `None` if this discovery is too old. Otherwise what it missed, if anything.
    fn judge(&self, discovery: &catalog_discovery::Model, now: i64) -> Option<Option<String>> {
        let catalog_discovery::Model { started_at, ended_at, .. } = *discovery;
        // A record that cannot be read, or that is dated in the future, shows nothing.
        let gaps = from_json(Some(&discovery.gaps)).ok().filter(|_| started_at <= ended_at && ended_at <= now)?;
        let gap = gaps.into_iter().find(|(store, _)| store == ANY_STORE || self.stores.contains(store));
        let took = ended_at - started_at;
        let is_recent = self.queued_at.is_some_and(|queued_at| {
            now - ended_at <= RECENT_MS + took && (started_at >= queued_at || (self.is_scheduled && took > SLOW_MS))
        });
        // One that failed earlier is tried again.
        (started_at >= self.asked_at || (is_recent && gap.is_none())).then_some(gap.map(|(_, problem)| problem))
    }
}

/// Takes note of the neighbours that have vanished, and works out which catalogs matter.
/// `own` is the catalog of the process's own table.
pub(crate) async fn demand_of(
    db: &Db,
    request: &AwaitDiscoveryRequest,
    process: &process::Model,
    own: Option<String>,
) -> Result<Demand> {
    for table_id in request.vanished_table_ids.iter().filter(|_| request.ask_time.is_none()) {
        let txn = db.begin().await?;
        missing::mark_gone(&txn, tables::find(&txn, *table_id).await?).await?;
        txn.commit().await?;
    }
    let now = clock::now(&db.pool).await?;
    let mut demand = Demand {
        asked_at: request.ask_time.map_or(now, epoch_ms).min(now),
        queued_at: (!request.from_now).then(|| process.create_time.timestamp_millis()),
        is_scheduled: process.scheduled,
        stores: request.folders.iter().map(|folder| store_of(folder)).collect(),
        catalogs: Vec::new(),
    };
    let names = catalog::Entity::find().select_only().column(catalog::Column::Name);
    for name in names.into_tuple::<String>().all(&db.pool).await? {
        if Some(&name) == own.as_ref() || may_use_stores(db, &name, &demand.stores).await? {
            demand.catalogs.push(name);
        }
    }
    Ok(demand)
}

/// True unless the catalog has been discovered in full, and all of its tables were in other stores.
async fn may_use_stores(db: &Db, name: &str, stores: &BTreeSet<String>) -> Result<bool> {
    let database = &db.pool;
    let last = catalog_discovery::Entity::find_by_id(name).one(database).await?;
    let gaps = last.and_then(|last| from_json(Some(&last.gaps)).ok());
    if gaps.is_none_or(|gaps| gaps.keys().any(|store| stores.contains(store)))
        || former::Entity::find().filter(former_tables::is_vanished_from(name)).one(database).await?.is_some()
    {
        return Ok(true);
    }
    let first_of = |query: sea_orm::Select<identifier::Entity>| query.into_tuple::<i64>().one(database);
    for store in stores {
        let there = place::Entity::find().select_only().column(place::Column::TableId);
        let there = there.filter(is_within(place::Column::Place, store)).into_query();
        if first_of(tables::with_places(name).filter(identifier::Column::TableId.in_subquery(there))).await?.is_some() {
            return Ok(true);
        }
    }
    Ok(first_of(tables::with_places(name)).await?.is_none())
}

pub(crate) async fn discoveries_for(db: &Db, demand: &Demand) -> Result<Discoveries> {
    let mut found = Discoveries::default();
    if demand.catalogs.is_empty() {
        return Ok(found);
    }
    let rows = catalog_discovery::Entity::find().filter(catalog_discovery::Column::CatalogName.is_in(&demand.catalogs));
    let rows = rows.all(&db.pool).await?;
    let now = clock::now(&db.pool).await?;
    for name in &demand.catalogs {
        match rows.iter().find(|row| row.catalog_name == *name).and_then(|row| demand.judge(row, now)) {
            None => found.awaited.push(name.clone()),
            Some(gap) => found.gaps.extend(gap.map(|problem| format!("catalog {name}: {problem}"))),
        }
    }
    Ok(found)
}

/// Queues a discovery, unless one is queued or running.
pub(crate) async fn discover_soon(
    db: &Db,
    name: &str,
    inspection_id: i64,
    foreground_node: Option<String>,
) -> Result<()> {
    let txn = db.begin().await?;
    // The lock keeps many waiting jobs from queueing one each.
    if catalog::Entity::find_by_id(name).lock_exclusive().one(&txn).await?.is_some() {
        queue_discovery(&txn, name, inspection_id, foreground_node).await?;
    }
    Ok(txn.commit().await?)
}

/// True while a discovery of the catalog is queued or running.
pub(crate) async fn is_discovering(
    database: &impl ConnectionTrait,
    name: &str,
    foreground_node: Option<&str>,
) -> Result<bool> {
    let unfinished = (inspection_queue::open(foreground_node).filter(inspection::Column::CatalogName.eq(name)))
        .filter(inspection::Column::Kind.eq(InspectionKind::Discover.as_str_name()));
    Ok(unfinished.one(database).await?.is_some())
}

/// Does nothing if a discovery is queued or running. The caller has locked the catalog's row.
pub(super) async fn queue_discovery(
    database: &impl ConnectionTrait,
    name: &str,
    inspection_id: i64,
    foreground_node: Option<String>,
) -> Result<()> {
    if is_discovering(database, name, foreground_node.as_deref()).await? {
        return Ok(());
    }
    let settings = Properties::new();
    let new = NewInspection {
        inspection_id,
        kind: InspectionKind::Discover,
        address: (name, "", ""),
        settings,
        foreground_node,
    };
    inspection_queue::add_in(database, &new, clock::now(database).await?).await
}

/// Puts a finished discovery on record. `gaps` is what it missed, by store.
pub(super) async fn record(
    database: &impl ConnectionTrait,
    inspection: &inspection::Model,
    gaps: &Properties,
    now: i64,
) -> Result<()> {
    let (catalog_name, started_at) = (inspection.catalog_name.clone(), inspection.created_at);
    if !gaps.contains_key(ANY_STORE) && started_at <= now {
        former_tables::confirm_dropped(database, &catalog_name, started_at, gaps.keys().collect()).await?;
    }
    let row = catalog_discovery::Model { catalog_name, started_at, ended_at: now, gaps: to_json(gaps) };
    upsert::<catalog_discovery::Entity>(database, [row], catalog_discovery::Column::iter().skip(1)).await
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: i64 = 60_000;
    const NOW: i64 = 1_000 * MINUTE;

    fn judge(demand: &Demand, (started_ago, ended_ago): (i64, i64), gaps: &str) -> Option<Option<String>> {
        let (started_at, ended_at) = (NOW - started_ago, NOW - ended_ago);
        demand.judge(&catalog_discovery::Model { started_at, ended_at, gaps: gaps.into(), ..Default::default() }, NOW)
    }

    fn queued(ago: i64) -> Demand {
        Demand { asked_at: NOW - 5, queued_at: Some(NOW - ago), stores: ["s3://b/".into()].into(), ..Demand::default() }
    }

    #[test]
    fn a_discovery_counts_if_it_began_after_the_process_was_queued_and_ended_lately() {
        assert_eq!(judge(&queued(MINUTE), (MINUTE, 10), "{}"), Some(None));
        assert_eq!(judge(&queued(MINUTE), (MINUTE + 1, 10), "{}"), None);
        assert_eq!(judge(&queued(60 * MINUTE), (21 * MINUTE, 20 * MINUTE), "{}"), None);
        assert_eq!(judge(&Demand { queued_at: None, ..queued(MINUTE) }, (10, 1), "{}"), None);
    }

    #[test]
    fn only_a_slow_discovery_serves_later_scheduled_sweeps() {
        let scheduled = Demand { is_scheduled: true, ..queued(10) };
        assert_eq!(judge(&scheduled, (3 * MINUTE, MINUTE), "{}"), Some(None));
        assert_eq!(judge(&scheduled, (MINUTE + 100, MINUTE), "{}"), None);
    }

    #[test]
    fn a_gap_counts_in_its_own_store_and_an_earlier_one_is_tried_again() {
        for (gaps, problem) in
            [(r#"{"":"down"}"#, Some("down")), (r#"{"s3://b/":"t"}"#, Some("t")), (r#"{"/":"t"}"#, None)]
        {
            assert_eq!(judge(&queued(MINUTE), (5, 1), gaps), Some(problem.map(str::to_owned)));
            assert_eq!(judge(&queued(MINUTE), (100, 1), gaps), problem.is_none().then_some(None));
        }
    }

    #[test]
    fn a_discovery_from_the_future_shows_nothing() {
        assert_eq!(judge(&queued(MINUTE), (-MINUTE, -2 * MINUTE), "{}"), None);
        assert_eq!(judge(&queued(MINUTE), (-MINUTE, 1), "{}"), None);
    }
}
