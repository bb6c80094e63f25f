//! A request to a published port.

use arenite_common::ErrorKind;
use arenite_node::Node;
use axum::extract::{Request, State};
use axum::http::header::{CACHE_CONTROL, HOST, LOCATION, REFERER};
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::response::{IntoResponse, Response};

use crate::access::Credential;
use crate::request::{header, host_of};
use crate::{admission, proxy};

pub async fn by_host(node: &Node, secret: &str, request: Request) -> Response {
    let target = request.uri().path_and_query().map_or("/", |target| target.as_str()).to_owned();
    relay(node, secret, &target, request).await
}

pub async fn on_second_port(State(node): State<Node>, request: Request) -> Response {
    let host = host_of(request.uri(), request.headers()).unwrap_or_default();
    if let Some(secret) = host.strip_suffix(".localhost") {
        return by_host(&node, secret, request).await;
    }
    let uri = request.uri().clone();
    let headers = request.headers();
    let (secret, target) = split(&uri);
    if !node.is_published(secret) {
        // A page that came by path asks for `/style.css`.
        let referer = header(headers, REFERER.as_str()).parse().unwrap_or_default();
        let whole = uri.path_and_query().map_or("/", |whole| whole.as_str());
        return match split(&referer) {
            (secret, _) if node.is_published(secret) => redirect(format!("/{secret}{whole}")),
            _ => not_found(),
        };
    }
    let authority =
        uri.authority().map_or(header(headers, HOST.as_str()), |authority| authority.as_str()).to_owned();
    // A browser can resolve these names, and there the app has an origin and a root of its own.
    if header(headers, "sec-fetch-mode") == "navigate"
        && ["127.0.0.1", "[::1]", "localhost"].contains(&host.as_str())
    {
        let port = authority.get(host.len()..).unwrap_or_default();
        return redirect(format!("http://{secret}.localhost{port}{target}"));
    }
    // By path all apps share an origin, where one's worker could watch the others.
    if headers.contains_key("service-worker") {
        return refusal(
            StatusCode::FORBIDDEN,
            "a service worker needs an origin of its own; see --publish-domain",
        );
    }
    let mut response = relay(&node, secret, &target, request).await;
    if let Some(location) = with_secret(header(response.headers(), LOCATION.as_str()), &authority, secret) {
        response.headers_mut().insert(LOCATION, location);
    }
    response
}

/// The first segment, and the path and query that are left, undecoded.
fn split(uri: &Uri) -> (&str, String) {
    let path = uri.path().trim_start_matches('/');
    let (first, rest) = path.split_once('/').unwrap_or((path, ""));
    (first, format!("/{rest}{}", uri.query().map(|query| format!("?{query}")).unwrap_or_default()))
}

/// The app does not know the prefix, so a redirect to one of its own paths would lead nowhere.
fn with_secret(location: &str, authority: &str, secret: &str) -> Option<HeaderValue> {
    let own = ["http://", "https://"]
        .iter()
        .find_map(|scheme| location.strip_prefix(scheme)?.strip_prefix(authority));
    let path = match own {
        Some(path) => path,
        None if location.starts_with("//") => return None,
        None => location,
    };
    if !path.starts_with('/') {
        return None;
    }
    format!("{}/{secret}{path}", location.strip_suffix(path)?).try_into().ok()
}

async fn relay(node: &Node, secret: &str, target: &str, request: Request) -> Response {
    let Ok(target) = target.parse() else { return not_found() };
    let answer = async {
        let (session, port) = node.enter_published(secret)?;
        match admission::admit(request, session.workspace(), &Credential::Address).await {
            Ok(request) => proxy::forward(session, port, target, request).await,
            Err(refusal) => Ok(refusal),
        }
    };
    answer.await.unwrap_or_else(|error| match error.kind {
        ErrorKind::NotFound => not_found(),
        ErrorKind::Exhausted => refusal(StatusCode::SERVICE_UNAVAILABLE, &error.message),
        _ => refusal(StatusCode::BAD_GATEWAY, &error.message),
    })
}

fn redirect(location: String) -> Response {
    (StatusCode::TEMPORARY_REDIRECT, [(LOCATION, location), (CACHE_CONTROL, "no-store".into())])
        .into_response()
}

fn not_found() -> Response {
    refusal(StatusCode::NOT_FOUND, "nothing is published at this address")
}

fn refusal(status: StatusCode, message: &str) -> Response {
    (status, [(CACHE_CONTROL, "no-store")], format!("arenite: {message}\n")).into_response()
}
