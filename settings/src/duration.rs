//! Durations as people and Amoro write them: `90s`, `30m`, `1h30m`, `7 days`.

use std::time::Duration;

pub const MILLISECOND: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3_600);
pub const DAY: Duration = Duration::from_secs(86_400);

/// Java's `Long.MAX_VALUE` milliseconds, which tables use to mean "for ever".
const LONGEST: Duration = Duration::from_millis(i64::MAX as u64);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    #[error("expected a duration such as 90s, 30m, 12h or 7d")]
    Malformed,
    #[error("the number needs a unit, as in 90s, 30m, 12h or 7d")]
    NoUnit,
}

/// Parses a duration in which every number has a unit.
pub fn parse(text: &str) -> Result<Duration, DurationError> {
    parse_with_default_unit(text, None)
}

/// Parses a duration, giving a bare number the unit `bare_unit`.
pub fn parse_with_default_unit(text: &str, bare_unit: Option<Duration>) -> Result<Duration, DurationError> {
    let text = text.trim().to_lowercase();
    if let Ok(count) = text.parse::<u64>() {
        let unit = bare_unit.or((count == 0).then_some(SECOND)).ok_or(DurationError::NoUnit)?;
        return Ok(times(unit, count));
    }
    let mut total = Duration::ZERO;
    let mut rest = text.as_str();
    loop {
        let (digits, after_digits) = split_while(rest, |c| c.is_ascii_digit());
        let (unit, after_unit) = split_while(after_digits.trim_start(), char::is_alphabetic);
        let count = digits.parse::<u64>().map_err(|_| DurationError::Malformed)?;
        total = total.saturating_add(times(unit_named(unit)?, count)).min(LONGEST);
        rest = after_unit.trim_start();
        if rest.is_empty() {
            return Ok(total);
        }
    }
}

/// Writes a duration in the largest unit that loses nothing.
pub fn format(duration: Duration) -> String {
    let total = duration.as_millis();
    let (unit, name) = [(DAY, "d"), (HOUR, "h"), (MINUTE, "m"), (SECOND, "s")]
        .into_iter()
        .find(|(unit, _)| total.is_multiple_of(unit.as_millis()))
        .unwrap_or((MILLISECOND, "ms"));
    format!("{}{name}", total / unit.as_millis())
}

/// Whole milliseconds, for arithmetic with epoch times.
pub fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

fn times(unit: Duration, count: u64) -> Duration {
    let nanos = unit.as_nanos().saturating_mul(u128::from(count));
    Duration::from_nanos_u128(nanos.min(LONGEST.as_nanos()))
}

fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()))
}

fn unit_named(name: &str) -> Result<Duration, DurationError> {
    Ok(match name {
        "w" | "week" | "weeks" => 7 * DAY,
        "d" | "day" | "days" => DAY,
        "h" | "hr" | "hrs" | "hour" | "hours" => HOUR,
        "m" | "min" | "mins" | "minute" | "minutes" => MINUTE,
        "s" | "sec" | "secs" | "second" | "seconds" => SECOND,
        "ms" | "milli" | "millis" | "millisecond" | "milliseconds" => MILLISECOND,
        "us" | "µs" | "μs" | "micro" | "micros" | "microsecond" | "microseconds" => Duration::from_micros(1),
        "ns" | "nano" | "nanos" | "nanosecond" | "nanoseconds" => Duration::from_nanos(1),
        _ => return Err(DurationError::Malformed),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_and_amoro_spellings_parse() {
        let cases = [
            ("30m", 30 * MINUTE),
            ("720min", 12 * HOUR),
            ("1h30m", 90 * MINUTE),
            (" 7 Days\r\n", 7 * DAY),
            ("1d 12h", 36 * HOUR),
            ("5 µs", Duration::from_micros(5)),
            ("0", Duration::ZERO),
        ];
        for (text, expected) in cases {
            assert_eq!(parse(text), Ok(expected), "{text}");
        }
    }

    #[test]
    fn a_bare_number_takes_the_given_unit_or_is_refused() {
        assert_eq!(parse_with_default_unit("90", Some(MINUTE)), Ok(90 * MINUTE));
        assert_eq!(parse("90"), Err(DurationError::NoUnit));
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "soon", "-1d", "1.5h", "1h30", "d", "3 months", "1e3s"] {
            assert_eq!(parse(text), Err(DurationError::Malformed), "{text}");
        }
    }

    #[test]
    fn a_huge_duration_never_wraps_into_a_short_one() {
        assert_eq!(millis(parse("18446744073709551615d 1d").unwrap()), i64::MAX);
    }

    #[test]
    fn formatting_picks_the_largest_whole_unit() {
        assert_eq!([format(3 * DAY), format(90 * MINUTE), format(1500 * MILLISECOND)], ["3d", "90m", "1500ms"]);
    }
}
