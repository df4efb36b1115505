use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::ids::Ids;
use crate::options::Role;
use crate::store::Store;
use crate::wakes::Wakes;

/// What the API and the background tasks share.
pub(crate) struct Context {
    pub node_id: String,
    pub role: Role,
    /// What the file declares cannot be changed through the API.
    pub has_config_file: bool,
    pub store: Store,
    /// For users' calls, so that a flood of them takes no connection from heartbeats and upkeep.
    pub users_store: Store,
    pub ids: Ids,
    pub wakes: Wakes,
    pub stopping: CancellationToken,
}

impl Context {
    pub(crate) fn foreground_node(&self) -> Option<String> {
        (self.role == Role::Foreground).then(|| self.node_id.clone())
    }

    /// How long anything waits before it looks at the database unprompted.
    pub(crate) fn poll_interval(&self) -> Duration {
        (self.store.timings.lease_ttl / 10).min(Duration::from_millis(400))
    }
}
