//! Stores what workers saw of tables, and brings their places and schedules into line with it.

use std::collections::{BTreeMap, BTreeSet};

use icesweep_proto::fit_message;
use icesweep_proto::v1::TableReport;
use icesweep_proto::v1::former_table::Fate;
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, Iterable, QueryFilter};

use crate::db::entity::{catalog, place, state};
use crate::db::queries::places::place_key;
use crate::db::queries::tables::KnownTable;
use crate::db::queries::{self, batches};
use crate::db::write::upsert;
use crate::error::Result;
use crate::inventory::{former_tables, renames};
use crate::model::json::to_json;
use crate::model::names::{PATH_CATALOG, table_key};
use crate::scheduler::schedules;

/// The tables are all of one catalog.
pub(crate) async fn save(
    database: &impl ConnectionTrait,
    seen: Vec<(KnownTable, &TableReport)>,
    now: i64,
) -> Result<()> {
    let Some(catalog) = seen.first().map(|(table, _)| table.identifier.catalog_name.clone()) else { return Ok(()) };
    if catalog != PATH_CATALOG && catalog::Entity::find_by_id(catalog).one(database).await?.is_none() {
        return Ok(());
    }
    // One statement may not write a row twice, so of two reports on a table the later one counts.
    let seen: BTreeMap<i64, _> = seen.into_iter().map(|(table, report)| (table.id(), (table, report))).collect();
    let read: Vec<_> =
        seen.iter().map(|(id, (_, report))| (*id, *report)).filter(|(_, report)| tells_folders(report)).collect();
    let keys = read.iter().map(|(id, report)| (table_key(&report.uuid, &report.location), *id));
    batches::follow_tables(database, keys.collect()).await?;
    // The name now belongs to another table. The one that had it may have been renamed.
    let replaced = seen.values().filter(|(table, report)| {
        tells_folders(report) && !table.state.uuid.is_empty() && table.state.uuid != report.uuid
    });
    former_tables::retire(database, &replaced.map(|(table, _)| table).collect::<Vec<_>>(), Fate::Vanished).await?;
    save_places(database, &read).await?;

    let (mut olds, mut saved) = (Vec::new(), Vec::new());
    for (table, report) in seen.into_values() {
        saved.push(KnownTable { state: next_state(&table.state, report, now), identifier: table.identifier });
        olds.push(table.state);
    }
    let rekeyed = olds.iter().zip(&saved).filter(|(old, new)| old.table_key != new.state.table_key);
    renames::carry_damage(database, rekeyed.map(|(_, new)| &new.state).collect()).await?;
    let of_schedules =
        |column: &state::Column| matches!(column, state::Column::SettingsFingerprint | state::Column::ScheduleProblem);
    let columns: Vec<_> = state::Column::iter().skip(1).filter(|column| !of_schedules(column)).collect();
    upsert::<state::Entity>(database, saved.iter().map(|table| table.state.clone()).collect::<Vec<_>>(), columns)
        .await?;

    let (mut excluded, mut renamed, mut moved) = (Vec::new(), Vec::new(), Vec::new());
    for (old, KnownTable { state, .. }) in olds.iter().zip(&saved) {
        excluded.extend(state.missing.then_some(state.table_id));
        moved.extend((state.head != old.head && !old.head.is_empty()).then_some(state));
        if state.table_key != old.table_key || old.missing {
            renamed.extend([old.table_key.as_str(), state.table_key.as_str()]);
        }
    }
    if !excluded.is_empty() {
        queries::schedules::remove(database, &excluded).await?;
    }
    renames::follow(database, &renamed).await?;
    schedules::align(database, &saved, now).await?;
    schedules::wake(database, moved, now).await
}

/// An encrypted table cannot be read, yet its folders can.
fn tells_folders(report: &TableReport) -> bool {
    report.problem.is_empty() || !report.location.is_empty()
}

fn next_state(old: &state::Model, report: &TableReport, now: i64) -> state::Model {
    let problem = fit_message(&report.problem);
    let mut state =
        state::Model { missing: report.excluded, seen_at: now, problem, version: String::new(), ..old.clone() };
    // A table that cannot be read just now keeps what was known of it.
    if report.problem.is_empty() {
        state.head = fit_message(&report.head).chars().take(32).collect();
        // A job does not know the catalog's word for the version.
        let is_same = report.version.is_empty() && state.head == old.head;
        state.version = if is_same { old.version.clone() } else { version_hash(&report.version) };
        (state.format_version, state.snapshot_count) = (report.format_version, report.snapshot_count);
        state.settings = to_json(&report.settings);
    }
    if tells_folders(report) {
        state.table_key =
            if report.uuid.is_empty() { String::new() } else { table_key(&report.uuid, &report.location) };
        state.uuid = fit_message(&report.uuid).chars().take(64).collect();
        state.location = fit_message(&report.location);
    }
    if state.table_key != old.table_key && !old.table_key.is_empty() {
        state.former_key.clone_from(&old.table_key);
    }
    state
}

/// Places are only added: a table that writes elsewhere now may still have files where it used to.
async fn save_places(database: &impl ConnectionTrait, reports: &[(i64, &TableReport)]) -> Result<()> {
    let mut new = BTreeSet::new();
    for (table_id, report) in reports {
        new.extend(
            report.write_locations.iter().chain([&report.location]).map(|folder| (*table_id, place_key(folder))),
        );
    }
    let stored = place::Entity::find().filter(place::Column::TableId.is_in(reports.iter().map(|(id, _)| *id)));
    for row in stored.all(database).await? {
        new.remove(&(row.table_id, row.place));
    }
    let rows: Vec<_> = new.into_iter().map(|(table_id, place)| place::Model { table_id, place }).collect();
    for rows in rows.chunks(500) {
        upsert::<place::Entity>(database, rows.to_vec(), []).await?;
    }
    Ok(())
}

pub(super) fn version_hash(version: &str) -> String {
    if version.is_empty() { String::new() } else { icesweep_settings::digest(version) }
}
