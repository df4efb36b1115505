//! What the API and the background duties of one coordinator share.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::cluster::ids::Ids;
use crate::cluster::notifier::Notifier;
use crate::db::pool::Db;
use crate::model::cluster::Role;

pub(crate) struct Context {
    pub node_id: String,
    pub role: Role,
    /// What the file declares cannot be changed through the API.
    pub has_config_file: bool,
    pub db: Db,
    /// For users' calls, so that a flood of them takes no connection from heartbeats and upkeep.
    pub users_db: Db,
    pub ids: Ids,
    pub notifier: Notifier,
    pub stopping: CancellationToken,
}

impl Context {
    pub(crate) fn foreground_node(&self) -> Option<String> {
        (self.role == Role::Foreground).then(|| self.node_id.clone())
    }

    /// How long anything waits before it looks at the database unprompted.
    pub(crate) fn poll_interval(&self) -> Duration {
        (self.db.timings.lease_ttl / 10).min(Duration::from_millis(400))
    }
}
