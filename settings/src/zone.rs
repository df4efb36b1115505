//! Wall-clock times as moments.

use chrono::{DateTime, NaiveDateTime, Offset, TimeDelta, TimeZone};

pub use chrono_tz::Tz as Zone;

pub(crate) fn parse(text: &str) -> Result<Zone, String> {
    Zone::from_str_insensitive(text.trim()).map_err(|_| "expected a time zone such as UTC or Europe/Berlin".to_owned())
}

pub fn wall_clock(zone: Zone, epoch_ms: i64) -> Option<NaiveDateTime> {
    let moment = DateTime::from_timestamp_millis(epoch_ms)?.naive_utc();
    moment.checked_add_offset(zone.offset_from_utc_datetime(&moment).fix())
}

/// The first and the last moment at which clocks show `time`. One that they skip is read by the clocks of before.
pub fn moments(zone: Zone, time: NaiveDateTime) -> Option<(i64, i64)> {
    let offsets = zone.offset_from_local_datetime(&time);
    let before = || Some(zone.offset_from_utc_datetime(&time.checked_sub_signed(TimeDelta::days(1))?));
    let moment = |offset: Option<<Zone as TimeZone>::Offset>| {
        Some(time.checked_sub_offset(offset.or_else(before)?.fix())?.and_utc().timestamp_millis())
    };
    moment(offsets.earliest()).zip(moment(offsets.latest()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_time_has_two_moments_and_a_skipped_one_has_one() {
        let at = |text: &str| text.parse::<NaiveDateTime>().unwrap();
        let utc = |text: &str| at(text).and_utc().timestamp_millis();
        let berlin = |text: &str| moments(Zone::Europe__Berlin, at(text)).unwrap();
        assert_eq!(berlin("2026-10-25T02:30:00"), (utc("2026-10-25T00:30:00"), utc("2026-10-25T01:30:00")));
        assert_eq!(berlin("2026-03-29T02:30:00"), (utc("2026-03-29T01:30:00"), utc("2026-03-29T01:30:00")));
    }
}
