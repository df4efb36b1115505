//! Gathers all the reasons not to clean a table, so that an operator can mend them in one go.

use std::collections::{BTreeMap, BTreeSet};

use icesweep_lake::{self as lake, Place};
use icesweep_settings::{Settings, cause_chain, names};

use crate::{Error, Result};

/// With these, a message still fits its column.
const CAUSES_SHOWN: usize = 5;
const UUIDS_SHOWN: usize = 60;

#[derive(Default)]
pub(crate) struct Refusal {
    causes: Vec<String>,
    /// Neighbours that could not be loaded, by name.
    unreadable: Vec<(String, lake::Error)>,
    /// One metadata file of each other table that was found here, by its UUID.
    foreign: BTreeMap<String, Place>,
    /// The tables that a cause already names. Calling those dead would not help.
    named: BTreeSet<String>,
}

impl Refusal {
    pub(crate) fn add(&mut self, cause: String) {
        if !self.causes.contains(&cause) {
            self.causes.push(cause);
        }
    }

    pub(super) fn add_table(&mut self, uuid: &str, cause: String) {
        self.named.insert(uuid.to_owned());
        self.add(cause);
    }

    pub(super) fn add_unreadable(&mut self, name: &str, uuid: &str, error: lake::Error) {
        self.named.insert(uuid.to_owned());
        self.unreadable.push((name.to_owned(), error));
    }

    pub(super) fn add_foreign(&mut self, uuid: &str, file: &Place) {
        if !self.named.contains(uuid) {
            self.foreign.entry(uuid.to_owned()).or_insert_with(|| file.clone());
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.causes.is_empty() && self.unreadable.is_empty() && self.foreign.is_empty()
    }

    pub(crate) fn into_result(self, settings: &Settings) -> Result<()> {
        let mut causes: Vec<String> = self.describe_foreign(settings)?.into_iter().chain(self.causes).collect();
        let mut unreadable =
            self.unreadable.into_iter().map(|(name, cause)| Error::NeighbourUnreadable { name, cause });
        if causes.is_empty() {
            // Another attempt may be able to read it.
            return unreadable.next().map_or(Ok(()), Err);
        }
        causes.extend(unreadable.map(|error| cause_chain(&error)));
        let more = causes.split_off(causes.len().min(CAUSES_SHOWN)).len();
        causes.extend((more > 0).then(|| format!("{more} more causes")));
        Err(Error::Refused(causes.join(". Also: ")))
    }

    fn describe_foreign(&self, settings: &Settings) -> Result<Option<String>> {
        let Some((first, file)) = self.foreign.first_key_value() else { return Ok(None) };
        let set = declaring_dead(settings, self.foreign.keys().take(UUIDS_SHOWN))?;
        Ok(Some(match self.foreign.len() {
            1 => format!(
                "{file} belongs to another table, with UUID {first}, that shares this table's folders; move that \
                 table, or if it was dropped and its files may go, set {set}"
            ),
            count => format!(
                "this table's folders hold the metadata of {count} other tables, such as {file}; move them, or if they \
                 were dropped and their files may go, set {set}{}",
                if count > UUIDS_SHOWN { ", and the next run names more" } else { "" }
            ),
        }))
    }
}

/// The setting that adds `uuids` to the tables which are already declared dead.
pub(super) fn declaring_dead<'a>(settings: &Settings, uuids: impl IntoIterator<Item = &'a String>) -> Result<String> {
    let mut all = settings.list(&names::DEAD_TABLES)?;
    all.extend(uuids.into_iter().cloned());
    Ok(format!("{}={}", names::DEAD_TABLES.name, all.join(",")))
}
