//! Turns finished work into a snapshot, on a table that writers keep changing.

mod carry;
pub(super) mod finished;
pub(super) mod removal;
pub(crate) mod replace;
