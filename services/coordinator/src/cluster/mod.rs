//! What coordinators need in order to work side by side: membership, buckets, ids and notifications.

pub(crate) mod buckets;
pub(crate) mod context;
pub(crate) mod ids;
pub(crate) mod machines;
pub(crate) mod membership;
pub(crate) mod notifier;
