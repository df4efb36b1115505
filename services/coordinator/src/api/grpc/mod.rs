//! The gRPC services. They check a request, call the layers below, and wake whoever waits for the result.

mod batch;
mod catalog;
mod cluster;
mod files;
mod inspect;
mod policy;
mod process;
mod state;
mod submit;
mod table_name;
mod worker;

use std::sync::Arc;

use icesweep_proto::v1::catalog_service_server::{self, CatalogServiceServer};
use icesweep_proto::v1::cluster_service_server::{self, ClusterServiceServer};
use icesweep_proto::v1::process_service_server::{self, ProcessServiceServer};
use icesweep_proto::v1::worker_service_server::{self, WorkerServiceServer};
use icesweep_proto::{DESCRIPTORS, MAX_MESSAGE_BYTES};
use tokio::sync::Semaphore;
use tonic::service::Routes;

use crate::api::grpc::state::Api;
use crate::cluster::context::Context;
use crate::dispatch::fair_queue::Turns;

/// A stream outlives its call, and so the gate's limits.
const MAX_WATCHES: usize = 1_000;
pub(crate) const SERVICE_NAMES: [&str; 4] = [
    process_service_server::SERVICE_NAME,
    catalog_service_server::SERVICE_NAME,
    cluster_service_server::SERVICE_NAME,
    worker_service_server::SERVICE_NAME,
];

pub(crate) fn routes(context: &Arc<Context>) -> anyhow::Result<Routes> {
    let watches = Arc::new(Semaphore::new(MAX_WATCHES));
    let turns = Arc::new(Turns::default());
    let api = || Api {
        context: context.clone(),
        db: context.users_db.clone(),
        watches: watches.clone(),
        turns: turns.clone(),
    };
    let for_workers = Api { db: context.db.clone(), ..api() };
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(Routes::new(ProcessServiceServer::new(api()))
        .add_service(CatalogServiceServer::new(api()))
        .add_service(ClusterServiceServer::new(api()))
        .add_service(WorkerServiceServer::new(for_workers).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?))
}
