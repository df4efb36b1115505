//! Stores what workers saw of tables, and brings their places and schedules into line with it.

use std::collections::BTreeSet;

use icesweep_proto::fit_message;
use icesweep_proto::v1::TableReport;
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, Iterable, QueryFilter};

use super::entity::{catalog, place, state};
use super::tables::place_key;
use super::{KnownTable, PATH_CATALOG, discovery, journal, renames, schedules, tables, to_json, upsert};
use crate::error::Result;

/// The tables are all of one catalog.
pub(super) async fn save(
    database: &impl ConnectionTrait,
    seen: Vec<(KnownTable, &TableReport)>,
    now: i64,
) -> Result<()> {
    let Some(catalog) = seen.first().map(|(table, _)| table.identifier.catalog_name.clone()) else { return Ok(()) };
    if catalog != PATH_CATALOG && catalog::Entity::find_by_id(catalog).one(database).await?.is_none() {
        return Ok(());
    }
    let (mut saved, mut moved) = (Vec::new(), Vec::new());
    for (table, report) in seen {
        let state = save_state(database, &table.state, report, now).await?;
        moved.extend((state.head != table.state.head && !table.state.head.is_empty()).then(|| state.clone()));
        saved.push(KnownTable { state, ..table });
    }
    schedules::align(database, &saved, now).await?;
    schedules::wake(database, moved.iter().collect(), now).await
}

async fn save_state(
    database: &impl ConnectionTrait,
    old: &state::Model,
    report: &TableReport,
    now: i64,
) -> Result<state::Model> {
    let problem = fit_message(&report.problem);
    let mut state =
        state::Model { missing: report.excluded, seen_at: now, problem, version: String::new(), ..old.clone() };
    // A table that cannot be read just now keeps what was known of it.
    if report.problem.is_empty() {
        state.head = fit_message(&report.head).chars().take(32).collect();
        // A job does not know the catalog's word for the version.
        let is_same = report.version.is_empty() && state.head == old.head;
        state.version = if is_same { old.version.clone() } else { discovery::version_hash(&report.version) };
        state.table_key =
            if report.uuid.is_empty() { String::new() } else { journal::table_key(&report.uuid, &report.location) };
        state.uuid = fit_message(&report.uuid).chars().take(64).collect();
        state.location = fit_message(&report.location);
        (state.format_version, state.snapshot_count) = (report.format_version, report.snapshot_count);
        state.settings = to_json(&report.settings);
        journal::follow_table(database, old.table_id, &report.uuid, &report.location).await?;
        save_places(database, old.table_id, report).await?;
    }
    if state.table_key != old.table_key && !old.table_key.is_empty() {
        state.former_key.clone_from(&old.table_key);
    }
    let of_schedules =
        |column: &state::Column| matches!(column, state::Column::SettingsFingerprint | state::Column::ScheduleProblem);
    let columns: Vec<_> = state::Column::iter().skip(1).filter(|column| !of_schedules(column)).collect();
    upsert::<state::Entity>(database, [state.clone()], columns).await?;
    if report.excluded {
        tables::unschedule(database, &[old.table_id]).await?;
    }
    if state.table_key != old.table_key || old.missing {
        renames::follow(database, &old.table_key).await?;
        renames::follow(database, &state.table_key).await?;
    }
    Ok(state)
}

async fn save_places(database: &impl ConnectionTrait, table_id: i64, report: &TableReport) -> Result<()> {
    let wanted: BTreeSet<String> =
        report.write_locations.iter().chain([&report.location]).map(|folder| place_key(folder)).collect();
    let stored = place::Entity::find().filter(place::Column::TableId.eq(table_id)).all(database).await?;
    if stored.into_iter().map(|row| row.place).collect::<BTreeSet<_>>() != wanted {
        place::Entity::delete_many().filter(place::Column::TableId.eq(table_id)).exec(database).await?;
        for place in wanted {
            upsert::<place::Entity>(database, [place::Model { table_id, place }], []).await?;
        }
    }
    Ok(())
}
