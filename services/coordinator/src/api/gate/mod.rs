//! What every call passes on its way to the API, whether it comes by gRPC or from the dashboard: authentication, the
//! check of its role, load shedding and a deadline.

mod caller;
mod methods;
mod tokens;

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;
use http::header::AUTHORIZATION;
use icesweep_runtime::trace::{SpanRef, TRACEPARENT};
use ring::digest::{SHA256, digest};
use tonic::body::Body;
use tonic::service::Routes;
use tonic::transport::server::{TcpConnectInfo, TlsConnectInfo};
use tonic::{Code, Status};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};

pub(crate) use self::caller::{Caller, Rank};
use self::methods::{Class, METHODS, Needs};
use self::tokens::Tokens;
use crate::api::security::Security;
use crate::error::{Error, Result};
use crate::metrics::METRICS;

type Request = http::Request<Body>;
type Response = http::Response<Body>;

#[derive(Clone)]
pub(crate) struct Gate {
    tokens: Option<Arc<Tokens>>,
    needs_certificate: bool,
    /// The API, behind the limits of each [`Class`].
    limited: Arc<[BoxCloneSyncService<Request, Response, BoxError>; Class::ALL.len()]>,
}

impl Gate {
    pub(crate) fn new(api: Routes, security: &Security) -> anyhow::Result<Self> {
        let api = api.prepare();
        let limited = Class::ALL.map(|class| {
            let (at_once, deadline) = class.limits();
            let layers = ServiceBuilder::new().load_shed().concurrency_limit(at_once).timeout(deadline);
            BoxCloneSyncService::new(layers.service(api.clone()))
        });
        let tokens = Tokens::load(security.tokens.as_deref(), security.tokens_file.clone())?.map(Arc::new);
        Ok(Gate { tokens, needs_certificate: security.tls_client_ca.is_some(), limited: Arc::new(limited) })
    }

    /// The same API under the same limits, open only to the holder of `key`.
    pub(crate) fn with_key(&self, key: &str, name: String) -> Self {
        let tokens = Tokens::of_one(key, Caller::new(name, Rank::Unrestricted));
        Gate { tokens: Some(Arc::new(tokens)), needs_certificate: false, limited: self.limited.clone() }
    }

    pub(crate) fn reload_tokens(&self) -> anyhow::Result<()> {
        self.tokens.as_ref().map_or(Ok(()), |tokens| tokens.reload())
    }

    async fn serve(self, request: Request) -> Response {
        let Some(&(path, needs, class)) = METHODS.iter().find(|(path, ..)| *path == request.uri().path()) else {
            return Status::from(Error::NoSuchMethod).into_http();
        };
        let method = path.rsplit('/').next().unwrap_or(path);
        let answer = match self.admit(&request, method, needs) {
            Ok(caller) => caller.calls(self.limited[class as usize].clone().oneshot(request)).await.map_err(|error| {
                if error.is::<tower::timeout::error::Elapsed>() {
                    Error::Deadline(class.limits().1)
                } else {
                    Error::Busy
                }
            }),
            Err(refusal) => Err(refusal),
        };
        let response = answer.unwrap_or_else(|error| Status::from(error).into_http());
        // Only a call that fails at once has its status among the headers.
        let code =
            response.headers().get(Status::GRPC_STATUS).map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()));
        METRICS.calls.with_label_values(&[method, &format!("{code:?}")]).inc();
        response
    }

    fn admit(&self, request: &Request, method: &str, needs: Needs) -> Result<Caller> {
        let caller = match needs {
            Needs::Nothing => Caller::new("anonymous", Rank::Viewer),
            Needs::AnyRole | Needs::Role(_) => self.identify(request)?,
        };
        if let Needs::Role(needed) = needs {
            caller.needs(needed, method)?;
        }
        let span = request.headers().get(TRACEPARENT).and_then(|value| SpanRef::parse(value.to_str().ok()?));
        Ok(Caller { span, ..caller })
    }

    fn identify(&self, request: &Request) -> Result<Caller> {
        // The handshake has checked it, if there is one.
        let chain = request.extensions().get::<TlsConnectInfo<TcpConnectInfo>>().and_then(TlsConnectInfo::peer_certs);
        let certificate = chain.as_ref().and_then(|chain| chain.first());
        if self.needs_certificate && certificate.is_none() {
            return Err(Error::Unauthenticated("this coordinator needs a client certificate; give --client-cert"));
        }
        let Some(tokens) = &self.tokens else {
            let name = certificate.map_or("anonymous".to_owned(), |certificate| {
                format!("certificate:{}", hex(&digest(&SHA256, certificate).as_ref()[..8]))
            });
            return Ok(Caller::new(name, Rank::Unrestricted));
        };
        let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.trim().split_once(' '));
        let (_, token) = (header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")))
            .ok_or(Error::Unauthenticated("this coordinator needs a bearer token; set ICESWEEP_TOKEN"))?;
        tokens.holder_of(token.trim()).ok_or(Error::Unauthenticated("this coordinator does not know that token"))
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Service<Request> for Gate {
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        self.clone().serve(request).map(Ok).boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_call_that_hangs_ends_at_its_deadline_and_frees_its_place() {
        let hanging = axum::Router::new().fallback(std::future::pending::<()>);
        let gate = Gate::new(hanging.into(), &Security::default()).unwrap();
        let call = async || {
            let request = http::Request::post("/icesweep.v1.ProcessService/GetProcess").body(Body::empty()).unwrap();
            Status::from_header_map(gate.clone().serve(request).await.headers()).unwrap().code()
        };
        let mut codes = futures::future::join_all((0..=Class::Quick.limits().0).map(|_| call())).await;
        assert_eq!(codes.pop(), Some(Code::ResourceExhausted));
        codes.push(call().await);
        assert!(codes.iter().all(|code| *code == Code::DeadlineExceeded), "{codes:?}");
    }
}
