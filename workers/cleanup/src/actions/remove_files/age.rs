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

use crate::journal::hold::Hold;
use crate::reachability::retention::is_maintenance;
use crate::{Error, Job, Result};

/// March 1973. A smaller long is more likely a count of seconds, a date such as 20240310, or no time at all.
const EARLIEST_LONG_MS: i64 = 100_000_000_000;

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
    pub hold: Hold,
    /// When the file's or its partition's last row ends, if that is known.
    pub end_ms: Option<i64>,
}

impl From<Hold> for Unexpired {
    fn from(hold: Hold) -> Self {
        Unexpired { hold, end_ms: None }
    }
}

impl AgeRule {
    /// `None` if the table has no commit to count from. The cutoff is never later than that of an `earlier` try.
    pub(crate) fn of(job: &Job, table: &Table, earlier: Option<&AgeRule>) -> Result<Option<Self>> {
        let settings = job.settings(table);
        let column = column_named(table, &settings.required(&names::DATA_FIELD, Settings::text)?)?;
        let retention_ms = millis(settings.required(&names::DATA_RETENTION, Settings::duration)?);
        let reading = reading_of(&column, &settings)?;
        let is_moment = column.kind.starts_with("timestamptz") || matches!(reading, Reading::Number { .. });
        let zone = Some(settings.zone(&names::DATA_ZONE)?).filter(|_| !is_moment).unwrap_or(Zone::UTC);
        let by_partition = settings.choice(&names::DATA_LEVEL)? == "partition";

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
        Ok(Some(AgeRule { by_partition, column, reading, zone, cutoff_ms, rolling_retention_ms }))
    }

    pub(super) fn column_id(&self) -> i64 {
        self.column.id
    }

    /// When rows that end at `end_ms` expire, if nothing is committed.
    pub(super) fn due_ms(&self, end_ms: i64) -> i64 {
        self.rolling_retention_ms.map_or(i64::MAX, |retention_ms| end_ms.saturating_add(retention_ms))
    }

    pub(super) fn judge(&self, file: &FileEntry, spec: Option<&Spec>) -> Result<(), Unexpired> {
        let by_partition = self.partition_end(file, spec)?;
        let by_bounds = self.bounds_end(&file.bounds);
        let end_ms = match (by_partition, by_bounds) {
            (Some(partition), Ok(bounds)) if !self.by_partition => partition.min(bounds),
            (Some(partition), _) => partition,
            (None, bounds) => bounds?,
        };
        let rows_are_old = by_bounds.is_ok_and(|end_ms| end_ms <= self.cutoff_ms);
        let hold = if rows_are_old { Hold::PartitionNotExpired } else { Hold::Young };
        if end_ms <= self.cutoff_ms { Ok(()) } else { Err(Unexpired { hold, end_ms: Some(end_ms) }) }
    }

    /// `None` if the partition says nothing about time.
    fn partition_end(&self, file: &FileEntry, spec: Option<&Spec>) -> Result<Option<i64>, Hold> {
        let fields = spec.iter().flat_map(|spec| &spec.fields);
        let mut ends = Vec::new();
        for field in fields.filter(|field| field.source_id == Some(self.column.id) && field.transform != "void") {
            match file.partition.value(field.id) {
                Some(Datum::Null) => return Err(Hold::NullValues),
                value => ends.extend(value.and_then(|value| self.transformed_end(&field.transform, value))),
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

    fn bounds_end(&self, bounds: &Bounds) -> Result<i64, Hold> {
        match bounds.nulls {
            Some(1..) => return Err(Hold::NullValues),
            Some(0) => {}
            _ if self.column.is_required => {}
            _ => return Err(Hold::NoBounds),
        }
        let upper = bounds.upper.as_deref().ok_or(Hold::NoBounds)?;
        let end_ms = match (&self.reading, <[u8; 4]>::try_from(upper), <[u8; 8]>::try_from(upper)) {
            (Reading::Text(pattern), ..) => {
                self.text_end(pattern, bounds.lower.as_deref().ok_or(Hold::NoBounds)?, upper)
            }
            // A column may have been widened since: a timestamp from a date, a long from an int.
            (Reading::Number { .. }, Ok(narrow), _) => self.number_end(i32::from_le_bytes(narrow).into()),
            (_, Ok(days), _) => self.period_end("day", i32::from_le_bytes(days).into()),
            (_, _, wide) => wide.ok().and_then(|wide| self.number_end(i64::from_le_bytes(wide))),
        };
        end_ms.ok_or(Hold::UnreadableValue)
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
