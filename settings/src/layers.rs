use std::fmt;
use std::time::Duration;

use crate::names::{self, Setting};
use crate::{Action, Patterns, Properties, TableFilter, nearest, quote, value};

/// Amoro's prefix for a catalog property that gives tables a default.
const TABLE_DEFAULT_PREFIX: &str = "table.";
const LONGEST_VALUE: usize = 8_192;

/// Where a value came from. An earlier level outranks a later one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Run,
    Table,
    Catalog,
    Default,
}

impl fmt::Display for Level {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Level::Run => "setting",
            Level::Table => "table property",
            Level::Catalog => "catalog property",
            Level::Default => "default",
        })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SettingError {
    #[error("unknown setting {}{}", quote(.name), .near.map(|near| format!("; did you mean {near}?")).unwrap_or_default())]
    Unknown { name: String, near: Option<&'static str> },
    #[error("setting {0} is given two different values")]
    Conflicting(&'static str),
    #[error("{level} {name} is {}: {expected}", quote(.value))]
    Invalid { level: Level, name: &'static str, value: String, expected: String },
}

/// The settings in force for one table.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// In order of precedence.
    values: Vec<(Level, &'static Setting, String)>,
}

impl Settings {
    /// Picks the settings out of each level's properties and ignores the rest.
    pub fn new(run: &Properties, table: &Properties, catalog: &Properties) -> Self {
        let mut values = Vec::new();
        for (level, properties) in [(Level::Run, run), (Level::Table, table), (Level::Catalog, catalog)] {
            for (name, value) in properties {
                let allowed = |setting: &&Setting| level != Level::Table || !setting.is_operator_only();
                if let Some(setting) = find_at(level, name).filter(allowed) {
                    values.push((level, setting, value.clone()));
                }
            }
        }
        Settings { values }
    }

    pub fn flag(&self, setting: &Setting) -> Result<bool, SettingError> {
        self.get(setting, value::flag)
    }

    pub fn count(&self, setting: &Setting) -> Result<u64, SettingError> {
        self.get(setting, value::count)
    }

    pub fn percent(&self, setting: &Setting) -> Result<u64, SettingError> {
        self.get(setting, value::percent)
    }

    pub fn duration(&self, setting: &Setting) -> Result<Duration, SettingError> {
        self.get(setting, |text| setting.kind.span(text))
    }

    pub fn list(&self, setting: &Setting) -> Result<Vec<String>, SettingError> {
        self.get(setting, |text| setting.kind.list(text))
    }

    pub fn text(&self, setting: &Setting) -> Result<String, SettingError> {
        self.get(setting, |text| Ok(text.trim().to_owned()))
    }

    /// For a setting with no default.
    pub fn optional<T>(
        &self,
        setting: &Setting,
        read: fn(&Self, &Setting) -> Result<T, SettingError>,
    ) -> Result<Option<T>, SettingError> {
        self.given(setting).next().map(|_| read(self, setting)).transpose()
    }

    pub fn table_filter(&self) -> Result<TableFilter, SettingError> {
        let patterns = |setting| self.get(setting, Patterns::parse);
        Ok(TableFilter { include: patterns(&names::INCLUDE)?, exclude: patterns(&names::EXCLUDE)? })
    }

    /// False if any level says so: no other level can overrule a table that borrows its files.
    pub fn gc_enabled(&self) -> Result<bool, SettingError> {
        let mut enabled = true;
        for (level, text) in self.given(&names::GC_ENABLED) {
            enabled &= parse(level, &names::GC_ENABLED, text, value::flag)?;
        }
        Ok(enabled)
    }

    pub fn max_snapshot_age(&self) -> Result<Duration, SettingError> {
        self.keeping_more(&names::KEEP_DURATION, &names::MAX_SNAPSHOT_AGE, Self::duration)
    }

    pub fn min_snapshots(&self) -> Result<u64, SettingError> {
        self.keeping_more(&names::KEEP_COUNT, &names::MIN_SNAPSHOTS, Self::count)
    }

    pub fn max_ref_age(&self) -> Result<Option<Duration>, SettingError> {
        self.optional(&names::MAX_REF_AGE, Self::duration)
    }

    /// How often `action` runs unasked, if it does.
    pub fn schedule(&self, action: Action) -> Result<Option<Duration>, SettingError> {
        match action.schedule_settings() {
            Some((enabled, interval)) if self.flag(enabled)? && self.gc_enabled()? => self.duration(interval).map(Some),
            _ => Ok(None),
        }
    }

    /// The higher level decides between Amoro's name and Iceberg's. At one level, the larger value does.
    fn keeping_more<T: Ord>(
        &self,
        amoro: &Setting,
        iceberg: &Setting,
        read: fn(&Self, &Setting) -> Result<T, SettingError>,
    ) -> Result<T, SettingError> {
        let (amoro_level, iceberg_level) = (self.lookup(amoro).0, self.lookup(iceberg).0);
        if amoro_level < iceberg_level {
            read(self, amoro)
        } else if amoro_level > iceberg_level || amoro_level == Level::Default {
            read(self, iceberg)
        } else {
            Ok(read(self, amoro)?.max(read(self, iceberg)?))
        }
    }

    fn given(&self, setting: &Setting) -> impl Iterator<Item = (Level, &str)> {
        let matching = self.values.iter().filter(|(_, given, _)| given.name == setting.name);
        matching.map(|(level, _, text)| (*level, text.as_str()))
    }

    fn lookup<'a>(&'a self, setting: &'a Setting) -> (Level, &'a str) {
        self.given(setting).next().unwrap_or((Level::Default, setting.default))
    }

    fn get<T>(&self, setting: &Setting, read: impl Fn(&str) -> Result<T, String>) -> Result<T, SettingError> {
        let (level, text) = self.lookup(setting);
        if self.given(setting).any(|(other_level, other)| other_level == level && other.trim() != text.trim()) {
            return Err(SettingError::Conflicting(setting.name));
        }
        parse(level, setting, text, read)
    }
}

/// Checks the settings given for one run, and returns them under their proper names.
pub fn check_overrides(overrides: &Properties) -> Result<Properties, SettingError> {
    let mut checked = Properties::new();
    for (name, text) in overrides {
        add_checked(&mut checked, Level::Run, names::find(name).ok_or_else(|| unknown(name))?, text)?;
    }
    Ok(checked)
}

/// Checks the settings among a catalog's properties. The others belong to the catalog's client.
pub fn check_catalog_properties(properties: &Properties) -> Result<(), SettingError> {
    let family = |name: &str| name.trim().split('.').next().map(str::to_ascii_lowercase);
    let mut checked = Properties::new();
    for (name, text) in properties {
        match find_at(Level::Catalog, name) {
            Some(setting) => add_checked(&mut checked, Level::Catalog, setting, text)?,
            None if names::ALL.iter().any(|setting| family(setting.name) == family(name)) => return Err(unknown(name)),
            None => {}
        }
    }
    Ok(())
}

fn find_at(level: Level, name: &str) -> Option<&'static Setting> {
    let name = &name.trim().to_ascii_lowercase();
    let bare = name.strip_prefix(TABLE_DEFAULT_PREFIX).filter(|_| level == Level::Catalog);
    names::find(bare.unwrap_or(name))
}

fn unknown(name: &str) -> SettingError {
    let near = nearest(name.trim(), names::ALL.iter().map(|setting| setting.name));
    SettingError::Unknown { name: name.to_owned(), near }
}

fn add_checked(checked: &mut Properties, level: Level, setting: &Setting, text: &str) -> Result<(), SettingError> {
    parse(level, setting, text, |text| setting.kind.check(text))?;
    match checked.insert(setting.name.to_owned(), text.trim().to_owned()) {
        Some(earlier) if earlier != text.trim() => Err(SettingError::Conflicting(setting.name)),
        _ => Ok(()),
    }
}

fn parse<T>(
    level: Level,
    setting: &Setting,
    text: &str,
    read: impl Fn(&str) -> Result<T, String>,
) -> Result<T, SettingError> {
    let read = if text.len() > LONGEST_VALUE { Err(format!("the limit is {LONGEST_VALUE} bytes")) } else { read(text) };
    read.map_err(|expected| SettingError::Invalid { level, name: setting.name, value: text.to_owned(), expected })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::duration::{DAY, HOUR};

    fn properties(pairs: &[(&str, &str)]) -> Properties {
        pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
    }

    fn settings(run: &[(&str, &str)], table: &[(&str, &str)], catalog: &[(&str, &str)]) -> Settings {
        Settings::new(&properties(run), &properties(table), &properties(catalog))
    }

    #[test]
    fn nothing_is_scheduled_by_default() {
        for action in Action::CLEANUPS {
            assert_eq!(Settings::default().schedule(action).unwrap(), None);
        }
    }

    #[test]
    fn every_default_is_valid() {
        for setting in names::ALL.iter().filter(|setting| !setting.default.is_empty()) {
            setting.kind.check(setting.default).unwrap();
        }
    }

    #[test]
    fn at_one_level_the_name_that_keeps_more_wins() {
        let table = [("snapshot.keep.duration", "60"), ("history.expire.max-snapshot-age-ms", "86400000")];
        assert_eq!(settings(&[], &table, &[]).max_snapshot_age().unwrap(), DAY);
        assert_eq!(settings(&[("snapshot.keep.duration", "2h")], &table, &[]).max_snapshot_age().unwrap(), 2 * HOUR);
        assert_eq!(settings(&[], &table[..1], &[]).max_snapshot_age().unwrap(), HOUR);
        assert_eq!(Settings::default().max_snapshot_age().unwrap(), 5 * DAY);
    }

    #[test]
    fn a_table_cannot_lower_the_floor_but_a_catalog_can() {
        let floor = [("safety.min-orphan-age", "1h")];
        assert_eq!(settings(&[], &floor, &[]).duration(&names::ORPHAN_AGE_FLOOR).unwrap(), DAY);
        assert_eq!(settings(&[], &[], &floor).duration(&names::ORPHAN_AGE_FLOOR).unwrap(), HOUR);
    }

    #[test]
    fn a_run_cannot_turn_gc_back_on() {
        assert!(!settings(&[("gc.enabled", "true")], &[("GC.Enabled", " False ")], &[]).gc_enabled().unwrap());
    }

    #[test]
    fn a_catalog_gives_defaults_with_or_without_amoros_prefix() {
        let catalog = [("Table.table-expire.enabled", "true"), ("expire-snapshots.interval", "2h")];
        assert_eq!(settings(&[], &[], &catalog).schedule(Action::ExpireSnapshots).unwrap(), Some(2 * HOUR));
    }

    #[test]
    fn a_bad_value_is_named_and_never_replaced_by_the_default() {
        let error = settings(&[], &[("history.expire.min-snapshots-to-keep", "0")], &[]).min_snapshots().unwrap_err();
        assert_eq!(
            error.to_string(),
            "table property history.expire.min-snapshots-to-keep is \"0\": expected a whole number of at least 1"
        );
    }

    #[test]
    fn two_spellings_of_one_name_must_agree() {
        let both = [("snapshot.keep.duration", "9d"), ("SNAPSHOT.KEEP.DURATION", "1h")];
        assert!(matches!(check_overrides(&properties(&both)), Err(SettingError::Conflicting(_))));
        assert!(matches!(settings(&[], &both, &[]).max_snapshot_age(), Err(SettingError::Conflicting(_))));
    }

    #[test]
    fn a_misspelt_name_gets_the_nearest_one() {
        let error = check_overrides(&properties(&[("snapshot.keep.durtion", "1h")])).unwrap_err();
        assert!(error.to_string().ends_with("did you mean snapshot.keep.duration?"), "{error}");
        assert!(check_catalog_properties(&properties(&[("safety.min-orphan-ag", "1h")])).is_err());
        assert!(check_catalog_properties(&properties(&[("s3.endpoint", "x")])).is_ok());
    }
}
