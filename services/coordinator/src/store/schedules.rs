//! Each table's schedules: made from its settings, put off by failures, and at rest while there is nothing to do.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use icesweep_proto::fit_message;
use icesweep_proto::time::{epoch_ms, timestamp};
use icesweep_proto::v1::process::Status;
use icesweep_proto::v1::{Rest, Schedule};
use icesweep_settings::duration::millis;
use icesweep_settings::{Action, Properties, Timetable};
use sea_orm::sea_query::Expr;
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, Iterable, QueryFilter, QueryOrder, QuerySelect};

use super::entity::{process, schedule, state};
use super::rules::Rules;
use super::{KnownTable, Parameters, overview, upsert};
use crate::error::Result;

pub(super) const FAILURES_OF_THE_UNHEALTHY: i32 = 3;

impl schedule::Model {
    fn new(table_id: i64, action: Action, timetable: Timetable, now: i64) -> Self {
        let mut row = schedule::Model {
            table_id,
            process_type: action.process_type(),
            interval_ms: millis(timetable.interval),
            cron: Some(timetable.cron),
            run_window: Some(timetable.window),
            time_zone: timetable.zone,
            ..Default::default()
        };
        row.next_run_at = row.next_run(now);
        row
    }

    fn timetable(&self) -> Timetable {
        Timetable {
            interval: Duration::from_millis(self.interval_ms.unsigned_abs()),
            cron: self.cron.clone().unwrap_or_default(),
            window: self.run_window.clone().unwrap_or_default(),
            zone: self.time_zone.clone(),
        }
    }

    fn spread(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(format!("{} {}", self.table_id, self.process_type).as_bytes())
    }

    pub(super) fn next_run(&self, after: i64) -> i64 {
        self.timetable().next_run(self.spread(), after)
    }

    /// `now` if its window is open.
    pub(super) fn next_open(&self, now: i64) -> i64 {
        self.timetable().next_open(self.spread(), now)
    }

    fn rests_on(&self, state: &state::Model) -> bool {
        let head = self.rest_key.strip_prefix(&state.settings_fingerprint).filter(|_| !self.rest_key.is_empty());
        head.is_some_and(|head| head.is_empty() || head == state.head)
    }

    pub(super) fn is_resting(&self, state: &state::Model, now: i64) -> bool {
        self.rest_until > now && self.rests_on(state)
    }

    /// Ends a rest or a backoff.
    fn wake(&mut self, now: i64) {
        (self.rest_key, self.rest_until) = (String::new(), 0);
        self.next_run_at = self.next_run_at.min(self.next_run(now));
    }

    pub(super) fn is_unhealthy(&self) -> bool {
        self.failures >= FAILURES_OF_THE_UNHEALTHY
    }

    pub(super) fn describe(&self, state: &state::Model) -> Schedule {
        let Timetable { interval, cron, window, zone } = self.timetable();
        Schedule {
            action: self.process_type.to_ascii_lowercase(),
            interval: cron.is_empty().then(|| interval.into()),
            next_run_time: Some(timestamp(self.next_run_at)),
            cron,
            window,
            time_zone: zone,
            consecutive_failures: self.failures,
            resting: self.rests_on(state),
        }
    }
}

pub(super) async fn of_tables(database: &impl ConnectionTrait, ids: Vec<i64>) -> Result<Vec<schedule::Model>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    Ok(schedule::Entity::find().filter(schedule::Column::TableId.is_in(ids)).all(database).await?)
}

pub(super) async fn save(database: &impl ConnectionTrait, rows: Vec<schedule::Model>) -> Result<()> {
    upsert::<schedule::Entity>(database, rows, schedule::Column::iter().skip(2)).await
}

/// Makes the schedules of those tables whose settings have changed match them.
pub(super) async fn align(database: &impl ConnectionTrait, tables: &[KnownTable], now: i64) -> Result<()> {
    let rules = Rules::load(database, tables.iter().map(KnownTable::address).collect()).await?;
    let was_read = |table: &&KnownTable| !table.state.missing && table.state.has_been_read();
    let mut outcomes: BTreeMap<(String, String), Vec<i64>> = BTreeMap::new();
    let mut wanted = BTreeMap::new();
    for table in tables.iter().filter(was_read).filter(|table| rules.has_catalog(&table.identifier.catalog_name)) {
        let settings = rules.settings_of(table, &Properties::new());
        let (fingerprint, mut problems) = (settings.fingerprint(), Vec::new());
        if fingerprint == table.state.settings_fingerprint {
            continue;
        }
        for action in Action::CLEANUPS {
            match settings.schedule(action) {
                Ok(timetable) => wanted.extend(timetable.map(|timetable| {
                    ((table.id(), action.process_type()), schedule::Model::new(table.id(), action, timetable, now))
                })),
                Err(error) => problems.push(format!("{action} is not scheduled: {error}")),
            }
        }
        outcomes.entry((fingerprint, fit_message(&problems.join("; ")))).or_default().push(table.id());
    }
    let table_ids = outcomes.values().flatten().copied().collect();
    // First, since it locks the tables against a rival alignment.
    for ((fingerprint, problem), ids) in outcomes {
        (state::Entity::update_many().col_expr(state::Column::SettingsFingerprint, Expr::val(fingerprint)))
            .col_expr(state::Column::ScheduleProblem, Expr::val(problem))
            .filter(state::Column::TableId.is_in(ids))
            .exec(database)
            .await?;
    }
    let mut unwanted: BTreeMap<String, Vec<i64>> = BTreeMap::new();
    for old in of_tables(database, table_ids).await? {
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
    save(database, wanted.into_values().collect()).await
}

/// Ends the rests that a commit to these tables has overtaken.
pub(super) async fn wake(database: &impl ConnectionTrait, moved: Vec<&state::Model>, now: i64) -> Result<()> {
    let mut rows = of_tables(database, moved.iter().map(|state| state.table_id).collect()).await?;
    rows.retain(|row| {
        !row.rest_key.is_empty() && !moved.iter().any(|state| state.table_id == row.table_id && row.rests_on(state))
    });
    rows.iter_mut().for_each(|row| row.wake(now));
    save(database, rows).await
}

/// The scheduled processes, among `rows`, that may not start now.
pub(super) async fn outside_window(
    database: &impl ConnectionTrait,
    rows: Vec<&process::Model>,
    now: i64,
) -> Result<HashSet<i64>> {
    let schedules = of_tables(database, rows.iter().map(|row| row.table_id).collect()).await?;
    let closed: Vec<_> =
        schedules.iter().filter(|one| one.next_open(now) > now).map(|one| (one.table_id, &one.process_type)).collect();
    Ok(rows
        .iter()
        .filter(|row| closed.contains(&(row.table_id, &row.process_type)))
        .map(|row| row.process_id)
        .collect())
}

/// How a process that may have changed its table finished.
pub(super) struct Ending {
    pub process_id: i64,
    pub rest: Option<Rest>,
    pub missed_its_window: bool,
    table_id: i64,
    process_type: String,
    status: Status,
    scheduled: bool,
    /// It went by the same settings as a scheduled run does.
    is_typical: bool,
}

impl Ending {
    pub(super) fn of(row: &process::Model, status: Status) -> Option<Self> {
        let parameters = Parameters::parse(row).ok().filter(Parameters::deletes)?;
        Some(Ending {
            process_id: row.process_id,
            rest: None,
            missed_its_window: false,
            table_id: row.table_id,
            process_type: parameters.action.process_type(),
            status,
            scheduled: row.scheduled,
            is_typical: parameters.settings.is_empty(),
        })
    }

    fn apply_to(&self, row: &mut schedule::Model, now: i64) {
        let is_own = row.process_type == self.process_type;
        if self.missed_its_window {
            // At the front of the next opening, or a full queue would pass over the same tables each time.
            if is_own {
                row.next_run_at = row.timetable().next_open(0, now);
            }
            return;
        }
        // One that did not succeed may have left work for whichever job comes next.
        if !row.rest_key.is_empty() && (self.status != Status::Success || (is_own && self.is_typical)) {
            row.wake(now);
        }
        match self.status {
            Status::Success if is_own && self.is_typical => {
                if std::mem::take(&mut row.failures) > 0 {
                    row.wake(now);
                }
                if let Some(rest) = &self.rest {
                    let key = rest.settings_fingerprint.chars().chain(rest.head.chars());
                    row.rest_key = key.filter(char::is_ascii_hexdigit).take(64).collect();
                    row.rest_until = rest.expire_time.map_or(i64::MAX, epoch_ms);
                }
            }
            Status::Failed if is_own && self.scheduled => {
                row.failures = row.failures.saturating_add(1);
                row.next_run_at =
                    row.timetable().next_run_after_failures(row.spread(), now, row.failures.unsigned_abs());
            }
            _ => {}
        }
    }
}

pub(super) async fn note_endings(database: &impl ConnectionTrait, endings: &[Ending], now: i64) -> Result<()> {
    if endings.is_empty() {
        return Ok(());
    }
    let mut cleaned: BTreeMap<String, Vec<i64>> = BTreeMap::new();
    for end in endings.iter().filter(|end| end.status == Status::Success && !end.missed_its_window) {
        cleaned.entry(end.process_type.clone()).or_default().push(end.table_id);
    }
    overview::end_prospects(database, cleaned).await?;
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
    let changed = rows.into_iter().filter_map(|old| {
        let mut row = old.clone();
        endings.iter().filter(|end| end.table_id == old.table_id).for_each(|end| end.apply_to(&mut row, now));
        (row != old).then_some(row)
    });
    save(database, changed.collect()).await
}
