//! Turns a browser's JSON into a gRPC call through the gate, so that it meets the same roles, limits and code.

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::uri::PathAndQuery;
use icesweep_proto::MAX_MESSAGE_BYTES;
use icesweep_proto::v1::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::metadata::MetadataMap;
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;

use crate::api::gate::Gate;

pub(super) async fn call(State(gate): State<Gate>, Path(method): Path<String>, parts: Parts, body: Bytes) -> Response {
    macro_rules! methods {
        ($($service:literal $name:literal: $request:ty => $response:ty,)*) => {
            match method.as_str() {
                $($name => {
                    let path = PathAndQuery::from_static(concat!("/icesweep.v1.", $service, "Service/", $name));
                    forward::<$request, $response>(gate, path, parts, &body).await
                })*
                _ => Err(Status::not_found("the dashboard has no such method")),
            }
        };
    }
    let answer = methods! {
        "Process" "SubmitProcess": SubmitProcessRequest => Process,
        "Process" "GetProcess": GetProcessRequest => Process,
        "Process" "ListProcesses": ListProcessesRequest => ListProcessesResponse,
        "Process" "ListProcessFiles": ListProcessFilesRequest => ListProcessFilesResponse,
        "Process" "CancelProcess": CancelProcessRequest => Process,
        "Process" "ApplyProcess": ApplyProcessRequest => Process,
        "Process" "RestoreProcess": RestoreProcessRequest => Process,
        "Catalog" "ListCatalogs": ListCatalogsRequest => ListCatalogsResponse,
        "Catalog" "ListTables": ListTablesRequest => ListTablesResponse,
        "Catalog" "GetTable": GetTableRequest => Table,
        "Catalog" "ExplainTable": ExplainTableRequest => ExplainTableResponse,
        "Catalog" "GetEffectiveSettings": GetEffectiveSettingsRequest => EffectiveSettings,
        "Cluster" "GetClusterStatus": GetClusterStatusRequest => ClusterStatus,
        "Cluster" "GetOverview": GetOverviewRequest => Overview,
        "Cluster" "GetCaller": GetCallerRequest => Caller,
        "Cluster" "PauseCluster": PauseClusterRequest => ClusterStatus,
        "Cluster" "ResumeCluster": ResumeClusterRequest => ClusterStatus,
    };
    let (status, json) = match answer {
        Ok(json) => (StatusCode::OK, json),
        Err(error) => (http_status(error.code()), serde_json::json!({"message": error.message()}).to_string()),
    };
    (status, [(CONTENT_TYPE, "application/json")], json).into_response()
}

async fn forward<Q, A>(gate: Gate, path: PathAndQuery, mut parts: Parts, json: &[u8]) -> Result<String, Status>
where
    Q: prost::Message + DeserializeOwned + 'static,
    A: prost::Message + Default + Serialize + 'static,
{
    let message: Q = serde_json::from_slice(json).map_err(|error| Status::invalid_argument(error.to_string()))?;
    let token = parts.headers.remove(http::header::AUTHORIZATION).map(|token| (http::header::AUTHORIZATION, token));
    // The extensions hold the connection's client certificate.
    let request =
        Request::from_parts(MetadataMap::from_headers(token.into_iter().collect()), parts.extensions, message);
    let mut client = tonic::client::Grpc::new(gate).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let answer = client.unary(request, path, ProstCodec::<Q, A>::default()).await?;
    serde_json::to_string(answer.get_ref()).map_err(|error| Status::internal(error.to_string()))
}

fn http_status(code: Code) -> StatusCode {
    match code {
        Code::InvalidArgument | Code::OutOfRange | Code::FailedPrecondition => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unavailable | Code::DeadlineExceeded => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
