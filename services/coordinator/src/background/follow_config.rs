//! Applies the `--config` file whenever it changes.

use std::sync::Arc;
use std::time::Duration;

use icesweep_settings::cause_chain;

use crate::cluster::context::Context;
use crate::cluster::notifier::Topic;
use crate::inventory::config_file::file::ConfigFile;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) async fn run(mut file: ConfigFile, context: Arc<Context>) {
    let mut reported = String::new();
    loop {
        // An editor that writes in place leaves half a file for a moment, which would remove the other half.
        let earlier = file.text();
        tokio::time::sleep(POLL_INTERVAL).await;
        if file.text() != earlier {
            continue;
        }
        // A failure leaves the rest for the next round.
        _ = file.warn_of_unused_policies(&context.db).await;
        match file.apply_if_changed(&context.db).await.map_err(|error| cause_chain(&error)) {
            Ok(has_changed) => {
                reported.clear();
                if has_changed {
                    context.notifier.wake(Topic::Ownership);
                }
            }
            Err(error) if error == reported => {}
            Err(error) => {
                tracing::warn!(error, "the --config file was not applied");
                reported = error;
            }
        }
    }
}
