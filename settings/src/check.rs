//! Refuses bad settings where they are given, long before a job would meet them.

use crate::layers::{Level, parse};
use crate::names::{self, Setting};
use crate::{Properties, SettingError, nearest};

/// Checks the settings given for one run, and returns them under their proper names.
pub fn check_overrides(overrides: &Properties) -> Result<Properties, SettingError> {
    let mut checked = Properties::new();
    for (name, text) in overrides {
        if names::is_amoro_machinery(name) {
            checked.insert(name.trim().to_ascii_lowercase(), text.trim().to_owned());
        } else {
            add_checked(&mut checked, Level::Run, check_name(name)?, text)?;
        }
    }
    Ok(checked)
}

/// Checks a policy's settings, and returns them under their proper names.
pub fn check_policy(settings: &Properties, is_catalog_wide: bool) -> Result<Properties, SettingError> {
    let misplaced = settings.keys().filter_map(|name| names::find(name)).find(|setting| setting.is_catalog_wide());
    match misplaced {
        Some(setting) if !is_catalog_wide => Err(SettingError::CatalogWide(setting.name)),
        _ => check_overrides(settings),
    }
}

/// Checks the settings among a catalog's properties. The others belong to the catalog's client.
pub fn check_catalog_properties(properties: &Properties) -> Result<(), SettingError> {
    let family = |name: &str| name.trim().split('.').next().map(str::to_ascii_lowercase);
    let mut checked = Properties::new();
    for (name, text) in properties {
        match Level::Catalog.find(name) {
            Some(setting) => add_checked(&mut checked, Level::Catalog, setting, text)?,
            // A catalog that is copied from Amoro may have any of these.
            None if family(name) == family(names::OPTIMIZING_ENABLED.name) => {}
            None if names::ALL.iter().any(|setting| family(setting.name) == family(name)) => _ = check_name(name)?,
            None => {}
        }
    }
    Ok(())
}

pub fn check_name(name: &str) -> Result<&'static Setting, SettingError> {
    names::find(name).ok_or_else(|| {
        let near = nearest(name.trim(), names::ALL.iter().map(|setting| setting.name));
        SettingError::Unknown { name: name.to_owned(), near }
    })
}

fn add_checked(checked: &mut Properties, level: Level, setting: &Setting, text: &str) -> Result<(), SettingError> {
    parse(|| level.name().to_owned(), setting, text, |text| setting.kind.check(text))?;
    match checked.insert(setting.name.to_owned(), text.trim().to_owned()) {
        Some(earlier) if earlier != text.trim() => Err(SettingError::Conflicting(setting.name)),
        _ => Ok(()),
    }
}
