//! The guards, which establish whose files these are before anything is planned.
//!
//! A table is cleaned only if nothing shows that someone else keeps files in its place. What a guard cannot confirm,
//! it refuses.

pub(crate) mod damage;
mod guarded;
mod head;
mod neighbours;
pub(crate) mod owners;
mod refusal;
mod strays;

pub(crate) use self::guarded::{Guarded, admit};
pub(crate) use self::head::{GC_DISABLED, open_table, reload};
pub(crate) use self::refusal::Refusal;
