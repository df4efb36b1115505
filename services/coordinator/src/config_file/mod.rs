//! The `--config` file: applied at the start, and again whenever it changes.

mod parse;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use icesweep_settings::cause_chain;

use self::parse::Mistake;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::store::{Store, Target};
use crate::wakes::Topic;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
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
    pub(crate) async fn apply_if_changed(&mut self, store: &Store) -> Result<bool> {
        let name = self.path.display();
        let text = read(&self.path).map_err(|error| Error::Invalid(format!("could not read {name}: {error}")))?;
        if self.applied.as_ref() == Some(&text) {
            return Ok(false);
        }
        let by_hand = store.list_catalogs("", None).await?.into_iter().filter(|catalog| !catalog.declared);
        let by_hand: Vec<String> = by_hand.map(|catalog| catalog.name).collect();
        let declared = parse::parse(&text, &by_hand, &store.policies_set_by_hand().await?).map_err(
            |Mistake { offset, problem }| {
                let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
                Error::Invalid(format!("{name}:{line}: {problem}"))
            },
        )?;
        store.apply_declared(&declared).await?;
        tracing::info!(file = %name, catalogs = declared.catalogs.len(), policies = declared.policies.len(), "applied");
        (self.applied, self.unchecked) = (Some(text), declared.policies.into_keys().collect());
        Ok(true)
    }

    /// A misspelt target protects nothing. It cannot be refused, since its table may be yet to come.
    async fn warn_of_idle_policies(&mut self, store: &Store) -> Result<()> {
        if self.unchecked.is_empty() {
            return Ok(());
        }
        for catalog in store.list_catalogs("", None).await?.iter().filter(|catalog| catalog.synced_at.is_some()) {
            while let Some(index) =
                self.unchecked.iter().position(|one| one.catalog.eq_ignore_ascii_case(&catalog.name))
            {
                if !store.covers_a_table(&catalog.name, &self.unchecked[index]).await? {
                    let advice = "mind the letter case, and end a namespace with .*";
                    tracing::warn!(policy = %self.unchecked[index], "a declared policy covers no known table; {advice}");
                }
                self.unchecked.swap_remove(index);
            }
        }
        Ok(())
    }

    pub(crate) async fn follow(mut self, context: Arc<Context>) {
        let mut reported = String::new();
        loop {
            // An editor that writes in place leaves half a file for a moment, which would remove the other half.
            let earlier = read(&self.path).ok();
            tokio::time::sleep(POLL_INTERVAL).await;
            if read(&self.path).ok() != earlier {
                continue;
            }
            // A failure leaves the rest for the next round.
            _ = self.warn_of_idle_policies(&context.store).await;
            match self.apply_if_changed(&context.store).await.map_err(|error| cause_chain(&error)) {
                Ok(has_changed) => {
                    reported.clear();
                    if has_changed {
                        context.wakes.wake(Topic::Ownership);
                    }
                }
                Err(error) if error == reported => {}
                Err(error) => {
                    tracing::warn!(error, "the --config file was not applied");
                    reported = error;
                }
            }
        }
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
