//! Keeps each table's schedules in line with its settings, its commits and how its processes end.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use icesweep_proto::fit_message;
use icesweep_settings::{Action, Properties};
use sea_orm::sea_query::Expr;
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use crate::db::entity::{process, schedule, state};
use crate::db::queries::tables::KnownTable;
use crate::db::queries::{self, estimates};
use crate::error::Result;
use crate::model::process::Status;
use crate::model::schedule::{Ending, Schedule};
use crate::scheduler::rules::Rules;

/// Makes the schedules of those tables whose settings have changed match them.
pub(crate) async fn align(database: &impl ConnectionTrait, tables: &[KnownTable], now: i64) -> Result<()> {
    let rules = Rules::load(database, tables.iter().map(KnownTable::address).collect()).await?;
    let was_read = |table: &&KnownTable| !table.state.missing && table.state.has_been_read();
    let mut outcomes: BTreeMap<(String, String), Vec<i64>> = BTreeMap::new();
    let mut wanted = BTreeMap::new();
    for table in tables.iter().filter(was_read).filter(|table| rules.catalog(&table.identifier.catalog_name).is_some())
    {
        let settings = rules.settings_of(table, &Properties::new());
        let (fingerprint, mut problems) = (settings.fingerprint(), Vec::new());
        if fingerprint == table.state.settings_fingerprint {
            continue;
        }
        for action in Action::CLEANUPS {
            match settings.schedule(action) {
                Ok(timetable) => wanted.extend(timetable.map(|timetable| {
                    ((table.id(), action.process_type()), Schedule::new(table.id(), action, timetable, now))
                })),
                Err(error) => problems.push(format!("{action} is not scheduled: {error}")),
            }
        }
        outcomes.entry((fingerprint, fit_message(&problems.join("; ")))).or_default().push(table.id());
    }
    let table_ids = outcomes.values().flatten().copied().collect();
    // First, since it locks the tables against a concurrent alignment.
    for ((fingerprint, problem), ids) in outcomes {
        (state::Entity::update_many().col_expr(state::Column::SettingsFingerprint, Expr::val(fingerprint)))
            .col_expr(state::Column::ScheduleProblem, Expr::val(problem))
            .filter(state::Column::TableId.is_in(ids))
            .exec(database)
            .await?;
    }
    let mut unwanted: BTreeMap<String, Vec<i64>> = BTreeMap::new();
    for old in queries::schedules::of_tables(database, table_ids).await? {
        match wanted.get_mut(&(old.table_id, old.process_type.clone())) {
            None => unwanted.entry(old.process_type).or_default().push(old.table_id),
            Some(new) if new.timetable() == old.timetable() => {
                (new.failures, new.next_run_at) = (old.failures, new.next_run_at.min(old.next_run_at));
            }
            Some(new) => new.failures = old.failures,
        }
    }
    for (process_type, ids) in unwanted {
        let rows = schedule::Entity::delete_many().filter(schedule::Column::ProcessType.eq(process_type));
        rows.filter(schedule::Column::TableId.is_in(ids)).exec(database).await?;
    }
    queries::schedules::save(database, wanted.into_values().collect()).await
}

/// Wakes the idle schedules of tables that have had a commit.
pub(crate) async fn wake(database: &impl ConnectionTrait, moved: Vec<&state::Model>, now: i64) -> Result<()> {
    let mut rows = queries::schedules::of_tables(database, moved.iter().map(|state| state.table_id).collect()).await?;
    rows.retain(|row| {
        !row.idle_key.is_empty()
            && !moved.iter().any(|state| state.table_id == row.table_id && row.found_nothing_at(state.fingerprints()))
    });
    rows.iter_mut().for_each(|row| row.wake(now));
    queries::schedules::save(database, rows).await
}

/// The scheduled processes, among `rows`, that may not start now.
pub(crate) async fn outside_window(
    database: &impl ConnectionTrait,
    rows: Vec<&process::Model>,
    now: i64,
) -> Result<HashSet<i64>> {
    let schedules = queries::schedules::of_tables(database, rows.iter().map(|row| row.table_id).collect()).await?;
    let closed: Vec<_> =
        schedules.iter().filter(|one| one.next_open(now) > now).map(|one| (one.table_id, &one.process_type)).collect();
    Ok(rows
        .iter()
        .filter(|row| closed.contains(&(row.table_id, &row.process_type)))
        .map(|row| row.process_id)
        .collect())
}

pub(crate) async fn note_endings(database: &impl ConnectionTrait, endings: &[Ending], now: i64) -> Result<()> {
    if endings.is_empty() {
        return Ok(());
    }
    let mut cleaned: BTreeMap<String, Vec<i64>> = BTreeMap::new();
    for end in endings.iter().filter(|end| end.status == Status::Success && !end.missed_its_window) {
        cleaned.entry(end.process_type.clone()).or_default().push(end.table_id);
    }
    estimates::remove(database, cleaned).await?;
    let mut rows =
        schedule::Entity::find().filter(schedule::Column::TableId.is_in(endings.iter().map(|end| end.table_id)));
    // A success touches only its own action's schedule.
    if endings.iter().all(|end| end.status == Status::Success) {
        let actions: BTreeSet<&str> = endings.iter().map(|end| end.process_type.as_str()).collect();
        rows = rows.filter(schedule::Column::ProcessType.is_in(actions));
    }
    // Locked, so that saving them cannot bring back one that a policy has just removed.
    let rows = rows.order_by_asc(schedule::Column::TableId).order_by_asc(schedule::Column::ProcessType);
    let rows = rows.lock_exclusive().all(database).await?;
    let changed = rows.into_iter().map(Schedule::from).filter_map(|old| {
        let mut row = old.clone();
        endings.iter().filter(|end| end.table_id == old.table_id).for_each(|end| end.apply_to(&mut row, now));
        (row != old).then_some(row)
    });
    queries::schedules::save(database, changed.collect()).await
}
