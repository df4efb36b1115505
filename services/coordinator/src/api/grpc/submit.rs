//! What single and batch submissions share.

use icesweep_settings::Action;

use crate::api::gate::Caller;
use crate::api::grpc::state::Api;
use crate::cluster::notifier::Topic;
use crate::error::{Error, Result};
use crate::model::parameters::Parameters;
use crate::model::process::NewProcess;
use crate::scheduler::submissions;

pub(super) fn asked_action(typed: &str, dry_run: bool) -> Result<Action> {
    match typed.parse()? {
        Action::Restore => {
            Err(Error::Invalid("a restore names a process, not a table: use `icesweep process restore`".to_owned()))
        }
        action if dry_run && !Action::CLEANUPS.contains(&action) => {
            Err(Error::Invalid(format!("{action} has no dry run")))
        }
        action => Ok(action),
    }
}

impl Api {
    pub(super) async fn queue(&self, table_id: i64, parameters: Parameters, request_id: Option<&str>) -> Result<i64> {
        let process_id = self.ids.next().await?;
        let caller = Caller::current()?;
        let new = NewProcess {
            process_id,
            table_id,
            parameters,
            scheduled: false,
            requester: Some(caller.name),
            traceparent: caller.span.map(|span| span.to_string()),
            request_id: request_id.map(str::to_owned),
            foreground_node: self.foreground_node(),
        };
        submissions::submit(&self.db, &new).await.inspect(|_| self.notifier.wake(Topic::Work))
    }
}
