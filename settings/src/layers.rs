//! Which value of a setting is in force, and where it came from.

use std::time::Duration;

use crate::names::{self, Setting};
use crate::{Patterns, Properties, TableFilter, TimePattern, Zone, digest, quote, value, zone};

/// Amoro's prefix for a catalog property that gives tables a default.
const TABLE_DEFAULT_PREFIX: &str = "table.";
const LONGEST_VALUE: usize = 8_192;

/// An earlier level outranks a later one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    Run,
    Table,
    /// Counted from the narrowest.
    Policy(usize),
    Catalog,
    Default,
}

impl Level {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Level::Run => "setting",
            Level::Table => "table property",
            Level::Policy(_) => "policy",
            Level::Catalog => "catalog property",
            Level::Default => "default",
        }
    }

    pub(crate) fn find(self, name: &str) -> Option<&'static Setting> {
        let name = &name.trim().to_ascii_lowercase();
        let bare = name.strip_prefix(TABLE_DEFAULT_PREFIX).filter(|_| self == Level::Catalog);
        names::find(bare.unwrap_or(name)).filter(|setting| self != Level::Table || !setting.is_operator_only())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SettingError {
    #[error("unknown setting {}{}", quote(.name), .near.map(|near| format!("; did you mean {near}?")).unwrap_or_default())]
    Unknown { name: String, near: Option<&'static str> },
    #[error("setting {0} is given two different values")]
    Conflicting(&'static str),
    #[error("{origin} {name} is {}: {expected}", quote(.value))]
    Invalid { origin: String, name: &'static str, value: String, expected: String },
    #[error("this action needs the setting {0}")]
    Missing(&'static str),
    #[error("setting {0} is for a whole catalog")]
    CatalogWide(&'static str),
}

/// The settings in force for one table.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// In order of precedence.
    values: Vec<(Level, &'static Setting, String)>,
    policy_targets: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Effective {
    pub name: &'static str,
    pub value: String,
    pub source: String,
}

impl Settings {
    /// Picks the settings out of each level's properties and ignores the rest.
    pub fn new(run: &Properties, table: &Properties, catalog: &Properties) -> Self {
        let mut settings = Settings::default();
        [(Level::Run, run), (Level::Table, table), (Level::Catalog, catalog)]
            .into_iter()
            .for_each(|(level, properties)| settings.add(level, properties));
        settings
    }

    /// Takes each policy's target and settings, the narrowest first.
    pub fn with_policies(mut self, policies: &[(String, Properties)]) -> Self {
        for (target, properties) in policies {
            self.add(Level::Policy(self.policy_targets.len()), properties);
            self.policy_targets.push(target.clone());
        }
        self.values.sort_by_key(|(level, ..)| *level);
        self
    }

    fn add(&mut self, level: Level, properties: &Properties) {
        self.values
            .extend(properties.iter().filter_map(|(name, value)| Some((level, level.find(name)?, value.clone()))));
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

    pub fn size(&self, setting: &Setting) -> Result<u64, SettingError> {
        self.get(setting, value::size)
    }

    pub fn ratio(&self, setting: &Setting) -> Result<f64, SettingError> {
        self.get(setting, value::ratio)
    }

    pub fn duration(&self, setting: &Setting) -> Result<Duration, SettingError> {
        self.get(setting, |text| setting.kind.span(text))
    }

    pub fn signed_millis(&self, setting: &Setting) -> Result<i64, SettingError> {
        self.get(setting, |text| setting.kind.signed_millis(text))
    }

    pub fn list(&self, setting: &Setting) -> Result<Vec<String>, SettingError> {
        self.get(setting, |text| setting.kind.list(text))
    }

    /// The choice, as the setting's own list spells it.
    pub fn choice(&self, setting: &Setting) -> Result<&'static str, SettingError> {
        self.get(setting, |text| setting.kind.choice(text))
    }

    pub fn zone(&self, setting: &Setting) -> Result<Zone, SettingError> {
        self.get(setting, zone::parse)
    }

    pub fn time_pattern(&self, setting: &Setting) -> Result<TimePattern, SettingError> {
        self.get(setting, TimePattern::parse)
    }

    pub fn text(&self, setting: &Setting) -> Result<String, SettingError> {
        self.get(setting, |text| setting.kind.check(text).map(|()| text.trim().to_owned()))
    }

    pub fn table_filter(&self) -> Result<TableFilter, SettingError> {
        let patterns = |setting| self.get(setting, Patterns::parse);
        Ok(TableFilter { include: patterns(&names::INCLUDE)?, exclude: patterns(&names::EXCLUDE)? })
    }

    /// For a setting with no default.
    pub fn optional<T>(
        &self,
        setting: &Setting,
        read: fn(&Self, &Setting) -> Result<T, SettingError>,
    ) -> Result<Option<T>, SettingError> {
        self.given(setting).next().map(|_| read(self, setting)).transpose()
    }

    /// A blank value counts as none.
    pub fn required<T>(
        &self,
        setting: &Setting,
        read: fn(&Self, &Setting) -> Result<T, SettingError>,
    ) -> Result<T, SettingError> {
        match self.given(setting).next() {
            Some((_, text)) if !text.trim().is_empty() => read(self, setting),
            _ => Err(SettingError::Missing(setting.name)),
        }
    }

    /// Changes whenever a setting does.
    pub fn fingerprint(&self) -> String {
        let values = self.values.iter().map(|(level, setting, text)| format!("{level:?} {} {text}\n", setting.name));
        digest(&values.collect::<String>())
    }

    pub(crate) fn origin(&self, level: Level) -> String {
        match level {
            Level::Policy(index) => format!("policy {}", self.policy_targets[index]),
            other => other.name().to_owned(),
        }
    }

    pub(crate) fn names_given(&self) -> impl Iterator<Item = &'static Setting> {
        self.values.iter().map(|(_, setting, _)| *setting)
    }

    pub(crate) fn given(&self, setting: &Setting) -> impl Iterator<Item = (Level, &str)> {
        let matching = self.values.iter().filter(|(_, given, _)| given.name == setting.name);
        matching.map(|(level, _, text)| (*level, text.as_str()))
    }

    pub(crate) fn lookup<'a>(&'a self, setting: &'a Setting) -> (Level, &'a str) {
        self.given(setting).next().unwrap_or((Level::Default, setting.default))
    }

    fn get<T>(&self, setting: &Setting, read: impl Fn(&str) -> Result<T, String>) -> Result<T, SettingError> {
        let (level, text) = self.lookup(setting);
        if self.given(setting).any(|(other_level, other)| other_level == level && other.trim() != text.trim()) {
            return Err(SettingError::Conflicting(setting.name));
        }
        parse(|| self.origin(level), setting, text, read)
    }
}

pub(crate) fn parse<T>(
    origin: impl FnOnce() -> String,
    setting: &Setting,
    text: &str,
    read: impl Fn(&str) -> Result<T, String>,
) -> Result<T, SettingError> {
    let read = if text.len() > LONGEST_VALUE { Err(format!("the limit is {LONGEST_VALUE} bytes")) } else { read(text) };
    read.map_err(|expected| SettingError::Invalid {
        origin: origin(),
        name: setting.name,
        value: text.to_owned(),
        expected,
    })
}
