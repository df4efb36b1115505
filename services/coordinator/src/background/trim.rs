//! Trims old history, and cancels the runs of foreground commands that have gone.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::background::rounds::{Rounds, report};
use crate::cluster::context::Context;
use crate::dispatch::{history, recovery};
use crate::error::Result;
use crate::model::cluster::Authority;

const TRIM_INTERVAL: Duration = Duration::from_secs(60);

pub(super) async fn run(context: Arc<Context>, mut rounds: Rounds) {
    let mut next_trim = Instant::now();
    loop {
        let authority = rounds.next_as_owner().await;
        if next_trim <= Instant::now() && report(tidy(&context, &authority).await) != Some(true) {
            next_trim = Instant::now() + TRIM_INTERVAL.min(context.db.timings.history_retention / 2);
        }
    }
}

/// Returns true if there may be more to do.
async fn tidy(context: &Context, authority: &Authority) -> Result<bool> {
    if *authority != Authority::Foreground {
        recovery::cancel_abandoned_runs(&context.db).await?;
    }
    history::trim(&context.db, authority).await
}
