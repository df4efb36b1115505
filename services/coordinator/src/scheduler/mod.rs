//! Decides what is queued, and when: settings in force, schedules, pauses and submissions.

pub(crate) mod clock_jumps;
pub(crate) mod due;
pub(crate) mod pauses;
pub(crate) mod policies;
pub(crate) mod rules;
pub(crate) mod schedules;
pub(crate) mod submissions;
