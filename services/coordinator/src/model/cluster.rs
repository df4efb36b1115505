//! The coordinators of a cluster, and the buckets that they share out.
//!
//! A bucket is a share of the tables. Its owner does their upkeep: scheduling, recovery and trimming.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Owns buckets, runs schedules and serves any worker.
    Server,
    /// Lives for one command: runs only what is submitted to it, and listens only at its private door.
    Foreground,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct BucketLease {
    pub bucket: i32,
    pub epoch: i64,
}

/// By what right upkeep is done.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Authority {
    Buckets(Vec<BucketLease>),
    /// A command that runs on a data directory by itself. It owns no bucket, schedules nothing, and may mend any table.
    Foreground,
}

/// The live nodes and all buckets. A bucket whose lease has lapsed has no `node_id` here.
pub(crate) struct Membership {
    pub nodes: Vec<Node>,
    pub buckets: Vec<Bucket>,
}

/// A coordinator.
#[derive(Debug, Default)]
pub(crate) struct Node {
    pub node_id: String,
    pub address: String,
    pub started_at: i64,
}

#[derive(Debug, Default)]
pub(crate) struct Bucket {
    pub bucket: i32,
    pub node_id: Option<String>,
    pub epoch: i64,
    pub lease_until: i64,
}
