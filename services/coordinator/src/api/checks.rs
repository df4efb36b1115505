//! Checks of the fields that many requests have.

use icesweep_settings::{Properties, check_overrides, names};

use crate::api::gate::{Caller, Rank};
use crate::error::{Error, Result};

const MAX_ID_BYTES: usize = 128;

/// Under their proper names, if the caller may give them.
pub(super) fn checked_settings(settings: &Properties) -> Result<Properties> {
    let settings = check_overrides(settings)?;
    if let Some(setting) = settings.keys().filter_map(|name| names::find(name)).find(|one| one.names_a_place()) {
        Caller::current()?.needs(Rank::Admin, &format!("setting {}", setting.name))?;
    }
    Ok(settings)
}

/// `None` for an empty id.
pub(super) fn checked_id<'a>(field: &str, id: &'a str) -> Result<Option<&'a str>> {
    if id.len() > MAX_ID_BYTES || id.contains(char::is_control) {
        return Err(Error::Invalid(format!(
            "{field} must be at most {MAX_ID_BYTES} bytes, with no control characters"
        )));
    }
    Ok(given(id))
}

/// `None` for a field that was left empty.
pub(super) fn given(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|text| !text.is_empty())
}
