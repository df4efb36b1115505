//! The work that no call asks for. Each duty is a small loop in a task of its own, so a slow one delays no other.
//!
//! A duty takes no input but the database. So a takeover or a restart needs no recovery code of its own.
//!
//! Duties share the pool with the workers' calls. Each must use one connection at a time, and one short transaction for
//! each table or page: SQLite has a single connection, and a transaction holds its bucket's row against other duties.

mod adopt;
mod discover;
mod enqueue;
pub(crate) mod follow_config;
pub(crate) mod ownership;
mod reap;
mod rounds;
mod trim;
mod watch_clock;

use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::background::ownership::Owned;
use crate::background::rounds::Rounds;
use crate::cluster::context::Context;

/// Without `owned`, the coordinator is a foreground one, which schedules nothing.
pub(crate) fn spawn_duties(tasks: &mut JoinSet<()>, context: &Arc<Context>, owned: Option<watch::Receiver<Owned>>) {
    let rounds = || Rounds::new(context.clone(), owned.clone());
    tasks.spawn(watch_clock::run(context.clone(), rounds()));
    tasks.spawn(reap::run(context.clone(), rounds()));
    tasks.spawn(adopt::run(context.clone(), rounds()));
    tasks.spawn(trim::run(context.clone(), rounds()));
    if owned.is_some() {
        tasks.spawn(discover::run(context.clone(), rounds()));
        tasks.spawn(enqueue::run(context.clone(), rounds()));
    }
}
