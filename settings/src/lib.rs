//! The actions of icesweep and the settings that govern them.
//!
//! The coordinator refuses bad settings with this crate and workers act on them with it, so the two cannot disagree.
//! It is part of those programs, and is not meant as a library.

mod action;
mod check;
pub mod duration;
mod kinds;
mod layers;
pub mod names;
mod patterns;
#[cfg(test)]
mod reference;
mod rules;
mod setting;
mod time_pattern;
mod timetable;
pub mod totals;
mod value;
pub mod zone;

use std::collections::BTreeMap;

pub use action::{Action, UnknownAction};
pub use check::{check_catalog_properties, check_name, check_overrides, check_policy};
pub use kinds::{CatalogKind, StoreKind};
pub use layers::{Effective, SettingError, Settings};
pub use patterns::{Patterns, TableFilter};
pub use time_pattern::TimePattern;
pub use timetable::Timetable;
pub use zone::Zone;

/// Text keys and values, as in table properties.
pub type Properties = BTreeMap<String, String>;

/// 32 characters that stand for a text of any length.
pub fn digest(text: &str) -> String {
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(text.as_bytes()))
}

/// The known name that `typed` is most likely a slip for.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST_NAME: usize = 512;
    if typed.len() > LONGEST_NAME {
        return None;
    }
    known
        .into_iter()
        .map(|name| (strsim::normalized_damerau_levenshtein(typed, name), name))
        .filter(|(likeness, _)| *likeness >= 0.6)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// Quotes outside text for a one-line message, shortened if it is long.
pub fn quote(text: &str) -> String {
    const LONGEST_QUOTE: usize = 120;
    match text.char_indices().nth(LONGEST_QUOTE) {
        Some((cut, _)) => format!("{:?}…", &text[..cut]),
        None => format!("{text:?}"),
    }
}

/// An error and its causes on one line. A cause that its parent already quotes is left out.
pub fn cause_chain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut chain = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let text = cause.to_string();
        if !chain.contains(&text) {
            chain = format!("{chain}: {text}");
        }
    }
    chain
}
