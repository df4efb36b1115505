//! Queues a discovery for each catalog that is due for one.

use std::sync::Arc;

use crate::background::rounds::{Rounds, report};
use crate::cluster::context::Context;
use crate::cluster::notifier::Topic;
use crate::error::Result;
use crate::inventory::catalogs;
use crate::model::cluster::Authority;

pub(super) async fn run(context: Arc<Context>, mut rounds: Rounds) {
    loop {
        let authority = rounds.next_as_owner().await;
        report(queue_discoveries(&context, &authority).await);
    }
}

async fn queue_discoveries(context: &Context, authority: &Authority) -> Result<()> {
    for catalog in catalogs::due_for_discovery(&context.db, authority).await? {
        report(catalogs::discover_due(&context.db, authority, &catalog, context.ids.next().await?).await);
        context.notifier.wake(Topic::Inspection);
    }
    Ok(())
}
