//! Reads and writes of rows, one file for each subject. They decide nothing.

pub(crate) mod batches;
pub(crate) mod catalogs;
pub(crate) mod estimates;
pub(crate) mod listing;
pub(crate) mod places;
pub(crate) mod policies;
pub(crate) mod processes;
pub(crate) mod queues;
pub(crate) mod schedules;
pub(crate) mod search;
pub(crate) mod tables;
pub(crate) mod tasks;
