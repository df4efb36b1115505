//! The API, as the commands call it.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use icesweep_proto::MAX_MESSAGE_BYTES;
use icesweep_proto::v1::catalog_service_client::CatalogServiceClient;
use icesweep_proto::v1::cluster_service_client::ClusterServiceClient;
use icesweep_proto::v1::process_service_client::ProcessServiceClient;
use icesweep_runtime::client::Coordinators;
use tonic::transport::Channel;
use tonic::{Code, Response, Status};

use crate::failure::{NotFound, Usage};

/// A discovery or a verification takes as long as it takes. Pings find a coordinator that has died meanwhile.
const NO_TIMEOUT: Duration = Duration::from_secs(7 * 86_400);

#[derive(Clone)]
pub struct Client {
    coordinators: Coordinators,
    addresses: String,
    /// How long to keep trying while no coordinator answers.
    pub patience: Duration,
    /// True if the coordinator ends with this command.
    pub is_foreground: bool,
}

pub struct Services(Channel);

impl Services {
    pub fn processes(self) -> ProcessServiceClient<Channel> {
        ProcessServiceClient::new(self.0).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn catalogs(self) -> CatalogServiceClient<Channel> {
        CatalogServiceClient::new(self.0).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn cluster(self) -> ClusterServiceClient<Channel> {
        ClusterServiceClient::new(self.0).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }
}

impl Client {
    pub fn remote(addresses: &str) -> Result<Self> {
        let coordinators = Coordinators::new(addresses)?;
        Ok(Client {
            coordinators,
            addresses: addresses.to_owned(),
            patience: Duration::from_secs(2),
            is_foreground: false,
        })
    }

    pub fn foreground(address: SocketAddr) -> Result<Self> {
        Ok(Client { is_foreground: true, ..Client::remote(&address.to_string())? })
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
            Some(cause) => anyhow!("no coordinator answers at {}: {cause}", self.addresses),
            None if matches!(status.code(), Code::InvalidArgument | Code::OutOfRange) => {
                Usage(status.message().to_owned()).into()
            }
            None if status.code() == Code::NotFound => NotFound(status.message().to_owned()).into(),
            None if status.message().is_empty() => anyhow!("{} answered: {}", self.addresses, status.code()),
            None => anyhow!("{}", status.message()),
        }
    }
}
