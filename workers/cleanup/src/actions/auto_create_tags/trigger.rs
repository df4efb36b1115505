//! When a tag falls due, what it is called, and which snapshot gets it. No I/O.

use chrono::{Datelike, Months, NaiveDateTime, NaiveTime, TimeDelta, Timelike};
use icesweep_lake::metadata::Metadata;
use icesweep_settings::zone::{moments, wall_clock};
use icesweep_settings::{Settings, TimePattern, names};

use crate::{Error, Result};

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    /// With the snapshot's id.
    Tag(i64),
    NoCommitYet,
    /// With the reason.
    NotThisPeriod(String),
}

pub(super) fn max_age_ms(settings: &Settings) -> Result<Option<i64>> {
    Ok(Some(settings.signed_millis(&names::TAG_MAX_AGE)?).filter(|age| *age > 0))
}

/// The latest moment at which a tag fell due.
pub(super) struct Trigger {
    at_ms: i64,
    pub next_ms: i64,
    pub name: String,
}

impl Trigger {
    pub(super) fn judge(&self, metadata: &Metadata, settings: &Settings, now_ms: i64) -> Result<Verdict> {
        let max_delay_ms = Some(settings.signed_millis(&names::TAG_MAX_DELAY)?).filter(|delay| *delay > 0);
        let (max_age_ms, name) = (max_age_ms(settings)?, &self.name);
        let first = metadata.main_ancestry().into_iter().rfind(|snapshot| snapshot.timestamp_ms >= self.at_ms);
        Ok(Verdict::NotThisPeriod(match first {
            _ if metadata.refs.contains_key(name) => format!("{name} exists"),
            None => return Ok(Verdict::NoCommitYet),
            Some(first) if max_delay_ms.is_some_and(|most| first.timestamp_ms.saturating_sub(self.at_ms) > most) => {
                format!("the first commit since {name} fell due came after {}", names::TAG_MAX_DELAY.name)
            }
            // Expiry would remove it, and the next run make it again.
            Some(first) if max_age_ms.is_some_and(|most| now_ms.saturating_sub(first.timestamp_ms) > most) => {
                format!("{name} would already be older than {}", names::TAG_MAX_AGE.name)
            }
            Some(first) => return Ok(Verdict::Tag(first.snapshot_id)),
        }))
    }

    pub(super) fn latest(settings: &Settings, now_ms: i64) -> Result<Self> {
        let (period, zone) = (settings.choice(&names::TAG_PERIOD)?, settings.zone(&names::TAG_ZONE)?);
        let offset_ms = settings.signed_millis(&names::TAG_OFFSET)?;
        let format = match settings.optional(&names::TAG_FORMAT, Settings::time_pattern)? {
            Some(format) => format,
            None => TimePattern::parse(match period {
                "hourly" => "'tag-'yyyyMMddHH",
                "daily" => "'tag-'yyyyMMdd",
                _ => "'tag-'yyyyMM",
            })
            .map_err(Error::Refused)?,
        };
        let trigger = || {
            let offset = TimeDelta::try_milliseconds(offset_ms)?;
            let [previous, start, next] = period_starts(period, wall_clock(zone, now_ms)?.checked_sub_signed(offset)?)?;
            let moment = |start: NaiveDateTime| Some(moments(zone, start.checked_add_signed(offset)?)?.0);
            Some(Trigger { at_ms: moment(start)?, next_ms: moment(next)?, name: format.format(previous) })
        };
        trigger().ok_or_else(|| Error::Refused(format!("{} is too large", names::TAG_OFFSET.name)))
    }
}

/// Of the period before the one that holds `time`, of that one, and of the next.
fn period_starts(period: &str, time: NaiveDateTime) -> Option<[NaiveDateTime; 3]> {
    let midnight = time.date().and_time(NaiveTime::MIN);
    let (start, length) = match period {
        "hourly" => (midnight.with_hour(time.hour())?, TimeDelta::hours(1)),
        "daily" => (midnight, TimeDelta::days(1)),
        _ => {
            let (start, month) = (midnight.with_day(1)?, Months::new(1));
            return Some([start.checked_sub_months(month)?, start, start.checked_add_months(month)?]);
        }
    };
    Some([start.checked_sub_signed(length)?, start, start.checked_add_signed(length)?])
}

#[cfg(test)]
mod tests {
    use icesweep_lake::metadata::SnapshotRef;

    use super::*;
    use crate::testing::{history, ms, settings};

    const PREFIX: &str = "tag.auto-create.";
    const PERIOD: &str = "trigger.period";
    const OFFSET: &str = "trigger.offset.minutes";
    const DELAY: &str = "trigger.max-delay.minutes";

    #[test]
    fn the_first_snapshot_from_the_trigger_on_is_named_for_the_period_before() {
        let check = |pairs: &[(&str, &str)], now: &str, due: &str, name: &str| {
            let settings = settings(PREFIX, pairs);
            let trigger = Trigger::latest(&settings, ms(now)).unwrap();
            assert_eq!((trigger.at_ms, trigger.name.as_str()), (ms(due), name), "{pairs:?}");
            let commits = history(&[-1, 0, 1].map(|step| ms(due) + step));
            assert_eq!(trigger.judge(&commits, &settings, ms(now)).unwrap(), Verdict::Tag(2));
            assert_eq!(Trigger::latest(&settings, trigger.next_ms - 1).unwrap().name, name);
            assert_ne!(Trigger::latest(&settings, trigger.next_ms).unwrap().name, name);
        };
        check(&[], "2024-03-01 23:00", "2024-03-01", "tag-20240229");
        check(&[(PERIOD, "hourly")], "2024-01-01 00:30", "2024-01-01", "tag-2023123123");
        check(&[(PERIOD, "MONTHLY")], "2024-03-31 12:00", "2024-03-01", "tag-202402");
        check(&[(OFFSET, "90")], "2024-03-10 01:40", "2024-03-10 01:30", "tag-20240309");
        check(&[(OFFSET, "90")], "2024-03-10 01:20", "2024-03-09 01:30", "tag-20240308");
        check(&[(OFFSET, "-30")], "2024-03-10 23:40", "2024-03-10 23:30", "tag-20240310");
        check(&[("tag-format", "'day-'yy.MM.dd'-o''clock'")], "2024-03-10 05:00", "2024-03-10", "day-24.03.09-o'clock");
        check(&[("time-zone", "Asia/Tokyo")], "2024-03-10 16:00", "2024-03-10 15:00", "tag-20240310");
        check(
            &[(PERIOD, "hourly"), ("time-zone", "Asia/Kolkata")],
            "2024-03-10 12:10",
            "2024-03-10 11:30",
            "tag-2024031016",
        );
        // After a day of 23 hours, and on a day that has no midnight.
        check(&[("time-zone", "America/New_York")], "2024-03-11 12:00", "2024-03-11 04:00", "tag-20240310");
        check(&[("time-zone", "America/Havana")], "2024-03-10 12:00", "2024-03-10 05:00", "tag-20240309");
    }

    fn judge(metadata: &Metadata, pairs: &[(&str, &str)]) -> Verdict {
        let (settings, now_ms) = (settings(PREFIX, pairs), ms("2024-03-10 12:00"));
        Trigger::latest(&settings, now_ms).unwrap().judge(metadata, &settings, now_ms).unwrap()
    }

    fn is_skipped_for(verdict: Verdict, word: &str) -> bool {
        matches!(verdict, Verdict::NotThisPeriod(reason) if reason.contains(word))
    }

    #[test]
    fn a_commit_after_the_maximum_delay_gets_no_tag() {
        let late = history(&[ms("2024-03-10 01:01")]);
        assert!(is_skipped_for(judge(&late, &[]), DELAY));
        for minutes in ["61", "0", "-1"] {
            assert_eq!(judge(&late, &[(DELAY, minutes)]), Verdict::Tag(1));
        }
    }

    #[test]
    fn no_tag_is_made_late_or_twice_or_only_to_lapse() {
        assert_eq!(judge(&history(&[ms("2024-03-09 00:10")]), &[]), Verdict::NoCommitYet);
        assert_eq!(judge(&history(&[]), &[]), Verdict::NoCommitYet);
        let mut metadata = history(&[ms("2024-03-10 00:10")]);
        assert!(is_skipped_for(judge(&metadata, &[("max-age-ms", "1h")]), "max-age-ms"));
        metadata.refs.insert("tag-20240309".to_owned(), SnapshotRef::default());
        assert!(is_skipped_for(judge(&metadata, &[]), "exists"));
    }
}
