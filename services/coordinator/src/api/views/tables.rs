//! Tables, with their schedules and damage.

use icesweep_proto::time::timestamp;
use icesweep_proto::v1::{self, Table};
use icesweep_settings::Timetable;

use crate::db::entity::state;
use crate::db::pool::Db;
use crate::db::queries::schedules;
use crate::db::queries::tables::KnownTable;
use crate::error::Result;
use crate::inventory::damage;
use crate::model::json::from_json;
use crate::model::names::table_key;
use crate::model::schedule::Schedule;

pub(crate) async fn describe(db: &Db, tables: Vec<KnownTable>) -> Result<Vec<Table>> {
    let mut schedules = schedules::of_tables(&db.pool, tables.iter().map(KnownTable::id).collect()).await?;
    schedules.sort_by(|a, b| a.process_type.cmp(&b.process_type));
    let key_of = |state: &state::Model| table_key(&state.uuid, &state.location);
    let damaged = damage::of_tables(&db.pool, tables.iter().map(|table| key_of(&table.state)).collect()).await?;
    let describe = |table: KnownTable| {
        let damage = damaged.get(&key_of(&table.state));
        let (name, state) = (table.name(), table.state);
        let own: Vec<_> = schedules.iter().filter(|row| row.table_id == state.table_id).collect();
        Table {
            table_id: state.table_id,
            name,
            schedules: own.iter().map(|row| describe_schedule(row, &state)).collect(),
            unhealthy: damage.is_some() || own.iter().any(|row| row.is_unhealthy()),
            damage: damage.map(|row| row.description.clone()).unwrap_or_default(),
            damage_time: damage.map(|row| timestamp(row.found_at)),
            settings: from_json(Some(&state.settings)).unwrap_or_default(),
            uuid: state.uuid,
            location: state.location,
            format_version: state.format_version,
            snapshot_count: state.snapshot_count,
            problem: Some(state.problem).filter(|text| !text.is_empty()).or(state.schedule_problem).unwrap_or_default(),
        }
    };
    Ok(tables.into_iter().map(describe).collect())
}

fn describe_schedule(schedule: &Schedule, state: &state::Model) -> v1::Schedule {
    let Timetable { interval, cron, window, zone } = schedule.timetable();
    v1::Schedule {
        action: schedule.process_type.to_ascii_lowercase(),
        interval: cron.is_empty().then(|| interval.into()),
        next_run_time: Some(timestamp(schedule.next_run_at)),
        cron,
        window,
        time_zone: zone,
        consecutive_failures: schedule.failures,
        resting: schedule.found_nothing_at(state.fingerprints()),
    }
}
