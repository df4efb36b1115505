//! Plain types and decisions. Nothing here does I/O or knows SQL or protobuf, so its tests need no database.

pub(crate) mod abilities;
pub(crate) mod balance;
pub(crate) mod cluster;
pub(crate) mod json;
pub(crate) mod names;
pub(crate) mod parameters;
pub(crate) mod policy;
pub(crate) mod process;
pub(crate) mod retry;
pub(crate) mod schedule;
pub(crate) mod task;
pub(crate) mod timings;
pub(crate) mod turns;
