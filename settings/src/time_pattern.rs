//! The part of Java's date patterns that Amoro's settings use, such as `yyyy-MM-dd HH` and `'tag-'yyyyMMdd`.

use std::fmt::Write;

use chrono::{Datelike, Months, NaiveDate, NaiveDateTime, TimeDelta, Timelike};

/// The letters of the units, largest first.
const UNITS: [char; 7] = ['y', 'M', 'd', 'H', 'm', 's', 'S'];
const YEAR: usize = 0;
const FRACTION: usize = 6;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TimePattern(Vec<Part>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Part {
    Literal(char),
    /// A unit, and how often its letter stands.
    Number(usize, usize),
}

impl TimePattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let expected = || {
            "expected a pattern such as yyyy-MM-dd, of y, M, d, H, m, s and S as numbers and other letters in quotes"
                .to_owned()
        };
        let (mut parts, mut is_quoted) = (Vec::new(), false);
        let mut letters = text.trim().chars().peekable();
        while let Some(letter) = letters.next() {
            if letter == '\'' && letters.next_if_eq(&'\'').is_none() {
                is_quoted = !is_quoted;
            } else if is_quoted || !(letter.is_ascii_alphabetic() || "[]".contains(letter)) {
                parts.push(Part::Literal(letter));
            } else {
                let width = 1 + std::iter::from_fn(|| letters.next_if_eq(&letter)).count();
                let unit = UNITS.iter().position(|unit| *unit == letter || (*unit, letter) == ('y', 'u'));
                let fits =
                    |unit: &usize| matches!((*unit, width), (YEAR, 2 | 4) | (1..FRACTION, 1 | 2) | (FRACTION, 1..=9));
                parts.push(Part::Number(unit.filter(fits).ok_or_else(expected)?, width));
            }
        }
        let pattern = TimePattern(parts);
        if is_quoted || pattern.units().next().is_none() { Err(expected()) } else { Ok(pattern) }
    }

    fn units(&self) -> impl Iterator<Item = (usize, usize)> {
        self.0.iter().filter_map(|part| if let Part::Number(unit, width) = part { Some((*unit, *width)) } else { None })
    }

    /// True if an earlier time always gives a text that sorts earlier.
    pub fn sorts_by_time(&self) -> bool {
        self.units().enumerate().all(|(rank, (unit, width))| {
            unit == rank && (width >= 2 || unit == FRACTION) && (unit != YEAR || width == 4)
        })
    }

    pub fn format(&self, time: NaiveDateTime) -> String {
        let values =
            [time.year().unsigned_abs(), time.month(), time.day(), time.hour(), time.minute(), time.second(), 0];
        let mut text = String::new();
        for part in &self.0 {
            let _ = match *part {
                Part::Literal(letter) => text.write_char(letter),
                Part::Number(YEAR, 2) => write!(text, "{:02}", values[YEAR] % 100),
                Part::Number(unit, width) => write!(text, "{:0width$}", values[unit]),
            };
        }
        text
    }

    /// The end of the year, day or second that `text` names.
    ///
    /// Iceberg cuts a long bound short and raises its last character. So if `may_be_cut`, a text that is right up to
    /// its last character is read for its whole units.
    pub fn end_of(&self, text: &str, may_be_cut: bool) -> Option<NaiveDateTime> {
        let (mut values, mut rest, mut is_whole) = ([None; UNITS.len()], text, true);
        for part in &self.0 {
            let taken = match *part {
                Part::Literal(letter) => rest.starts_with(letter).then_some(letter.len_utf8()),
                Part::Number(unit, width) => {
                    let most = if unit == FRACTION { width } else { width.max(2) };
                    let digits = rest.bytes().take(most).take_while(u8::is_ascii_digit).count();
                    let century = if (unit, width) == (YEAR, 2) { 2_000 } else { 0 };
                    values[unit] =
                        rest[..digits].parse::<u32>().ok().filter(|_| digits >= width).map(|value| value + century);
                    values[unit].map(|_| digits)
                }
            };
            let Some(taken) = taken else {
                rest = rest.trim_start_matches(|c: char| c.is_ascii_digit());
                is_whole = false;
                break;
            };
            rest = &rest[taken..];
        }
        let is_read = if may_be_cut { rest.chars().count() <= 1 } else { is_whole && rest.is_empty() };
        let known = values[..FRACTION].iter().take_while(|value| value.is_some()).count();
        let [year, month, day, hour, minute, second, _] = values;
        let date = NaiveDate::from_ymd_opt(year.filter(|_| is_read)? as i32, month.unwrap_or(1), day.unwrap_or(1))?;
        let start = date.and_hms_opt(hour.unwrap_or(0), minute.unwrap_or(0), second.unwrap_or(0))?;
        match known {
            1 => start.checked_add_months(Months::new(12)),
            2 => start.checked_add_months(Months::new(1)),
            _ => start.checked_add_signed(TimeDelta::seconds([86_400, 3_600, 60, 1][known - 3])),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn end(pattern: &str, text: &str, may_be_cut: bool) -> Option<String> {
        TimePattern::parse(pattern).unwrap().end_of(text, may_be_cut).map(|time| time.to_string())
    }

    #[test]
    fn a_text_stands_for_its_whole_unit() {
        assert_eq!(end("yyyy-MM-dd", "2024-02-29", false).unwrap(), "2024-03-01 00:00:00");
        assert_eq!(end("yyyyMM", "202412", false).unwrap(), "2025-01-01 00:00:00");
        assert_eq!(end("d/M/yy H'h'", "1/12/24 7h", false).unwrap(), "2024-12-01 08:00:00");
        for text in ["", "2023-02-29", "2024-01", "2024-01-01x", "unknown"] {
            assert_eq!(end("yyyy-MM-dd", text, false), None, "{text}");
        }
    }

    #[test]
    fn a_bound_that_was_cut_is_read_for_its_whole_units() {
        let cut = |text| end("yyyy-MM-dd HH:mm:ss", text, true);
        assert_eq!(cut("2024-01-01 10:31").unwrap(), "2024-01-01 10:32:00");
        assert_eq!(cut("2024-01-01 10:3:").unwrap(), "2024-01-01 11:00:00");
        assert_eq!(cut("2024-01-01 later"), None);
    }

    #[test]
    fn only_fixed_widths_from_the_year_down_sort_by_time() {
        let sorts = ["yyyy-MM-dd'T'HH:mm:ss.SSS", "dd/MM/yyyy", "yyyy-M-d", "yy-MM"]
            .map(|text| TimePattern::parse(text).unwrap().sorts_by_time());
        assert_eq!(sorts, [true, false, false, false]);
    }

    #[test]
    fn quotes_make_letters_literal_and_other_letters_are_refused() {
        let time = "2024-03-05T07:00:00".parse().unwrap();
        assert_eq!(TimePattern::parse("'it''s-'yyyyMMddHH").unwrap().format(time), "it's-2024030507");
        for text in ["tag-yyyy", "'open yyyy", "YYYY-MM", "MMM yyyy", "'none'"] {
            assert!(TimePattern::parse(text).is_err(), "{text}");
        }
    }
}
