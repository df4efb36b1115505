//! Hands jobs to workers, and follows each to its end.
//!
//! A job is what a worker holds a lease on: one attempt at a process, a task or an inspection.

pub(crate) mod attempts;
pub(crate) mod claims;
pub(crate) mod completion;
pub(crate) mod fair_queue;
pub(crate) mod history;
pub(crate) mod inspections;
mod jobs;
pub(crate) mod journal;
pub(crate) mod recovery;
pub(crate) mod summary;
pub(crate) mod tasks;
mod telemetry;
pub(crate) mod transitions;
