//! The data directory: a SQLite database, and file locks that show who is using it.
//!
//! The system drops a lock when its holder dies, however it dies. So a free lock proves a death, and nothing need
//! wait out a lease.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use icesweep_coordinator::PrivateDoor;

const SERVE_LOCK: &str = "serve.lock";
const NODES: &str = "nodes";
const POLL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct DataDir(PathBuf);

/// Held by `serve`. The file says where its private door is, and has the key.
pub struct ServeLock(File);

impl DataDir {
    pub fn open(path: Option<PathBuf>) -> Result<Self> {
        let path =
            path.or_else(|| Some(dirs::data_dir()?.join("icesweep"))).context("no home folder; give --data-dir")?;
        let path = std::path::absolute(path)?;
        // The database holds catalogs' secrets.
        let created = DirBuilder::new().recursive(true).mode(0o700).create(path.join(NODES));
        created.with_context(|| format!("could not use the data directory {}", path.display()))?;
        Ok(DataDir(path))
    }

    pub fn database_url(&self) -> String {
        let path = self.0.join("icesweep.db").to_string_lossy().replace('%', "%25").replace('?', "%3F");
        format!("sqlite://{path}")
    }

    pub fn cache(&self) -> PathBuf {
        self.0.join("cache")
    }

    /// The door of the `serve` that holds this directory, if one does.
    pub async fn served_at(&self) -> Result<Option<PrivateDoor>> {
        for _ in 0..600 {
            if !is_held(&self.lock_file(SERVE_LOCK)?)? {
                return Ok(None);
            }
            let line = fs::read_to_string(self.0.join(SERVE_LOCK))?;
            if let Some((address, key)) = line.strip_suffix('\n').and_then(|line| line.split_once(' ')) {
                return Ok(Some(PrivateDoor { address: address.parse()?, key: key.to_owned() }));
            }
            tokio::time::sleep(POLL).await;
        }
        bail!("`icesweep serve` holds {}, but has not started", self.0.display())
    }

    pub async fn lock_for_serving(&self) -> Result<ServeLock> {
        let file = self.lock_file(SERVE_LOCK)?;
        // A command that only looks holds the lock for an instant.
        for _ in 0..10 {
            match file.try_lock() {
                Ok(()) => return Ok(file.set_len(0).map(|()| ServeLock(file))?),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(POLL).await,
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
        bail!("another `icesweep serve` holds {}", self.0.display())
    }

    /// Shows the node to be alive for as long as the returned file is open.
    pub fn announce(&self, node_id: &str) -> Result<File> {
        // Locked before it gets its name, so that nobody sees it free.
        let draft = format!(".{node_id}");
        let file = self.lock_file(&draft)?;
        file.lock()?;
        fs::rename(self.0.join(draft), self.0.join(NODES).join(node_id))?;
        Ok(file)
    }

    pub fn dead_nodes(&self) -> Result<Vec<String>> {
        let mut dead = Vec::new();
        for entry in fs::read_dir(self.0.join(NODES))? {
            let entry = entry?;
            if File::open(entry.path()).is_ok_and(|file| is_held(&file).is_ok_and(|is_held| !is_held)) {
                dead.push(entry.file_name().to_string_lossy().into_owned());
            }
        }
        Ok(dead)
    }

    pub fn forget(&self, node_id: &str) {
        // Another command may have been quicker, and a file that stays is only looked at again.
        let _ = fs::remove_file(self.0.join(NODES).join(node_id));
    }

    fn lock_file(&self, name: &str) -> Result<File> {
        let file = File::options().create(true).append(true).mode(0o600).open(self.0.join(name));
        file.with_context(|| format!("could not use the data directory {}", self.0.display()))
    }
}

impl ServeLock {
    pub fn publish(&mut self, PrivateDoor { address, key }: &PrivateDoor) -> io::Result<()> {
        self.0.write_all(format!("{address} {key}\n").as_bytes())
    }
}

fn is_held(file: &File) -> io::Result<bool> {
    match file.try_lock_shared() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
