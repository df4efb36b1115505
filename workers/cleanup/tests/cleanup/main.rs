//! The actions on real tables on disk, with faults and writers injected between their steps.
#![allow(clippy::unwrap_used)]

mod faults;
mod guests;
mod histories;
mod journal;
mod leases;
mod races;
mod rules;
mod world;
mod writer;
