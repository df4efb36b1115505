//! The cleanup actions. Each is a plan, which only reads, and then an apply; a dry run is the first half.
//!
//! No reachable file is deleted, whatever crashes, pauses, repeats or races: only [`delete`] removes files, and only
//! those that are on record in the [`Journal`] and that the catalog's current head does not reach.

mod commit;
mod delete;
mod drops;
mod error;
mod expiry;
pub mod explain;
mod files;
mod flink;
mod job;
pub mod journal;
mod live;
mod orphans;
mod path_set;
mod plan;
mod reach;
mod report;
mod restore;
mod retention;
mod safety;
mod scope;
mod sweep;
mod tags;
mod trash;
mod unused;
pub mod verify;

pub use error::{Error, Result};
pub use job::{Job, Mode};
pub use journal::Journal;
pub use report::{Report, Rest, Stage};
