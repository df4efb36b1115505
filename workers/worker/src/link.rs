//! The worker's side of `WorkerService`.

use std::time::Duration;

use icesweep_proto::MAX_MESSAGE_BYTES;
use icesweep_proto::v1::worker_service_client::WorkerServiceClient;
use icesweep_runtime::client::{Connection, Coordinators};
use tonic::{Code, Response, Status};

/// Generous, because a frozen coordinator is found sooner by the connection's pings.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const TOKEN_WAIT: Duration = Duration::from_secs(1);

type Client = WorkerServiceClient<Connection>;

#[derive(Clone)]
pub(crate) struct Link(pub Coordinators);

impl Link {
    pub(crate) async fn call_once<T, F>(&self, timeout: Duration, rpc: impl FnOnce(Client) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.0.call_once(timeout, |channel| rpc(client(channel))).await
    }

    /// Tries for as long as it takes. An outage pauses a job; only a coordinator's word ends it.
    pub(crate) async fn call<T, F>(&self, rpc: impl Fn(Client) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        loop {
            match self.0.call(CALL_TIMEOUT, Duration::MAX, |channel| rpc(client(channel))).await {
                // A new token may reach the coordinators before it reaches this worker.
                Err(status) if status.code() == Code::Unauthenticated => tokio::time::sleep(TOKEN_WAIT).await,
                answer => return answer,
            }
        }
    }
}

fn client(channel: Connection) -> Client {
    WorkerServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
}
