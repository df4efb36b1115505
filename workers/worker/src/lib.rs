//! The worker: it claims jobs from a coordinator, runs them, and reports back. It keeps no state
//! but a disposable cache.
//!
//! It never touches the process database or Redis, and it deletes only while it holds a lease that it can trust.
//!
//! This crate is not meant as a library.

mod attempt;
mod completions;
mod discovery;
mod execute;
mod inspections;
mod journal;
mod link;
mod memory;
mod tasks;
mod telemetry;
#[cfg(test)]
mod tests;
mod wire;
mod worker;

pub use memory::MemoryOptions;
pub use worker::{Options, Worker};
