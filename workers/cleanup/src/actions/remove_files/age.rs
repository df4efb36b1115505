//! Whether every row of a data file is past the retention.
//!
//! A value stands for its whole unit, and has expired when that unit has ended: a date at the next midnight.

use chrono::{DateTime, Months, NaiveDateTime, SecondsFormat, TimeDelta};
use icesweep_lake::Table;
use icesweep_lake::manifest::{Bounds, Datum, FileEntry};
use icesweep_lake::metadata::{Column, Snapshot, Spec};
use icesweep_settings::duration::millis;
use icesweep_settings::zone::moments;
use icesweep_settings::{Settings, TimePattern, Zone, names, nearest, quote};

use crate::journal::keep_reason::KeepReason;
use crate::reachability::retention::is_maintenance;
use crate::{Error, Job, Result};

/// March 1973. A smaller long is more likely a count of seconds, a date such as 20240310, or no time at all.
const EARLIEST_LONG_MS: i64 = 100_000_000_000;

/// A transform of the column, and the value that a file has for it.
type PartitionValue<'a> = (&'a str, Option<&'a Datum>);

#[derive(PartialEq)]
pub(crate) struct AgeRule {
    pub by_partition: bool,
    column: Column,
    reading: Reading,
    /// Of the values. UTC for those that are moments already.
    zone: Zone,
    cutoff_ms: i64,
    /// Set if the cutoff moves with the clock.
    rolling_retention_ms: Option<i64>,
}

#[derive(PartialEq)]
enum Reading {
    Date,
    Timestamp { ticks_a_millisecond: i64 },
    Number { milliseconds_a_tick: i64 },
    Text(TimePattern),
}

pub(super) struct Unexpired {
    pub hold: KeepReason,
    /// When the file's or its partition's last row ends, if that is known.
    pub end_ms: Option<i64>,
}

impl From<KeepReason> for Unexpired {
    fn from(hold: KeepReason) -> Self {
        Unexpired { hold, end_ms: None }
    }
}

impl AgeRule {
    /// `None` if the table has no commit to count from. The cutoff is never later than that of an `earlier` try.
    pub(crate) fn of(job: &Job, table: &Table, earlier: Option<&AgeRule>) -> Result<Option<Self>> {
        let settings = job.settings(table);
        let column = column_named(table, &settings.required(&names::DATA_FIELD, Settings::text)?)?;
        let retention_ms = millis(settings.required(&names::DATA_RETENTION, Settings::duration)?);
        let rule = AgeRule::for_column(column, &settings)?;

        let base_ms = match settings.choice(&names::DATA_BASE)? {
            "CURRENT_TIME" => Some(job.now_ms),
            _ => table.metadata.main_ancestry().iter().find(|one| is_real_commit(one)).map(|one| one.timestamp_ms),
        };
        let Some(base_ms) = base_ms else {
            job.report.skip("the table has no commit to count from, other than maintenance");
            return Ok(None);
        };
        // A writer whose clock runs ahead must not take young rows with it.
        let cutoff_ms = base_ms.min(job.now_ms).saturating_sub(retention_ms);
        let cutoff_ms = earlier.map_or(cutoff_ms, |earlier| earlier.cutoff_ms.min(cutoff_ms));
        if let Some(cutoff) = DateTime::from_timestamp_millis(cutoff_ms) {
            job.report.note("cutoff", cutoff.to_rfc3339_opts(SecondsFormat::Millis, true));
        }
        let was_rolling = earlier.map(|earlier| earlier.rolling_retention_ms.is_some());
        let rolling_retention_ms = was_rolling.unwrap_or(base_ms >= job.now_ms).then_some(retention_ms);
        Ok(Some(AgeRule { cutoff_ms, rolling_retention_ms, ..rule }))
    }

    /// A rule by which nothing has expired yet.
    fn for_column(column: Column, settings: &Settings) -> Result<Self> {
        let reading = reading_of(&column, settings)?;
        let is_moment = column.kind.starts_with("timestamptz") || matches!(reading, Reading::Number { .. });
        let zone = Some(settings.zone(&names::DATA_ZONE)?).filter(|_| !is_moment).unwrap_or(Zone::UTC);
        let by_partition = settings.choice(&names::DATA_LEVEL)? == "partition";
        Ok(AgeRule { by_partition, column, reading, zone, cutoff_ms: i64::MIN, rolling_retention_ms: None })
    }

    pub(super) fn column_id(&self) -> i64 {
        self.column.id
    }

    /// When rows that end at `end_ms` expire, if nothing is committed.
    pub(super) fn due_ms(&self, end_ms: i64) -> i64 {
        self.rolling_retention_ms.map_or(i64::MAX, |retention_ms| end_ms.saturating_add(retention_ms))
    }

    pub(super) fn judge(&self, file: &FileEntry, spec: Option<&Spec>) -> Result<(), Unexpired> {
        let fields = spec.iter().flat_map(|spec| &spec.fields).filter(|field| field.source_id == Some(self.column.id));
        self.judge_values(fields.map(|field| (field.transform.as_str(), file.partition.value(field.id))), &file.bounds)
    }

    fn judge_values<'a>(
        &self,
        partition: impl Iterator<Item = PartitionValue<'a>>,
        bounds: &Bounds,
    ) -> Result<(), Unexpired> {
        let by_partition = self.partition_end(partition)?;
        let by_bounds = self.bounds_end(bounds);
        let end_ms = match (by_partition, by_bounds) {
            (Some(partition), Ok(bounds)) if !self.by_partition => partition.min(bounds),
            (Some(partition), _) => partition,
            (None, bounds) => bounds?,
        };
        let rows_are_old = by_bounds.is_ok_and(|end_ms| end_ms <= self.cutoff_ms);
        let hold = if rows_are_old { KeepReason::PartitionNotExpired } else { KeepReason::Young };
        if end_ms <= self.cutoff_ms { Ok(()) } else { Err(Unexpired { hold, end_ms: Some(end_ms) }) }
    }

    /// `None` if the partition says nothing about time.
    fn partition_end<'a>(
        &self,
        partition: impl Iterator<Item = PartitionValue<'a>>,
    ) -> Result<Option<i64>, KeepReason> {
        let mut ends = Vec::new();
        for (transform, value) in partition.filter(|(transform, _)| *transform != "void") {
            match value {
                Some(Datum::Null) => return Err(KeepReason::NullValues),
                value => ends.extend(value.and_then(|value| self.transformed_end(transform, value))),
            }
        }
        Ok(ends.into_iter().min())
    }

    fn transformed_end(&self, transform: &str, value: &Datum) -> Option<i64> {
        let width = transform.strip_prefix("truncate[").and_then(|rest| rest.strip_suffix(']')?.parse::<i64>().ok());
        match (value, &self.reading) {
            (Datum::Bytes(text), Reading::Text(pattern)) => {
                let is_prefix = width.is_some() && pattern.sorts_by_time();
                let text = str::from_utf8(text).ok().filter(|_| transform == "identity" || is_prefix)?;
                self.moment(pattern.end_of(text, is_prefix)?)
            }
            (Datum::Number(number), _) if transform == "identity" => self.number_end(*number),
            (Datum::Number(number), Reading::Number { .. }) => {
                self.number_end(number.checked_add(width?.checked_sub(1)?)?)
            }
            (Datum::Number(number), Reading::Date | Reading::Timestamp { .. }) => self.period_end(transform, *number),
            _ => None,
        }
    }

    fn bounds_end(&self, bounds: &Bounds) -> Result<i64, KeepReason> {
        match bounds.nulls {
            Some(1..) => return Err(KeepReason::NullValues),
            Some(0) => {}
            _ if self.column.is_required => {}
            _ => return Err(KeepReason::NoBounds),
        }
        let upper = bounds.upper.as_deref().ok_or(KeepReason::NoBounds)?;
        let end_ms = match (&self.reading, <[u8; 4]>::try_from(upper), <[u8; 8]>::try_from(upper)) {
            (Reading::Text(pattern), ..) => {
                self.text_end(pattern, bounds.lower.as_deref().ok_or(KeepReason::NoBounds)?, upper)
            }
            // A column may have been widened since: a timestamp from a date, a long from an int.
            (Reading::Number { .. }, Ok(narrow), _) => self.number_end(i32::from_le_bytes(narrow).into()),
            (_, Ok(days), _) => self.period_end("day", i32::from_le_bytes(days).into()),
            (_, _, wide) => wide.ok().and_then(|wide| self.number_end(i64::from_le_bytes(wide))),
        };
        end_ms.ok_or(KeepReason::UnreadableValue)
    }

    fn text_end(&self, pattern: &TimePattern, lower: &[u8], upper: &[u8]) -> Option<i64> {
        let is_range = lower != upper;
        let end = |bound| pattern.end_of(str::from_utf8(bound).ok()?, is_range);
        end(lower).filter(|_| !is_range || pattern.sorts_by_time())?;
        self.moment(end(upper)?)
    }

    fn number_end(&self, number: i64) -> Option<i64> {
        match self.reading {
            Reading::Date => self.period_end("day", number),
            Reading::Number { milliseconds_a_tick } => {
                Some(number.saturating_add(1).saturating_mul(milliseconds_a_tick))
                    .filter(|end| *end >= EARLIEST_LONG_MS)
            }
            Reading::Timestamp { ticks_a_millisecond } => {
                self.moment(DateTime::from_timestamp_millis(number.div_euclid(ticks_a_millisecond) + 1)?.naive_utc())
            }
            Reading::Text(_) => None,
        }
    }

    /// `number` counts hours, days, months or years since 1970.
    fn period_end(&self, period: &str, number: i64) -> Option<i64> {
        let (epoch, next) = (DateTime::UNIX_EPOCH.naive_utc(), number.checked_add(1)?);
        let after_months = |months: i64| {
            let span = Months::new(months.unsigned_abs().try_into().ok()?);
            if months < 0 { epoch.checked_sub_months(span) } else { epoch.checked_add_months(span) }
        };
        self.moment(match period {
            "hour" => epoch.checked_add_signed(TimeDelta::try_hours(next)?)?,
            "day" => epoch.checked_add_signed(TimeDelta::try_days(next)?)?,
            "month" => after_months(next)?,
            "year" => after_months(next.checked_mul(12)?)?,
            _ => return None,
        })
    }

    /// The later one, where clocks show a time twice.
    fn moment(&self, time: NaiveDateTime) -> Option<i64> {
        Some(moments(self.zone, time)?.1)
    }
}

/// A `replace`, such as any engine's compaction, changes no row.
fn is_real_commit(snapshot: &Snapshot) -> bool {
    !is_maintenance(snapshot) && snapshot.summary.get("operation").is_none_or(|operation| operation != "replace")
}

/// Letter case matters only if two columns differ in nothing else.
fn column_named(table: &Table, name: &str) -> Result<Column> {
    let columns = table.layout()?.current_columns();
    let alike: Vec<&Column> = columns.iter().filter(|column| column.name.eq_ignore_ascii_case(name)).collect();
    let found = alike.iter().find(|column| column.name == name || alike.len() == 1);
    found.map(|column| (*column).clone()).ok_or_else(|| {
        let near = nearest(name, columns.iter().map(|column| column.name.as_str()));
        let hint = near.map(|near| format!("; did you mean {}?", quote(near))).unwrap_or_default();
        Error::Refused(format!("{} is {}, and the table has no such column{hint}", names::DATA_FIELD.name, quote(name)))
    })
}

fn reading_of(column: &Column, settings: &Settings) -> Result<Reading> {
    Ok(match column.kind.as_str() {
        "date" => Reading::Date,
        "timestamp" | "timestamptz" => Reading::Timestamp { ticks_a_millisecond: 1_000 },
        "timestamp_ns" | "timestamptz_ns" => Reading::Timestamp { ticks_a_millisecond: 1_000_000 },
        "long" if settings.choice(&names::DATA_NUMBER_FORMAT)? == "TIMESTAMP_S" => {
            Reading::Number { milliseconds_a_tick: 1_000 }
        }
        "long" => Reading::Number { milliseconds_a_tick: 1 },
        "string" => {
            let pattern = settings.time_pattern(&names::DATA_PATTERN)?;
            if pattern.end_of(&pattern.format(DateTime::UNIX_EPOCH.naive_utc()), false).is_none() {
                return Err(Error::Refused(format!("{} must name the year", names::DATA_PATTERN.name)));
            }
            Reading::Text(pattern)
        }
        other => {
            return Err(Error::Refused(format!(
                "{} is {}, a column of type {other}; expected a timestamp, a date, a long or a string",
                names::DATA_FIELD.name,
                quote(&column.name)
            )));
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{ms, settings};

    const BY_FILE: (&str, &str) = ("level", "file");
    const SECONDS: (&str, &str) = ("datetime-number-format", "TIMESTAMP_S");
    const TOKYO: (&str, &str) = ("time-zone", "Asia/Tokyo");
    const NEW_YORK: (&str, &str) = ("time-zone", "America/New_York");
    const NOON: &str = "2024-03-10 12:00";

    #[derive(Default)]
    struct File {
        partition: Option<(&'static str, Datum)>,
        bounds: Bounds,
    }

    fn partition(transform: &'static str, value: Datum) -> File {
        File { partition: Some((transform, value)), ..File::default() }
    }

    fn between(lower: impl AsRef<[u8]>, upper: impl AsRef<[u8]>) -> File {
        let bounds = Bounds { lower: Some(lower.as_ref().into()), upper: Some(upper.as_ref().into()), nulls: Some(0) };
        File { partition: None, bounds }
    }

    fn up_to(number: i64) -> File {
        between(number.to_le_bytes(), number.to_le_bytes())
    }

    fn pattern(text: &str) -> (&str, &str) {
        ("datetime-string-pattern", text)
    }

    fn micros(time: &str) -> i64 {
        ms(time) * 1_000
    }

    fn days(date: &str) -> i64 {
        ms(date) / 86_400_000
    }

    /// Why the file stays, if it does.
    fn hold(kind: &str, pairs: &[(&str, &str)], file: &File, cutoff_ms: i64) -> Option<KeepReason> {
        let column = Column { id: 1, name: "at".to_owned(), kind: kind.to_owned(), is_required: false };
        let rule = AgeRule { cutoff_ms, ..AgeRule::for_column(column, &settings("data-expire.", pairs)).unwrap() };
        let partition = file.partition.iter().map(|(transform, value)| (*transform, Some(value)));
        rule.judge_values(partition, &file.bounds).err().map(|unexpired| unexpired.hold)
    }

    #[track_caller]
    fn expires_at(end: &str, kind: &str, pairs: &[(&str, &str)], file: File) {
        assert_eq!(
            [ms(end) - 1, ms(end)].map(|cutoff| hold(kind, pairs, &file, cutoff)),
            [Some(KeepReason::Young), None]
        );
    }

    #[test]
    fn a_timestamp_or_a_date_expires_when_its_unit_has_ended() {
        expires_at(NOON, "timestamptz", &[TOKYO], up_to(micros(NOON) - 1));
        expires_at("2024-03-10 12:00:00.001", "timestamptz", &[], up_to(micros(NOON)));
        expires_at(NOON, "timestamptz_ns", &[TOKYO], up_to(micros(NOON) * 1_000 - 1));
        expires_at(NOON, "timestamp", &[TOKYO], up_to(micros("2024-03-10 21:00") - 1));
        // Clocks show this time twice.
        expires_at("2024-11-03 06:30", "timestamp", &[NEW_YORK], up_to(micros("2024-11-03 01:30") - 1));
        let date = (days("2024-03-10") as i32).to_le_bytes();
        expires_at("2024-03-11", "date", &[], between(date, date));
        // The column has been widened since.
        expires_at("2024-03-11", "timestamp", &[], between(date, date));
    }

    #[test]
    fn a_partition_expires_when_its_period_has_ended() {
        let (day, number) = (|| Datum::Number(days("2024-03-10")), Datum::Number);
        expires_at("2024-03-11 04:00", "date", &[NEW_YORK], partition("identity", day()));
        expires_at("1969-12-01", "date", &[], partition("month", number(-2)));
        expires_at("2024-03-10 13:00", "timestamptz", &[], partition("hour", number(ms(NOON) / 3_600_000)));
        expires_at("2024-03-11", "timestamptz", &[TOKYO], partition("day", day()));
        expires_at("2024-03-10 15:00", "timestamp", &[TOKYO], partition("day", day()));
        expires_at("2024-01-01", "timestamptz", &[], partition("month", number(53 * 12 + 11)));
        expires_at("2024-01-01", "date", &[], partition("year", number(53)));
    }

    #[test]
    fn a_long_counts_milliseconds_or_seconds() {
        let seconds = || Datum::Number(ms(NOON) / 1_000);
        expires_at("2024-03-10 12:00:00.001", "long", &[TOKYO], up_to(ms(NOON)));
        expires_at("2024-03-10 12:00:01", "long", &[SECONDS], partition("identity", seconds()));
        expires_at("2024-03-10 13:00", "long", &[SECONDS], partition("truncate[3600]", seconds()));
        for other_unit in [ms("2200-01-01") / 1_000, 22_000_101] {
            assert_eq!(hold("long", &[], &up_to(other_unit), ms(NOON)), Some(KeepReason::UnreadableValue));
        }
    }

    #[test]
    fn a_string_stands_for_the_smallest_unit_of_its_pattern() {
        let text = |text: &str| partition("identity", Datum::Bytes(text.into()));
        expires_at("2024-03-01", "string", &[], text("2024-02-29"));
        expires_at("2024-03-10 15:00", "string", &[TOKYO, pattern("yyyyMMdd")], between("20240310", "20240310"));
        expires_at(NOON, "string", &[pattern("yyyy-MM-dd'T'HH")], text("2024-03-10T11"));
        expires_at(NOON, "string", &[pattern("yyyy-MM-dd HH:mm:ss")], text("2024-03-10 11:59:59"));
        expires_at("2024-03-01", "string", &[pattern("yyyy-MM")], text("2024-02"));
        expires_at("2024-03-11", "string", &[pattern("dd/MM/yyyy")], text("10/03/2024"));
    }

    #[test]
    fn bounds_of_strings_prove_nothing_where_they_may_hide_a_young_row() {
        let hold =
            |text, lower, upper| hold("string", &[pattern(text)], &between(lower, upper), ms("2024-03-10 12:00:10"));
        assert_eq!(hold("dd/MM/yyyy", "01/01/2020", "31/01/2020"), Some(KeepReason::UnreadableValue));
        assert_eq!(hold("yyyy-M-d", "2024-1-1", "2024-2-1"), Some(KeepReason::UnreadableValue));
        assert_eq!(hold("yyyy-MM-dd", "", "2020-01-01"), Some(KeepReason::UnreadableValue));
        // Writers cut bounds to 16 characters.
        assert_eq!(hold("yyyy-MM-dd HH:mm:ss", "2024-03-10 12:00", "2024-03-10 12:01"), Some(KeepReason::Young));
    }

    #[test]
    fn only_the_file_level_takes_an_old_file_out_of_a_young_partition() {
        let file = || File { bounds: up_to(micros(NOON)).bounds, ..partition("year", Datum::Number(54)) };
        expires_at("2024-03-10 12:00:00.001", "timestamptz", &[BY_FILE], file());
        assert_eq!(hold("timestamptz", &[], &file(), ms("2024-06-01")), Some(KeepReason::PartitionNotExpired));
    }

    #[test]
    fn a_file_stays_unless_every_row_is_proven_old() {
        let hold = |file: File| hold("timestamptz", &[BY_FILE], &file, i64::MAX);
        let with_nulls = |nulls| File { bounds: Bounds { nulls, ..up_to(0).bounds }, partition: None };
        assert_eq!(
            [Some(0), Some(1), None].map(with_nulls).map(hold),
            [None, Some(KeepReason::NullValues), Some(KeepReason::NoBounds)]
        );
        assert_eq!(hold(partition("day", Datum::Null)), Some(KeepReason::NullValues));
        assert_eq!(hold(partition("bucket[4]", Datum::Number(0))), Some(KeepReason::NoBounds));
        assert_eq!(hold(File { bounds: up_to(0).bounds, ..partition("void", Datum::Null) }), None);
    }
}
