//! The actions that maintain a table. This crate is part of the worker, and is not meant as a library.
//!
//! Every action first makes a plan, which only reads, and then applies it. A dry run is the first half.
//!
//! No reachable file is deleted, whatever crashes, pauses, repeats or races. One function removes files, and only
//! those that are on record in the [`Journal`] and that the catalog's current head does not reach.
//!
//! Each module uses only those before it: `journal`, `error`, `job`, `reachability`, `safety`, `execute`, `actions`,
//! `inspect`.

mod actions;
mod error;
mod execute;
mod inspect;
mod job;
pub mod journal;
mod reachability;
mod safety;
#[cfg(test)]
mod testing;

pub use actions::rewrite::resources::{LEAST_MEMORY_LIMIT, USUAL_MEMORY_LIMIT, limit_memory, spill_to};
pub use error::{Error, Result};
pub use inspect::{explain, verify};
pub use job::{Job, Mode};
pub use journal::Journal;
pub use journal::report::{Idle, Phase, Report, Stage};

#[deprecated(note = "renamed to `Idle`")]
pub type Rest = Idle;
