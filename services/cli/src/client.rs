//! The API, as the commands call it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, anyhow};
use icesweep_coordinator::PrivateDoor;
use icesweep_proto::MAX_MESSAGE_BYTES;
use icesweep_proto::v1::catalog_service_client::CatalogServiceClient;
use icesweep_proto::v1::cluster_service_client::ClusterServiceClient;
use icesweep_proto::v1::process_service_client::ProcessServiceClient;
use icesweep_runtime::client::{Connection, Coordinators};
use icesweep_runtime::credentials::Credentials;
use tonic::{Code, Response, Status};

use crate::failure::{NotFound, Usage};

/// A discovery or a verification takes as long as it takes. Pings find a coordinator that has died meanwhile.
const NO_TIMEOUT: Duration = Duration::from_secs(7 * 86_400);

#[derive(Clone)]
pub struct Client {
    pub coordinators: Coordinators,
    addresses: String,
    /// How long to keep trying while no coordinator answers.
    pub patience: Duration,
    /// True if the coordinator ends with this command.
    pub is_foreground: bool,
    detach_advice: Arc<OnceLock<String>>,
}

pub struct Services(Connection);

impl Services {
    pub fn processes(self) -> ProcessServiceClient<Connection> {
        ProcessServiceClient::new(self.0).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn catalogs(self) -> CatalogServiceClient<Connection> {
        CatalogServiceClient::new(self.0).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn cluster(self) -> ClusterServiceClient<Connection> {
        ClusterServiceClient::new(self.0).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }
}

impl Client {
    pub fn remote(addresses: &str, credentials: Credentials) -> Result<Self> {
        Ok(Client {
            coordinators: Coordinators::new(addresses, credentials)?,
            addresses: addresses.to_owned(),
            patience: Duration::from_secs(2),
            is_foreground: false,
            detach_advice: Arc::default(),
        })
    }

    pub fn at_door(door: &PrivateDoor) -> Result<Self> {
        Client::remote(&door.address.to_string(), Credentials::of_token(&door.key))
    }

    /// Sets what to say after an interrupt, unless that is set already.
    pub fn on_detach(&self, advice: String) {
        self.detach_advice.get_or_init(|| advice);
    }

    pub fn detach_advice(&self) -> &str {
        self.detach_advice
            .get()
            .map_or("`icesweep process list --status pending,running` shows what goes on", String::as_str)
    }

    pub async fn call<T, F>(&self, rpc: impl Fn(Services) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.coordinators
            .call(NO_TIMEOUT, self.patience, |channel| rpc(Services(channel)))
            .await
            .map_err(|status| self.explain(&status))
    }

    pub fn explain(&self, status: &Status) -> anyhow::Error {
        match std::iter::successors(std::error::Error::source(status), |cause| cause.source()).last() {
            Some(cause) => anyhow!(
                "no coordinator answers at {}: {cause}; check that one runs there, and whether it needs https://",
                self.addresses
            ),
            None if matches!(status.code(), Code::InvalidArgument | Code::OutOfRange) => {
                Usage(status.message().to_owned()).into()
            }
            None if status.code() == Code::NotFound => NotFound(status.message().to_owned()).into(),
            None if status.message().is_empty() => anyhow!("{} answered: {}", self.addresses, status.code()),
            None => anyhow!("{}", status.message()),
        }
    }
}
