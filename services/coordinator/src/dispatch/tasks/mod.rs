//! One process on many workers.
//!
//! An attempt saves tasks and gives its table back, and the process stays RUNNING. Whenever enough tasks have finished,
//! the process waits for its table again, like any other, and that attempt commits them.

pub(crate) mod claims;
pub(crate) mod endings;
pub(crate) mod leases;
pub(crate) mod splits;
