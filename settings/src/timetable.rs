//! When a scheduled action runs: at an interval or by cron, and only inside its window.

use std::time::Duration;

use chrono::{DateTime, Datelike, NaiveTime, TimeDelta, Timelike, Weekday};
use croner::Cron;

use crate::duration::{DAY, millis};
use crate::zone::{self, Zone, moments, wall_clock};

const MINUTES_A_DAY: i64 = 1_440;

/// Its texts have been checked. A stored one that no longer parses never runs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Timetable {
    /// Zero if there is a cron expression.
    pub interval: Duration,
    pub cron: String,
    pub window: String,
    pub zone: String,
}

impl Timetable {
    /// `spread` gives each table its own fixed offset, which spreads runs out and keeps them from drifting.
    pub fn next_run(&self, spread: u64, after_ms: i64) -> i64 {
        self.next_due(spread, after_ms).map_or(NEVER, |due| self.next_open(spread, due))
    }

    /// Each failure in a row doubles the wait, up to a day.
    pub fn next_run_after_failures(&self, spread: u64, now_ms: i64, failures: u32) -> i64 {
        let next = self.next_due(spread, now_ms);
        let period = next.and_then(|next| Some(self.next_due(spread, next)? - next)).unwrap_or(0);
        let wait = period.saturating_mul(1 << failures.min(32)).min(millis(DAY));
        self.next_run(spread, now_ms + (wait - period).max(0))
    }

    /// `at_ms` if the window is open then, or else a time early in its next opening.
    pub fn next_open(&self, spread: u64, at_ms: i64) -> i64 {
        if self.window.is_empty() {
            return at_ms;
        }
        let opening = || Window::parse(&self.window).ok()?.around_or_after(zone::parse(&self.zone).ok()?, at_ms);
        match opening() {
            Some((start, _)) if start <= at_ms => at_ms,
            Some((start, end)) => start + (spread % millis(self.interval).min((end - start) / 2).max(1) as u64) as i64,
            None => NEVER,
        }
    }

    fn next_due(&self, spread: u64, after_ms: i64) -> Option<i64> {
        if self.cron.is_empty() {
            let interval = millis(self.interval).max(1);
            return after_ms
                .checked_add(interval - (after_ms - (spread % interval as u64) as i64).rem_euclid(interval));
        }
        let after =
            DateTime::from_timestamp(after_ms.div_euclid(1_000), 0)?.with_timezone(&zone::parse(&self.zone).ok()?);
        Some(cron(&self.cron).ok()?.find_next_occurrence(&after, false).ok()?.timestamp_millis())
    }
}

/// The last millisecond of the year 9999.
const NEVER: i64 = 253_402_300_799_999;

pub(crate) fn cron(text: &str) -> Result<Cron, String> {
    let expected =
        |problem: &dyn std::fmt::Display| format!("expected a cron expression such as \"30 2 * * *\": {problem}");
    let cron = text.trim().parse::<Cron>().map_err(|error| expected(&error))?;
    cron.find_next_occurrence(&DateTime::UNIX_EPOCH, true).map_err(|_| expected(&"this one names no time"))?;
    Ok(cron)
}

/// `22:00-06:00`, or `Mon-Fri,Sun 01:00-05:00`. The days are those on which it opens.
pub(crate) struct Window {
    days: Vec<Weekday>,
    start_minute: i64,
    minutes: i64,
}

impl Window {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let parse = || {
            let (days, times) = text.trim().split_at(text.trim().find(|c: char| c.is_ascii_digit())?);
            let (start, end) = times.split_once('-')?;
            let (start_minute, end_minute) = (minute_of(start)?, minute_of(end)?);
            let days = if days.is_empty() { "mon-sun" } else { days };
            let days: Vec<Vec<Weekday>> = days.split(',').map(days_in).collect::<Option<_>>()?;
            let minutes = (end_minute - start_minute - 1).rem_euclid(MINUTES_A_DAY) + 1;
            (start_minute != end_minute).then(|| Window { days: days.concat(), start_minute, minutes })
        };
        parse().ok_or_else(|| "expected a window such as 22:00-06:00 or \"Sat,Sun 00:00-24:00\"".to_owned())
    }

    /// The start and end of the first opening that ends after `at_ms`.
    fn around_or_after(&self, zone: Zone, at_ms: i64) -> Option<(i64, i64)> {
        let yesterday = wall_clock(zone, at_ms)?.date().pred_opt()?;
        let days = yesterday.iter_days().take(16).filter(|day| self.days.contains(&day.weekday()));
        let mut openings = days.filter_map(|day| {
            let at =
                |minute| moments(zone, day.and_time(NaiveTime::MIN).checked_add_signed(TimeDelta::minutes(minute))?);
            Some((at(self.start_minute)?.0, at(self.start_minute + self.minutes)?.1))
        });
        openings.find(|(start, end)| *end > at_ms.max(*start))
    }
}

fn minute_of(text: &str) -> Option<i64> {
    if text.trim() == "24:00" {
        return Some(MINUTES_A_DAY);
    }
    Some(i64::from(NaiveTime::parse_from_str(text.trim(), "%H:%M").ok()?.num_seconds_from_midnight() / 60))
}

fn days_in(range: &str) -> Option<Vec<Weekday>> {
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let (first, last): (Weekday, Weekday) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
    Some(std::iter::successors(Some(first), |day| (*day != last).then(|| day.succ())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::duration::{HOUR, SECOND};

    fn ms(text: &str) -> i64 {
        DateTime::parse_from_rfc3339(&format!("{text}:00Z")).unwrap().timestamp_millis()
    }

    #[test]
    fn runs_are_spread_over_the_interval_and_do_not_drift() {
        let timetable = Timetable { interval: SECOND, ..Timetable::default() };
        for spread in [1, 250, 7_999] {
            let first = timetable.next_run(spread, 5_000);
            assert_eq!(first, 5_000 + spread as i64 % 1_000);
            assert_eq!(timetable.next_run(spread, first + 2_300), first + 3_000);
        }
    }

    #[test]
    fn failures_double_the_wait_up_to_a_day() {
        let hours = |interval, failures| {
            Timetable { interval, ..Timetable::default() }.next_run_after_failures(0, 1, failures) / millis(HOUR)
        };
        assert_eq!([0, 1, 2, 99].map(|failures| hours(HOUR, failures)), [1, 2, 4, 24]);
        assert_eq!(hours(2 * DAY, 5), 48);
    }

    #[test]
    fn cron_goes_by_its_zone() {
        let timetable = Timetable { cron: "30 2 * * *".into(), zone: "asia/tokyo".into(), ..Timetable::default() };
        assert_eq!(timetable.next_run(9, ms("2026-01-01T17:29") + 59_999), ms("2026-01-01T17:30"));
        assert_eq!(timetable.next_run(9, ms("2026-01-01T17:30") + 1), ms("2026-01-02T17:30"));
        assert!(cron("0 0 31 2 *").is_err() && cron("soon").is_err());
    }

    #[test]
    fn a_window_may_pass_midnight_and_keep_to_some_days() {
        let timetable =
            Timetable { interval: DAY, window: "Fri-Sat 22:00-06:00".into(), zone: "UTC".into(), cron: String::new() };
        // The second of January 2026 is a Friday.
        let cases = [
            ("2026-01-02T21:59", "2026-01-02T22:00"),
            ("2026-01-04T05:59", "2026-01-04T05:59"),
            ("2026-01-04T06:00", "2026-01-09T22:00"),
        ];
        for (at, open) in cases {
            assert_eq!(timetable.next_open(0, ms(at)), ms(open), "{at}");
        }
        assert!(timetable.next_open(u64::MAX, ms("2026-01-02T12:00")) < ms("2026-01-03T02:00"));
        for text in ["", "22:00", "25:00-01:00", "01:00-01:00", "Someday 01:00-02:00"] {
            assert!(Window::parse(text).is_err(), "{text}");
        }
    }
}
