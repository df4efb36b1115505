//! The database, which is the only authority: SQLite, PostgreSQL or MySQL.
//!
//! Locks are taken in one order: a bucket's row, a table's lock row, then anything else. SQLite has one connection,
//! so code that holds a transaction must never go back to the pool.

pub(crate) mod clock;
mod connect;
pub(crate) mod entity;
mod migration;
pub(crate) mod pending;
pub(crate) mod pool;
pub(crate) mod queries;
pub(crate) mod table_tx;
pub(crate) mod write;
