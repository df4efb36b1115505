//! Queues a process for each schedule that is due, and a purge for each trash that has lapsed.

use std::sync::Arc;

use crate::background::rounds::{Rounds, report};
use crate::cluster::context::Context;
use crate::cluster::notifier::Topic;
use crate::error::Result;
use crate::model::cluster::Authority;
use crate::scheduler::due;

pub(super) async fn run(context: Arc<Context>, mut rounds: Rounds) {
    loop {
        let authority = rounds.next_as_owner().await;
        report(queue_processes(&context, &authority).await);
    }
}

async fn queue_processes(context: &Context, authority: &Authority) -> Result<()> {
    for (table_id, action) in due::list(&context.db, authority).await? {
        if report(due::enqueue(&context.db, authority, table_id, action, context.ids.next().await?).await) == Some(true)
        {
            context.notifier.wake(Topic::Work);
        }
    }
    Ok(())
}
