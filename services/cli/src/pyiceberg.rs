//! Takes a catalog from PyIceberg's configuration. It holds secrets, so no error quotes a line or a value.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use icesweep_runtime::text::read_file;
use icesweep_settings::CatalogKind::{Hive, Rest, Sql};
use icesweep_settings::{Properties, quote};
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::ScanError;

use crate::output::joined;

const FILE_NAME: &str = ".pyiceberg.yaml";
const MAX_BYTES: u64 = 1 << 20;
const MAX_DEPTH: usize = 16;
/// PyIceberg's newer spellings, and ours.
const RENAMED: [(&str, &str); 3] =
    [("auth.type", "rest.auth.type"), ("auth.oauth2.token_url", "oauth2-server-uri"), ("auth.oauth2.scope", "scope")];

/// The catalog's properties, with its `type` if that can be told. PyIceberg's variables outrank the file.
pub fn catalog(name: &str, file: Option<PathBuf>) -> Result<Properties> {
    let folders = [std::env::var_os("PYICEBERG_HOME").map(PathBuf::from), dirs::home_dir(), Some(".".into())];
    let file =
        file.or_else(|| folders.iter().flatten().map(|folder| folder.join(FILE_NAME)).find(|file| file.is_file()));
    let mut entries = file.as_deref().map(read).transpose()?.unwrap_or_default();
    entries.extend(variables());

    let in_catalogs = entries.iter().filter_map(|(keys, value)| match keys.as_slice() {
        [section, catalog, rest @ ..] if section == "catalog" && !rest.is_empty() => {
            Some((catalog, rest.join("."), value))
        }
        _ => None,
    });
    let own = in_catalogs.clone().filter(|(catalog, ..)| catalog.eq_ignore_ascii_case(name.trim()));
    let properties: Properties = own.map(|(_, key, value)| (key, value.clone())).collect();
    if properties.is_empty() {
        let file =
            file.with_context(|| format!("there is no {FILE_NAME} in PYICEBERG_HOME, your home folder or here"))?;
        let known: std::collections::BTreeSet<_> = in_catalogs.map(|(catalog, ..)| catalog).collect();
        bail!("{} has no catalog {}; it has [{}]", file.display(), quote(name), joined(known));
    }
    Ok(translated(properties))
}

fn translated(mut properties: Properties) -> Properties {
    for (theirs, ours) in RENAMED {
        if let Some(value) = properties.remove(theirs).filter(|value| value != "noop") {
            properties.insert(ours.to_owned(), value);
        }
    }
    if let (Some(id), Some(secret)) =
        (properties.remove("auth.oauth2.client_id"), properties.remove("auth.oauth2.client_secret"))
    {
        properties.insert("credential".to_owned(), format!("{id}:{secret}"));
    }
    let uri = properties.get("uri").map_or("", String::as_str);
    let by_uri = [("http", Rest), ("thrift", Hive), ("sqlite", Sql), ("postgresql", Sql), ("mysql", Sql)];
    if let Some((_, kind)) = by_uri.into_iter().find(|(start, _)| uri.starts_with(start)) {
        properties.entry("type".to_owned()).or_insert(kind.name().to_owned());
    }
    properties
}

/// A value, under its keys in lower case.
type Entry = (Vec<String>, String);

fn variables() -> impl Iterator<Item = Entry> {
    std::env::vars_os().filter_map(|(name, value)| {
        let name = name.to_str()?.to_ascii_lowercase();
        let keys = name.strip_prefix("pyiceberg_")?.splitn(3, "__").map(|key| key.replace("__", ".").replace('_', "-"));
        Some((keys.collect(), value.into_string().ok()?))
    })
}

/// By the parser's events, since PyIceberg reads every value as text: a loader would make 7 of a password `007`.
fn read(file: &Path) -> Result<Vec<Entry>> {
    let text = read_file(file, MAX_BYTES).with_context(|| format!("could not read {}", file.display()))?;
    let mistake = |line: usize, problem: &str| anyhow::anyhow!("{}:{line}: {problem}", file.display());
    let mut parser = Parser::new_from_str(&text);
    let (mut entries, mut keys, mut depth, mut lists) = (Vec::new(), Vec::new(), 0, 0);
    loop {
        let (event, at) =
            parser.next_token().map_err(|error: ScanError| mistake(error.marker().line(), error.info()))?;
        match event {
            Event::StreamEnd => return Ok(entries),
            // No property is a list.
            Event::SequenceStart(..) => lists += 1,
            Event::SequenceEnd => {
                lists -= 1;
                keys.truncate(depth.max(1) - 1);
            }
            _ if lists > 0 => {}
            Event::Alias(_) => return Err(mistake(at.line(), "PyIceberg allows no aliases")),
            Event::MappingStart(..) if depth == MAX_DEPTH => {
                return Err(mistake(at.line(), "this is nested too deeply"));
            }
            Event::MappingStart(..) => depth += 1,
            Event::MappingEnd => {
                depth -= 1;
                keys.pop();
            }
            Event::Scalar(key, ..) if keys.len() < depth => keys.push(key.to_lowercase()),
            Event::Scalar(value, ..) => {
                entries.push((keys.clone(), value));
                keys.pop();
            }
            _ => {}
        }
    }
}
