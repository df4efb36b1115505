//! The gRPC services. They check requests and wake whoever waits; the store does the rest.

mod batch;
mod catalog;
mod cluster;
mod errand;
mod files;
mod paging;
mod policy;
mod process;
mod table_name;
mod worker;

use std::sync::Arc;

use icesweep_proto::v1::catalog_service_server::{self, CatalogServiceServer};
use icesweep_proto::v1::cluster_service_server::{self, ClusterServiceServer};
use icesweep_proto::v1::process_service_server::{self, ProcessServiceServer};
use icesweep_proto::v1::worker_service_server::{self, WorkerServiceServer};
use icesweep_proto::{DESCRIPTORS, MAX_MESSAGE_BYTES};
use icesweep_settings::{Properties, check_overrides, names};
use tokio::sync::Semaphore;
use tonic::service::Routes;
use tonic::{Response, Status};

pub(crate) use self::catalog::checked as checked_catalog;
pub(crate) use self::policy::parse_target;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::gate::{Caller, Rank};
use crate::store::Store;

const MAX_ID_BYTES: usize = 128;
/// A stream outlives its call, and so the gate's limits.
const MAX_WATCHES: usize = 1_000;

pub(crate) const SERVICE_NAMES: [&str; 4] = [
    process_service_server::SERVICE_NAME,
    catalog_service_server::SERVICE_NAME,
    cluster_service_server::SERVICE_NAME,
    worker_service_server::SERVICE_NAME,
];

type Reply<T> = std::result::Result<Response<T>, Status>;

#[derive(Clone)]
struct Api {
    context: Arc<Context>,
    /// The context's store for users, or the one for workers.
    store: Store,
    watches: Arc<Semaphore>,
}

impl std::ops::Deref for Api {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}

pub(crate) fn routes(context: &Arc<Context>) -> anyhow::Result<Routes> {
    let watches = Arc::new(Semaphore::new(MAX_WATCHES));
    let api = || Api { context: context.clone(), store: context.users_store.clone(), watches: watches.clone() };
    let for_workers = Api { store: context.store.clone(), ..api() };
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

/// Under their proper names, if the caller may give them.
fn checked_settings(settings: &Properties) -> Result<Properties> {
    let settings = check_overrides(settings)?;
    if let Some(setting) = settings.keys().filter_map(|name| names::find(name)).find(|one| one.names_a_place()) {
        Caller::current()?.needs(Rank::Admin, &format!("setting {}", setting.name))?;
    }
    Ok(settings)
}

/// `None` for an empty id.
fn checked_id<'a>(field: &str, id: &'a str) -> Result<Option<&'a str>> {
    if id.len() > MAX_ID_BYTES || id.contains(char::is_control) {
        return Err(Error::Invalid(format!(
            "{field} must be at most {MAX_ID_BYTES} bytes, with no control characters"
        )));
    }
    Ok(given(id))
}

/// `None` for a field that was left empty.
fn given(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|text| !text.is_empty())
}

fn stopping() -> Error {
    Error::Unavailable("the coordinator is stopping".to_owned())
}
