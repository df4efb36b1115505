//! The dashboard: files that are built into the binary, and a way for their scripts to call the API.

mod bridge;

use std::net::IpAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use http::StatusCode;
use http::header::{self, HeaderName, HeaderValue};
use http::uri::Authority;
use icesweep_settings::Action;

use crate::api::gate::Gate;

macro_rules! assets {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../../../dashboard/", $name)))),*] };
}

static ASSETS: &[(&str, &str)] = assets![
    "index.html",
    "icon.svg",
    "style.css",
    "actions.js",
    "api.js",
    "app.js",
    "chart.js",
    "dom.js",
    "format.js",
    "widgets.js",
    "pages/cluster.js",
    "pages/overview.js",
    "pages/process.js",
    "pages/processes.js",
    "pages/table.js",
    "pages/tables.js",
];

const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

pub(crate) fn routes(gate: Gate, host_names: &[String]) -> Router {
    let mut routes = Router::new().route("/api/{method}", post(bridge::call)).with_state(gate);
    for (name, text) in ASSETS {
        let kind = match name.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/javascript; charset=utf-8",
        };
        let path = format!("/{}", name.trim_end_matches("index.html"));
        routes = routes.route(&path, get(async move || ([(header::CONTENT_TYPE, kind)], *text)));
    }
    let actions = action_table();
    routes = routes.route("/actions.json", get(async move || ([(header::CONTENT_TYPE, "application/json")], actions)));
    let host_names: Arc<[String]> = host_names.iter().filter_map(|name| host_of(name)).collect();
    routes.route_layer(middleware::from_fn_with_state(host_names, guard))
}

/// What the scripts need to know of each action, so that they name none themselves.
fn action_table() -> String {
    let rows = Action::ALL.map(|action| {
        serde_json::json!({
            "name": action.name(),
            "isCleanup": Action::CLEANUPS.contains(&action),
            "deletesFiles": action.deletes_files(),
            "effect": action.effect(),
            "settings": action.deciding_settings(),
        })
    });
    serde_json::Value::from(rows).to_string()
}

async fn guard(State(host_names): State<Arc<[String]>>, request: Request, next: Next) -> Response {
    let mut response = match refusal(&request, &host_names) {
        Some(reason) => (StatusCode::FORBIDDEN, reason).into_response(),
        None => next.run(request).await,
    };
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn refusal(request: &Request, host_names: &[String]) -> Option<&'static str> {
    let text = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    // Another site can point a name of its own at this address, and its pages would then count as ours.
    let authority = request.uri().authority().map(Authority::as_str).or(text("host")).unwrap_or_default();
    let is_ours = |host: String| {
        host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() || host_names.contains(&host)
    };
    if !host_of(authority).is_some_and(is_ours) {
        return Some("the dashboard is not served under this name; add it to --http-host\n");
    }
    if !request.method().is_safe() {
        // No form can send this type, and no script of another site can without a preflight, which is never granted.
        if !text("content-type").is_some_and(|kind| kind.trim().to_ascii_lowercase().starts_with("application/json")) {
            return Some("a call needs Content-Type: application/json\n");
        }
        let is_foreign = match text("sec-fetch-site") {
            Some(site) => site != "same-origin",
            None => {
                text("origin").is_some_and(|origin| origin.split_once("://").is_none_or(|(_, own)| own != authority))
            }
        };
        return is_foreign.then_some("a call must come from the dashboard's own pages\n");
    }
    None
}

/// Of `host`, `host:port` or a URL, in lower case.
fn host_of(text: &str) -> Option<String> {
    let authority: Authority = text.trim().rsplit("://").next()?.trim_end_matches('/').parse().ok()?;
    Some(authority.host().trim_end_matches('.').to_ascii_lowercase())
}
