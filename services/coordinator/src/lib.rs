//! The coordinator: it owns the `table_process` database, hands out ids, and leases jobs to workers.
//!
//! It links no Iceberg code and never touches a lake. Any coordinator serves any call straight from the database;
//! only upkeep, such as scheduling and recovery, is shared out by bucket.

mod api;
mod balance;
mod config_file;
mod context;
mod dashboard;
mod error;
mod gate;
mod ids;
mod listener;
mod metrics;
mod options;
mod ownership;
mod reconcile;
mod server;
mod store;
mod wakes;

pub use options::{Config, Options, Role, Security};
pub use server::{Coordinator, PrivateDoor};
