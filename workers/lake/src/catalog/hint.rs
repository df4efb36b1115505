//! `version-hint.text`. Readers without a catalog follow it, and writers put a number, a name or a path in it.

use super::versions::{catalog_version_of, version_of};
use crate::metadata::is_metadata_name;
use crate::storage::Storage;
use crate::{Place, Result, Table};

pub(super) const HINT: &str = "version-hint.text";
/// Room for any path.
const LONGEST: u64 = 8_192;

/// Its first line.
pub(super) struct Hint(String);

impl Hint {
    /// `None` only if there is none: one that cannot be read may name any version.
    pub(super) async fn read(storage: &dyn Storage, folder: &Place) -> Result<Option<Self>> {
        match storage.read_start(&folder.join(HINT), LONGEST).await {
            Ok(contents) => Ok(Some(Hint::parse(&contents))),
            Err(error) if error.missing_file().is_some() => Ok(None),
            Err(error) if error.is_retryable() => Err(error),
            // A store may deny the read of a key that it does not have.
            Err(error) => {
                let children = storage.children(folder).await?.unwrap_or_default();
                if children.iter().any(|child| child.name == HINT) { Err(error) } else { Ok(None) }
            }
        }
    }

    fn parse(contents: &[u8]) -> Self {
        let text = String::from_utf8_lossy(contents);
        Hint(text.trim_start_matches('\u{feff}').trim().lines().next().unwrap_or_default().trim().to_owned())
    }

    fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// DuckDB and PyIceberg try the text as it is and after a `v`, with an extension. Java reads a number.
    pub(super) fn names(&self, file: &str) -> bool {
        let name = self.name();
        let extends = |file: &str| file.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        let is_number = name.parse::<u64>().is_ok_and(|number| version_of(file).is_some_and(|(own, _)| own == number));
        is_metadata_name(file) && (is_number || extends(file) || file.strip_prefix('v').is_some_and(extends))
    }

    /// The files of a folder that some reader comes to. Java walks on from a number, through each later version.
    fn leads_to<'a>(&self, files: &[&'a str]) -> Vec<&'a str> {
        let number = self.name().parse::<u64>().ok();
        let is_resolved = files.iter().any(|file| self.names(file));
        let is_reached = |file: &&str| {
            self.names(file)
                || number.is_some_and(|number| match version_of(file) {
                    Some((own, _)) => own > number,
                    None => !is_resolved && catalog_version_of(file) == Some(number),
                })
        };
        files.iter().copied().filter(is_reached).collect()
    }

    /// What names the version `file` in the same form, so that the same readers can follow it.
    pub(super) fn moved_to(&self, file: &str, number: u64) -> String {
        if is_metadata_name(self.name()) {
            format!("{}{file}", self.0.strip_suffix(self.name()).unwrap_or_default())
        } else {
            number.to_string()
        }
    }
}

impl Table {
    /// The hint, and each version to which it leads a reader. They need not exist.
    pub async fn hint_files(&self) -> Result<Vec<Place>> {
        let mut folders = vec![self.location.join("metadata").real(), self.metadata_file.parent()];
        folders.dedup();
        let mut files = Vec::new();
        for folder in folders {
            files.push(folder.join(HINT));
            let Some(hint) = Hint::read(self.storage.as_ref(), &folder).await? else { continue };
            if is_metadata_name(hint.name()) {
                // A path may lead out of the folder.
                files.extend(self.locate(&hint.0).ok().into_iter().chain([folder.join(hint.name())]));
            } else if folder != self.metadata_file.parent() || !hint.names(self.metadata_file.name()) {
                let children = self.storage.children(&folder).await?.unwrap_or_default();
                let names: Vec<&str> = children.iter().map(|child| child.name.as_str()).collect();
                files.extend(hint.leads_to(&names).into_iter().map(|name| folder.join(name)));
            }
        }
        Ok(files)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CATALOGS: [&str; 4] =
        ["00002-ab.metadata.json", "00002-abc.gz.metadata.json", "00003-cd.metadata.json", "00002-ab.avro"];
    const HADOOPS: [&str; 4] = ["v1.metadata.json", "v2.gz.metadata.json", "v3.metadata.json", "v20.metadata.json"];

    fn followed<'a>(hint: &str, files: &[&'a str]) -> Vec<&'a str> {
        Hint::parse(hint.as_bytes()).leads_to(files)
    }

    #[test]
    fn a_name_leads_to_its_file_in_every_form() {
        let path = "s3://b/t/metadata/00002-ab.metadata.json";
        for hint in ["00002-ab", "00002-ab\r\nmore", "\u{feff} 00002-ab", "00002-ab.metadata.json", path] {
            assert_eq!(followed(hint, &CATALOGS), CATALOGS[..1], "{hint}");
        }
        assert_eq!(followed("00002-abc", &CATALOGS), CATALOGS[1..2]);
        assert_eq!(followed("v2", &HADOOPS), HADOOPS[1..2]);
    }

    #[test]
    fn a_number_leads_through_each_later_version_or_else_to_a_catalogs() {
        for hint in ["2", "002\n", "+2"] {
            assert_eq!(followed(hint, &[HADOOPS, CATALOGS].concat()), HADOOPS[1..], "{hint}");
        }
        assert_eq!(followed("2", &CATALOGS), CATALOGS[..2]);
    }

    #[test]
    fn an_empty_or_meaningless_hint_leads_nowhere() {
        for hint in ["", "junk", "v", "/", "21"] {
            assert_eq!(followed(hint, &[HADOOPS, CATALOGS].concat()), [""; 0], "{hint}");
        }
    }

    #[test]
    fn a_hint_keeps_its_form_when_it_moves() {
        let moved = |hint: &str| Hint::parse(hint.as_bytes()).moved_to("v3.gz.metadata.json", 3);
        assert_eq!(moved("2\n"), "3");
        assert_eq!(moved("v2.gz.metadata.json"), "v3.gz.metadata.json");
        assert_eq!(moved("wh/t/metadata/v2.gz.metadata.json"), "wh/t/metadata/v3.gz.metadata.json");
    }
}
