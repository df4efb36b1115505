//! The coordinator: it owns the `table_process` database, hands out ids, and leases jobs to workers.
//!
//! This crate is not meant as a library. It exports only what the `icesweep` binaries need to host a coordinator. To
//! call one from Rust, use `icesweep-proto`.
//!
//! It links no Iceberg code and never touches a lake. Any coordinator serves any call straight from the database;
//! only upkeep, such as scheduling and recovery, is shared out by bucket.
//!
//! The modules are layers, and each uses only those before it: `model`, `error`, `metrics`, `db`, `cluster`,
//! `scheduler`, `inventory`, `dispatch`, `background`, `api`, `options`, `server`.

mod api;
mod background;
mod cluster;
mod db;
mod dispatch;
mod error;
mod inventory;
mod metrics;
mod model;
mod options;
mod scheduler;
mod server;
#[cfg(test)]
mod tests;

pub use crate::api::security::Security;
pub use crate::model::cluster::Role;
pub use crate::options::{Config, Options};
pub use crate::server::{Coordinator, PrivateDoor};
