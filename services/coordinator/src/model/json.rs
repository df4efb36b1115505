//! Settings as a JSON object, which is how the database holds them.

use icesweep_settings::Properties;

pub(crate) fn to_json(properties: &Properties) -> String {
    serde_json::Value::from_iter(properties.clone()).to_string()
}

/// Reads a JSON object of texts. Plain SQL may have left it empty, or put numbers in it.
pub(crate) fn from_json(text: Option<&str>) -> serde_json::Result<Properties> {
    let Some(text) = text.filter(|text| !text.trim().is_empty()) else { return Ok(Properties::new()) };
    let object: Option<serde_json::Map<String, serde_json::Value>> = serde_json::from_str(text)?;
    let texts = object
        .into_iter()
        .flatten()
        .map(|(name, value)| (name, value.as_str().map_or_else(|| value.to_string(), str::to_owned)));
    Ok(texts.collect())
}
