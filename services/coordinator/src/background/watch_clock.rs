//! Notices that the database's clock has stepped back. It needs no bucket, since their leases are wrong then too.

use std::sync::Arc;

use crate::background::rounds::{Rounds, report};
use crate::cluster::context::Context;
use crate::scheduler::clock_jumps;

pub(super) async fn run(context: Arc<Context>, mut rounds: Rounds) {
    loop {
        rounds.next().await;
        report(clock_jumps::watch_clock(&context.db).await);
    }
}
