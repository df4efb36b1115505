//! What callers reach: gRPC, the dashboard and the metrics page, with the gate in front of them.

mod checks;
pub(crate) mod dashboard;
pub(crate) mod gate;
pub(crate) mod grpc;
pub(crate) mod listener;
pub(crate) mod metrics_page;
mod paging;
pub(crate) mod security;
mod status;
pub(crate) mod views;
