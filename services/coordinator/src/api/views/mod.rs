//! Turns rows into the messages that users see.

pub(crate) mod catalogs;
pub(crate) mod cluster;
pub(crate) mod overview;
pub(crate) mod processes;
pub(crate) mod tables;
