//! What each kind of setting accepts. An error says what was expected.

use std::time::Duration;

use bytesize::ByteSize;

use crate::duration::{self, DAY, MILLISECOND, SECOND};
use crate::timetable::{self, Window};
use crate::{Patterns, TimePattern, zone};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Kind {
    Flag,
    /// A whole number of at least 1.
    Count,
    Percent,
    /// A number of bytes above zero, with or without a unit.
    Size,
    /// A number from 0 to 1.
    Ratio,
    /// A duration; a bare number takes the given unit.
    Span(Option<Duration>),
    /// A duration between runs.
    Interval,
    Uuids,
    List,
    /// A duration above zero; a bare number is milliseconds.
    Retention,
    /// A duration that may have a minus sign.
    SignedSpan(Duration),
    Choice(&'static [&'static str]),
    /// Any of these, separated by commas.
    Choices(&'static [&'static str]),
    Zone,
    Cron,
    Window,
    TimePattern,
    Patterns,
    Text,
}

impl Kind {
    pub(crate) fn check(self, text: &str) -> Result<(), String> {
        match self {
            Kind::Flag => flag(text).map(drop),
            Kind::Count => count(text).map(drop),
            Kind::Percent => percent(text).map(drop),
            Kind::Size => size(text).map(drop),
            Kind::Ratio => ratio(text).map(drop),
            Kind::Span(_) | Kind::Interval | Kind::Retention => self.span(text).map(drop),
            Kind::SignedSpan(_) => self.signed_millis(text).map(drop),
            Kind::Choice(_) => self.choice(text).map(drop),
            Kind::Zone => zone::parse(text).map(drop),
            Kind::Cron => timetable::cron(text).map(drop),
            Kind::Window => Window::parse(text).map(drop),
            Kind::TimePattern => TimePattern::parse(text).map(drop),
            Kind::Uuids | Kind::List | Kind::Choices(_) => self.list(text).map(drop),
            Kind::Patterns => Patterns::parse(text).map(drop),
            Kind::Text => Ok(()),
        }
    }

    pub(crate) fn span(self, text: &str) -> Result<Duration, String> {
        let bare_unit = match self {
            Kind::Span(unit) => unit,
            Kind::SignedSpan(unit) => Some(unit),
            Kind::Retention => Some(MILLISECOND),
            _ => None,
        };
        let span = duration::parse_with_default_unit(text, bare_unit).map_err(|error| error.to_string())?;
        if matches!(self, Kind::Interval) && !(SECOND..=3650 * DAY).contains(&span) {
            return Err("expected an interval from 1s to 3650d".to_owned());
        }
        if matches!(self, Kind::Retention) && span < MILLISECOND {
            return Err("expected a duration above zero".to_owned());
        }
        Ok(span)
    }

    pub(crate) fn signed_millis(self, text: &str) -> Result<i64, String> {
        let (sign, text) = text.trim().strip_prefix('-').map_or((1, text), |rest| (-1, rest));
        Ok(sign * duration::millis(self.span(text)?))
    }

    pub(crate) fn choice(self, text: &str) -> Result<&'static str, String> {
        let choices = if let Kind::Choice(choices) = self { choices } else { &[] };
        let chosen = choices.iter().find(|choice| choice.eq_ignore_ascii_case(&text.trim().replace('-', "_")));
        chosen.copied().ok_or_else(|| format!("expected {}", choices.join(" or ")))
    }

    pub(crate) fn list(self, text: &str) -> Result<Vec<String>, String> {
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        match self {
            Kind::Uuids => items.map(uuid).collect(),
            Kind::Choices(choices) => items.map(|item| Kind::Choice(choices).choice(item).map(str::to_owned)).collect(),
            _ => Ok(items.map(str::to_owned).collect()),
        }
    }
}

pub(crate) fn flag(text: &str) -> Result<bool, String> {
    text.trim().to_ascii_lowercase().parse().map_err(|_| "expected true or false".to_owned())
}

pub(crate) fn count(text: &str) -> Result<u64, String> {
    text.trim().parse().ok().filter(|count| *count > 0).ok_or_else(|| "expected a whole number of at least 1".into())
}

pub(crate) fn percent(text: &str) -> Result<u64, String> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    number.filter(|share| *share <= 100).ok_or_else(|| "expected a whole percentage from 0 to 100".to_owned())
}

pub(crate) fn size(text: &str) -> Result<u64, String> {
    let size = text.trim().parse().ok().map(|ByteSize(bytes)| bytes);
    size.filter(|bytes| (1..=1 << 50).contains(bytes))
        .ok_or_else(|| "expected a size such as 134217728 or 128MiB".into())
}

pub(crate) fn ratio(text: &str) -> Result<f64, String> {
    let number = text.trim().parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
    number.ok_or_else(|| "expected a number from 0 to 1".to_owned())
}

fn uuid(text: &str) -> Result<String, String> {
    let is_uuid = text.len() == 36 && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    is_uuid.then(|| text.to_ascii_lowercase()).ok_or_else(|| "expected table UUIDs, separated by commas".to_owned())
}
