//! The `--config` file: applied at the start, and again whenever it changes.

mod parse;

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use icesweep_settings::cause_chain;

use self::parse::Mistake;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::store::Store;
use crate::wakes::Topic;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const MAX_BYTES: u64 = 16 << 20;

pub(crate) struct ConfigFile {
    path: PathBuf,
    applied: Option<String>,
}

impl ConfigFile {
    pub(crate) fn new(path: PathBuf) -> Self {
        ConfigFile { path, applied: None }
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
        let declared = parse::parse(&text, &by_hand).map_err(|Mistake { offset, problem }| {
            let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
            Error::Invalid(format!("{name}:{line}: {problem}"))
        })?;
        store.apply_declared(&declared).await?;
        tracing::info!(file = %name, catalogs = declared.catalogs.len(), policies = declared.policies.len(), "applied");
        self.applied = Some(text);
        Ok(true)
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
    let mut text = String::new();
    if std::fs::File::open(path)?.take(MAX_BYTES + 1).read_to_string(&mut text)? as u64 > MAX_BYTES {
        return Err(io::Error::other("it is larger than the limit of 16 MiB"));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
