//! Recovers the processes whose worker has fallen silent or stalled, and those that run with no worker at all.

use std::sync::Arc;

use crate::background::rounds::{Rounds, report};
use crate::cluster::context::Context;
use crate::cluster::notifier::Topic;
use crate::dispatch::recovery;
use crate::model::cluster::Authority;

pub(super) async fn run(context: Arc<Context>, mut rounds: Rounds) {
    loop {
        let authority = rounds.next_as_owner().await;
        let broken = report(recovery::tables_to_repair(&context.db, &authority).await).unwrap_or_default();
        repair(&context, &authority, broken).await;
    }
}

/// One table's trouble does not hold up the others.
pub(super) async fn repair(context: &Context, authority: &Authority, tables: impl IntoIterator<Item = i64>) {
    for table_id in tables {
        if report(recovery::repair_table(&context.db, authority, table_id).await).is_some() {
            context.notifier.wake(Topic::Work);
        }
    }
}
