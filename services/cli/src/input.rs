//! Turns what was typed into what the API takes. The API has no working directory, so paths become absolute here.

use std::path::{Component, Path};

use icesweep_settings::{Properties, quote};

use crate::failure::Usage;

/// A name is a path if it has a slash, or if it cannot be `catalog.table` or names a table's folder here.
pub fn table(typed: &str) -> String {
    let typed = typed.trim();
    let is_path = typed.contains('/') || typed.starts_with('.') || Path::new(typed).join("metadata").is_dir();
    if is_path || (!typed.contains('.') && Path::new(typed).exists()) { location(typed) } else { typed.to_owned() }
}

/// A bare name is a catalog, even if a folder here has that name.
pub fn target(typed: &str) -> String {
    if typed.contains(['.', '/']) { table(typed) } else { typed.to_owned() }
}

/// Makes a local path absolute, and leaves a URL as it is.
pub fn location(typed: &str) -> String {
    let typed = typed.trim();
    if typed.contains(":/") && !typed.starts_with(['.', '/']) {
        return typed.to_owned();
    }
    let Ok(path) = std::path::absolute(typed) else { return typed.to_owned() };
    // Symlinks stay where they can: a table with a relative location is resolved from the path as given.
    let climbs = path.components().any(|part| part == Component::ParentDir);
    path.canonicalize().ok().filter(|_| climbs).unwrap_or(path).to_string_lossy().into_owned()
}

/// SQLAlchemy reads `sqlite:///a.db` as relative, and people often mean it as absolute. The file that exists decides.
pub fn database_uri(typed: &str) -> String {
    let typed = typed.trim();
    let path = ["sqlite:///", "jdbc:sqlite:file:", "jdbc:sqlite:"].iter().find_map(|prefix| typed.strip_prefix(prefix));
    match path
        .and_then(|path| path.split('?').next())
        .filter(|path| !path.starts_with('/') && Path::new(path).is_file())
    {
        Some(relative) => format!("sqlite:///{}", location(relative)),
        None => typed.to_owned(),
    }
}

pub fn pairs(flag: &str, typed: &[String]) -> Result<Properties, Usage> {
    let mut properties = Properties::new();
    for pair in typed.iter().map(|pair| pair.trim_start_matches('\u{feff}').trim()).filter(|pair| !pair.is_empty()) {
        // What lacks a key may be a secret, so it is not quoted.
        let (key, value) = pair.split_once('=').ok_or_else(|| Usage(format!("{flag} takes KEY=VALUE")))?;
        let (key, value) = (key.trim(), value.trim());
        if properties.insert(key.to_owned(), value.to_owned()).is_some_and(|earlier| earlier != value) {
            return Err(Usage(format!("{flag} gives {} two different values", quote(key))));
        }
    }
    Ok(properties)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_urls_stay_and_paths_become_absolute() {
        assert_eq!(table(" lake.db.t "), "lake.db.t");
        assert_eq!(table("file:///wh/t"), "file:///wh/t");
        assert_eq!(Path::new(&table("wh/db.db/t")), std::env::current_dir().unwrap().join("wh/db.db/t"));
    }

    #[test]
    fn pairs_may_have_spaces_a_bom_and_crlf_but_no_contradiction() {
        let typed = ["\u{feff}a = b=c\r".to_owned(), String::new()];
        assert_eq!(pairs("--set", &typed).unwrap(), Properties::from([("a".into(), "b=c".into())]));
        assert!(pairs("--set", &["a=1".to_owned(), "a=2".to_owned()]).is_err());
    }
}
