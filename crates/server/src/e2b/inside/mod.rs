//! Requests to one sandbox, which a header or the host's name picks out: commands, files, cells and ports.

mod cells;
mod connect;
mod entries;
mod filesystem;
mod processes;
mod transfer;
mod watches;

use std::time::SystemTime;

use arenite_engine::managed::{Sandbox, Session, State as Lifecycle};
use arenite_engine::{Account, ErrorKind};
use axum::extract::{Request, State};
use axum::http::header::HOST;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;

pub use self::watches::Watchers;
use super::error::{ApiError, ApiResult};
use super::note::Note;
use super::{Dialect, templates};
use crate::access::is_same;
use crate::proxy;
use crate::published::host_of;
use crate::request::{self, header};

const ENVD_PORT: u16 = 49983;
const INTERPRETER_PORT: u16 = 49999;
const TRAFFIC_TOKEN: &str = "e2b-traffic-access-token";

/// On the server's own port: whatever is for a sandbox never reaches the API.
pub async fn divert(State(dialect): State<Dialect>, request: Request, next: Next) -> Response {
    let (sandbox, port) = match addressee(&dialect, &request) {
        Some((id, port)) => (dialect.engine.get_by_id(&id).map_err(|_| ApiError::gone()), port),
        None if request.uri().path() == "/files" => (signer(&dialect, &request), ENVD_PORT),
        None => return next.run(request).await,
    };
    let admitted = sandbox.and_then(|sandbox| admit(&dialect, &sandbox, port, &request).map(|()| sandbox));
    let entered = async { enter(admitted?).await };
    let (sandbox, session) = match entered.await {
        Ok(entered) => entered,
        Err(error) => return (request::discard(request.into_body()).await, error.into_response()).1,
    };
    let path = request.uri().path().to_owned();
    let response = match (port, path.as_str()) {
        (ENVD_PORT | INTERPRETER_PORT, "/health") => StatusCode::NO_CONTENT.into_response(),
        (ENVD_PORT, "/files") => transfer::serve(session, request).await.into_response(),
        (ENVD_PORT, _) => connect::serve(&dialect, &sandbox, session, request).await,
        (INTERPRETER_PORT, _) => cells::serve(session, request).await.into_response(),
        _ => return visit(&sandbox, session, port, request).await.into_response(),
    };
    let has_gone =
        response.status() == StatusCode::SERVICE_UNAVAILABLE && sandbox.state() != Lifecycle::Running;
    if has_gone { ApiError::gone().into_response() } else { response }
}

/// The sandbox's id and the port.
fn addressee(dialect: &Dialect, request: &Request) -> Option<(String, u16)> {
    let headers = request.headers();
    let host = host_of(request.uri(), headers).unwrap_or_default();
    let (label, domain) = host.split_once('.').unwrap_or_default();
    let is_ours =
        domain == "localhost" || domain.ends_with(".localhost") || dialect.published.is_under(domain);
    let by_name = label
        .split_once('-')
        .filter(|_| is_ours)
        .and_then(|(port, id)| Some((id.into(), port.parse().ok()?)));
    // A sandbox's own origin leads to no other sandbox.
    by_name.or_else(|| {
        let id = Some(header(headers, "e2b-sandbox-id")).filter(|id| !id.is_empty())?;
        Some((id.into(), header(headers, "e2b-sandbox-port").parse().unwrap_or(ENVD_PORT)))
    })
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Signed {
    path: String,
    username: String,
    signature: String,
    signature_expiration: Option<i64>,
}

impl Signed {
    fn of(request: &Request) -> Option<(Self, &'static str)> {
        let signed = request::query::<Self>(request.uri())
            .ok()
            .filter(|it| !it.signature.is_empty() && request.uri().path() == "/files")?;
        Some((signed, if request.method() == Method::POST { "write" } else { "read" }))
    }

    fn is_by(&self, dialect: &Dialect, id: &str, verb: &str) -> bool {
        let own = dialect.keys.signature(id, &self.path, verb, &self.username, self.signature_expiration);
        is_same(&self.signature.replace(' ', "+"), &own)
    }
}

fn unauthorised(message: &str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, message)
}

/// A signed address names no sandbox.
fn signer(dialect: &Dialect, request: &Request) -> ApiResult<Sandbox> {
    let found = Signed::of(request)
        .and_then(|(signed, verb)| dialect.engine.search(|id| signed.is_by(dialect, id, verb)));
    found.ok_or_else(|| unauthorised("the signature is missing or invalid, or its sandbox has been killed"))
}

fn admit(dialect: &Dialect, sandbox: &Sandbox, port: u16, request: &Request) -> ApiResult<()> {
    let (record, headers, path) = (sandbox.record(), request.headers(), request.uri().path());
    let has_traffic_token = || is_same(header(headers, TRAFFIC_TOKEN), &dialect.keys.traffic(&record.id));
    if ![ENVD_PORT, INTERPRETER_PORT].contains(&port) {
        let why = "this sandbox's ports need its traffic token, in the header E2B-Traffic-Access-Token";
        let is_open = Note::of(&record.settings).public_ports || has_traffic_token();
        return if is_open { Ok(()) } else { Err(ApiError::new(StatusCode::FORBIDDEN, why)) };
    }
    if is_same(header(headers, "x-access-token"), &dialect.keys.access(&record.id))
        || (port == INTERPRETER_PORT && path.starts_with("/contexts") && has_traffic_token())
        || (path == "/health" && record.state == Lifecycle::Running)
    {
        return Ok(());
    }
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
    match Signed::of(request)
        .filter(|(signed, verb)| port == ENVD_PORT && signed.is_by(dialect, &record.id, verb))
    {
        Some((signed, _)) if signed.signature_expiration.is_some_and(|expiry| expiry < now) => {
            Err(unauthorised("signature is already expired"))
        }
        Some(_) => Ok(()),
        None if path == "/health" => Err(ApiError::gone()),
        None => Err(unauthorised("the sandbox's access token or the signature is missing or invalid")),
    }
}

/// Wakes the sandbox, if its lease says so.
async fn enter(sandbox: Sandbox) -> ApiResult<(Sandbox, Session)> {
    let record = sandbox.record();
    if record
        .aside
        .is_some_and(|aside| aside.shelved || !record.settings.lease.is_some_and(|lease| lease.wakes))
    {
        return Err(ApiError::gone());
    }
    let entered = async {
        if record.state != Lifecycle::Running {
            templates::start(&sandbox).await?;
        }
        sandbox.enter().await
    };
    match entered.await {
        Err(error) if matches!(error.kind, ErrorKind::NotFound | ErrorKind::WrongState) => {
            Err(ApiError::gone())
        }
        session => Ok((sandbox, session?)),
    }
}

async fn visit(sandbox: &Sandbox, session: Session, port: u16, mut request: Request) -> ApiResult<Response> {
    let target = request.uri().path_and_query().cloned().map(Into::into).unwrap_or_default();
    let headers = request.headers_mut();
    headers.remove(TRAFFIC_TOKEN);
    let mask = Note::of(&sandbox.record().settings).masked_host;
    if let Some(Ok(masked)) = mask.map(|mask| mask.replace("${PORT}", &port.to_string()).try_into()) {
        headers.insert(HOST, masked).map(|real| headers.insert("x-forwarded-host", real));
    }
    proxy::forward(session, port, target, request).await.map_err(|error| match sandbox.state() {
        Lifecycle::Running => ApiError::new(
            StatusCode::BAD_GATEWAY,
            format!("the sandbox is running, but the port is not open: {error}"),
        ),
        _ => ApiError::gone(),
    })
}

/// The user that is named, or else the one in the headers, or else the sandbox's own.
async fn account(session: &Session, named: &str, headers: &HeaderMap) -> ApiResult<Account> {
    let basic = header(headers, "authorization").strip_prefix("Basic ");
    let basic = basic.and_then(|text| STANDARD.decode(text.trim()).ok()).unwrap_or_default();
    let basic = String::from_utf8_lossy(&basic);
    match if named.is_empty() { basic.split(':').next().unwrap_or_default() } else { named } {
        "" => Ok(session.own_account()),
        name => session.account(name).await.map_err(|error| match error.kind {
            ErrorKind::NotFound | ErrorKind::Invalid => unauthorised(&error.message),
            _ => error.into(),
        }),
    }
}
