//! The proof that a rewrite kept every row. It uses nothing from `merge` or `write` but the description of an output.
//!
//! Inputs and outputs are each reduced to a count and a sum of 128-bit hashes of whole rows. A sum notices a row that
//! is there twice, which XOR would not.

mod cells;
mod copies;
pub(crate) mod expected;
pub(crate) mod order;
pub(crate) mod outputs;
pub(crate) mod picked;
mod scalars;
