//! When an action next runs on a table.
//!
//! Failures put a schedule off. When a job finds nothing to do, the worker says when there could next be work, and the
//! schedule is idle until then, or until a commit or a change of settings.

use std::time::Duration;

use icesweep_settings::duration::{DAY, millis};
use icesweep_settings::{Action, Timetable};

use crate::model::process::Status;

pub(crate) const FAILURES_OF_THE_UNHEALTHY: i32 = 3;

impl Schedule {
    pub(crate) fn new(table_id: i64, action: Action, timetable: Timetable, now: i64) -> Self {
        let mut row = Schedule {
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

    pub(crate) fn timetable(&self) -> Timetable {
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

    pub(crate) fn next_run(&self, after: i64) -> i64 {
        self.timetable().next_run(self.spread(), after)
    }

    /// `now` if its window is open.
    pub(crate) fn next_open(&self, now: i64) -> i64 {
        self.timetable().next_open(self.spread(), now)
    }

    /// True if its last run found nothing to do, and neither the table nor its settings have changed since.
    pub(crate) fn found_nothing_at(&self, table: Fingerprints<'_>) -> bool {
        let head = self.idle_key.strip_prefix(table.settings).filter(|_| !self.idle_key.is_empty());
        head.is_some_and(|head| head.is_empty() || head == table.head)
    }

    fn is_idle(&self, table: Fingerprints<'_>, now: i64) -> bool {
        self.idle_until > now && self.found_nothing_at(table)
    }

    /// Ends an idle spell or a backoff.
    pub(crate) fn wake(&mut self, now: i64) {
        (self.idle_key, self.idle_until) = (String::new(), 0);
        self.next_run_at = self.next_run_at.min(self.next_run(now));
    }

    pub(crate) fn is_unhealthy(&self) -> bool {
        self.failures >= FAILURES_OF_THE_UNHEALTHY
    }

    /// Moves a due schedule on, and says whether to run it now. `fresh` is `None` unless the table was seen lately.
    pub(crate) fn postpone(&mut self, fresh: Option<Fingerprints<'_>>, now: i64) -> bool {
        let is_to_run;
        (self.next_run_at, is_to_run) = if fresh.is_some_and(|table| self.is_idle(table, now)) {
            // A change wakes it sooner. The daily look finds a discovery that has stopped.
            (self.next_run(self.idle_until.min(now + millis(DAY))), false)
        } else if self.next_open(now) > now {
            (self.next_open(now), false)
        } else {
            (self.next_run(now), true)
        };
        is_to_run
    }
}

/// How a process that may have changed its table finished.
pub(crate) struct Ending {
    pub process_id: i64,
    pub table_id: i64,
    pub process_type: String,
    pub status: Status,
    pub scheduled: bool,
    /// It went by the same settings as a scheduled run does.
    pub is_typical: bool,
    pub missed_its_window: bool,
    /// Set if it found that there is nothing more to do for now.
    pub idle: Option<IdleReport>,
}

impl Ending {
    pub(crate) fn apply_to(&self, row: &mut Schedule, now: i64) {
        let is_own = row.process_type == self.process_type;
        if self.missed_its_window {
            // At the front of the next opening, or a full queue would pass over the same tables each time.
            if is_own {
                row.next_run_at = row.timetable().next_open(0, now);
            }
            return;
        }
        // One that did not succeed may have left work for whichever job comes next.
        if !row.idle_key.is_empty() && (self.status != Status::Success || (is_own && self.is_typical)) {
            row.wake(now);
        }
        match self.status {
            Status::Success if is_own && self.is_typical => {
                if std::mem::take(&mut row.failures) > 0 {
                    row.wake(now);
                }
                if let Some(idle) = &self.idle {
                    let key = idle.settings_fingerprint.chars().chain(idle.head.chars());
                    row.idle_key = key.filter(char::is_ascii_hexdigit).take(64).collect();
                    row.idle_until = idle.until;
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

/// The schedule of one action on one table.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Schedule {
    pub table_id: i64,
    pub process_type: String,
    pub interval_ms: i64,
    pub cron: Option<String>,
    pub run_window: Option<String>,
    pub time_zone: String,
    pub next_run_at: i64,
    /// How many scheduled runs in a row have failed.
    pub failures: i32,
    /// The settings' fingerprint and the head, or only the first, for which the last run found nothing to do.
    pub idle_key: String,
    pub idle_until: i64,
}

/// A table as it was last seen.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Fingerprints<'a> {
    pub settings: &'a str,
    /// It changes with every commit.
    pub head: &'a str,
}

/// A worker's word that there is nothing to do until a time, unless the settings or the head change.
pub(crate) struct IdleReport {
    pub settings_fingerprint: String,
    /// Empty if a commit makes no difference.
    pub head: String,
    pub until: i64,
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000;
    const TABLE: Fingerprints<'_> = Fingerprints { settings: "aa", head: "bb" };

    /// An hourly schedule that is due, and the time.
    fn hourly() -> (Schedule, i64) {
        let timetable = Timetable { interval: Duration::from_secs(3_600), ..Default::default() };
        let schedule = Schedule::new(1, Action::ExpireSnapshots, timetable, 1_000 * HOUR);
        let now = schedule.next_run_at;
        (schedule, now)
    }

    fn ending(status: Status) -> Ending {
        Ending {
            process_id: 1,
            table_id: 1,
            process_type: Action::ExpireSnapshots.process_type(),
            status,
            scheduled: true,
            is_typical: true,
            missed_its_window: false,
            idle: None,
        }
    }

    #[test]
    fn each_failure_in_a_row_doubles_the_wait_up_to_a_day() {
        let (mut schedule, now) = hourly();
        for (hours, is_unhealthy) in [(2, false), (4, false), (8, true), (16, true), (24, true), (24, true)] {
            ending(Status::Failed).apply_to(&mut schedule, now);
            assert_eq!((schedule.next_run_at - now, schedule.is_unhealthy()), (hours * HOUR, is_unhealthy));
        }
    }

    #[test]
    fn only_its_own_typical_runs_change_a_backoff() {
        let other = || Action::CleanOrphanFiles.process_type();
        for (case, ending, failures, hours) in [
            ("success", ending(Status::Success), 0, 1),
            ("success by hand", Ending { scheduled: false, ..ending(Status::Success) }, 0, 1),
            ("success with other settings", Ending { is_typical: false, ..ending(Status::Success) }, 2, 4),
            ("another action's success", Ending { process_type: other(), ..ending(Status::Success) }, 2, 4),
            ("failure", ending(Status::Failed), 3, 8),
            ("failure by hand", Ending { scheduled: false, ..ending(Status::Failed) }, 2, 4),
            ("another action's failure", Ending { process_type: other(), ..ending(Status::Failed) }, 2, 4),
            ("cancellation", ending(Status::Canceled), 2, 4),
            ("a missed window", Ending { missed_its_window: true, ..ending(Status::Success) }, 2, 0),
        ] {
            let (schedule, now) = hourly();
            let mut schedule = Schedule { failures: 2, next_run_at: now + 4 * HOUR, ..schedule };
            ending.apply_to(&mut schedule, now);
            assert_eq!((schedule.failures, schedule.next_run_at - now), (failures, hours * HOUR), "{case}");
        }
    }

    #[test]
    fn an_idle_schedule_is_skipped_until_its_time_or_a_change() {
        let committed = Fingerprints { head: "cc", ..TABLE };
        for (case, head, idle_hours, seen, is_to_run, hours) in [
            ("nothing has changed", "bb", 5, Some(TABLE), false, 6),
            ("it is looked at daily", "bb", 500, Some(TABLE), false, 25),
            ("its time has come", "bb", 0, Some(TABLE), true, 1),
            ("a commit", "bb", 5, Some(committed), true, 1),
            ("a commit that makes no difference", "", 5, Some(committed), false, 6),
            ("new settings", "", 5, Some(Fingerprints { settings: "dd", ..TABLE }), true, 1),
            ("the table was not seen lately", "bb", 5, None, true, 1),
        ] {
            let (mut schedule, now) = hourly();
            let until = now + idle_hours * HOUR;
            let idle = Some(IdleReport { settings_fingerprint: "aa".into(), head: head.into(), until });
            Ending { idle, ..ending(Status::Success) }.apply_to(&mut schedule, now);
            assert_eq!((schedule.postpone(seen, now), schedule.next_run_at - now), (is_to_run, hours * HOUR), "{case}");
        }
    }

    #[test]
    fn tables_are_spread_over_the_interval() {
        let mut per_tenth = [0; 10];
        for table_id in 0..1_000 {
            let row = Schedule { table_id, interval_ms: 1_000, ..Default::default() };
            per_tenth[(row.next_run(5_000) - 5_001) as usize / 100] += 1;
        }
        assert!(per_tenth.iter().all(|count| (60..140).contains(count)), "{per_tenth:?}");
    }
}
