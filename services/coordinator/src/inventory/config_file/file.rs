//! Reads the file, and applies it if it has changed.

use std::io;
use std::path::{Path, PathBuf};

use crate::db::pool::Db;
use crate::db::queries::{catalogs, policies, search};
use crate::error::{Error, Result};
use crate::inventory::config_file::declared;
use crate::inventory::config_file::parse::{self, Mistake};
use crate::model::policy::Target;

const MAX_BYTES: u64 = 16 << 20;

pub(crate) struct ConfigFile {
    path: PathBuf,
    applied: Option<String>,
    /// The policies that have yet to be held against their catalog's tables.
    unchecked: Vec<Target>,
}

impl ConfigFile {
    pub(crate) fn new(path: PathBuf) -> Self {
        ConfigFile { path, applied: None, unchecked: Vec::new() }
    }

    /// A file with a mistake changes nothing.
    pub(crate) async fn apply_if_changed(&mut self, db: &Db) -> Result<bool> {
        let name = self.path.display();
        let text = read(&self.path).map_err(|error| Error::Invalid(format!("could not read {name}: {error}")))?;
        if self.applied.as_ref() == Some(&text) {
            return Ok(false);
        }
        let by_hand = catalogs::list(db, "", None).await?.into_iter().filter(|catalog| !catalog.declared);
        let by_hand: Vec<String> = by_hand.map(|catalog| catalog.name).collect();
        let declared = parse::parse(&text, &by_hand, &policies::set_by_hand(db).await?).map_err(
            |Mistake { offset, problem }| {
                let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
                Error::Invalid(format!("{name}:{line}: {problem}"))
            },
        )?;
        declared::apply(db, &declared).await?;
        tracing::info!(file = %name, catalogs = declared.catalogs.len(), policies = declared.policies.len(), "applied");
        (self.applied, self.unchecked) = (Some(text), declared.policies.into_keys().collect());
        Ok(true)
    }

    /// A misspelt target protects nothing. It cannot be refused, since its table may be yet to come.
    pub(crate) async fn warn_of_unused_policies(&mut self, db: &Db) -> Result<()> {
        if self.unchecked.is_empty() {
            return Ok(());
        }
        for catalog in catalogs::list(db, "", None).await?.iter().filter(|catalog| catalog.synced_at.is_some()) {
            while let Some(index) =
                self.unchecked.iter().position(|one| one.catalog.eq_ignore_ascii_case(&catalog.name))
            {
                if !search::covers_a_table(db, &catalog.name, &self.unchecked[index]).await? {
                    let advice = "mind the letter case, and end a namespace with .*";
                    tracing::warn!(policy = %self.unchecked[index], "a declared policy covers no known table; {advice}");
                }
                self.unchecked.swap_remove(index);
            }
        }
        Ok(())
    }

    /// `None` if it cannot be read.
    pub(crate) fn text(&self) -> Option<String> {
        read(&self.path).ok()
    }
}

fn read(path: &Path) -> io::Result<String> {
    let text = icesweep_runtime::text::read_file(path, MAX_BYTES)?;
    if text.trim().is_empty() {
        // A full disk or a failed template leaves one, and it would remove every declared policy.
        return Err(io::Error::other("it is empty; to declare nothing, put a comment in it"));
    }
    Ok(text)
}
