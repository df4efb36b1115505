//! Reports the ends of jobs. Those that end while one report is on its way go together in the next.

use icesweep_proto::v1::{BatchCompleteRequest, CompleteRequest};
use tokio::sync::{mpsc, oneshot};

use crate::link::Link;

/// With the largest summaries, this many still fit in one message.
const MOST_AT_ONCE: usize = 32;

type Waiting = (CompleteRequest, oneshot::Sender<()>);

#[derive(Clone)]
pub(crate) struct Completions(mpsc::UnboundedSender<Waiting>);

impl Completions {
    /// The reporting task ends when the last clone is dropped.
    pub(crate) fn start(link: Link) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        tokio::spawn(report(link, receiver));
        Completions(sender)
    }

    /// Returns once a coordinator has answered.
    pub(crate) async fn send(&self, request: CompleteRequest) {
        let (answered, answer) = oneshot::channel();
        if self.0.send((request, answered)).is_ok() {
            let _ = answer.await;
        }
    }
}

async fn report(link: Link, mut receiver: mpsc::UnboundedReceiver<Waiting>) {
    let mut waiting: Vec<Waiting> = Vec::new();
    while !waiting.is_empty() || receiver.recv_many(&mut waiting, MOST_AT_ONCE).await > 0 {
        // A task's result can be large, so a report has at most one.
        let first_task = waiting.iter().position(|(request, _)| !request.task_result.is_empty());
        let count = first_task.map_or(waiting.len(), |position| position + 1);
        let (requests, _answered_when_dropped): (Vec<_>, Vec<_>) = waiting.drain(..count).unzip();
        let request = BatchCompleteRequest { requests };
        match link.call(async |mut client| client.batch_complete(request.clone()).await).await {
            Ok(response) => response.stale.iter().for_each(|lease| {
                tracing::warn!(process = %lease.job_id, attempt = lease.attempt, "the job's end came too late to count")
            }),
            Err(status) => request.requests.iter().filter_map(|request| request.lease).for_each(|lease| {
                tracing::warn!(
                    process = %lease.job_id,
                    attempt = lease.attempt,
                    error = status.message(),
                    "the job's end was refused"
                )
            }),
        }
    }
}
