//! Requests to one sandbox, which a header or the host's name picks out: commands, files, cells and ports.

mod cells;
mod connect;
mod entries;
mod filesystem;
mod processes;
mod transfer;
mod watches;

use std::time::SystemTime;

use arenite_catalog::State as Lifecycle;
use arenite_common::ErrorKind;
use arenite_node::{Sandbox, Session};
use arenite_sandbox::Account;
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::header::HOST;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::{StreamExt, TryFutureExt, stream};
use serde::Deserialize;

pub use self::watches::Watchers;
use super::Dialect;
use super::error::{ApiError, ApiResult};
use super::keys::{self, Purpose};
use super::note::Note;
use crate::access::{Credential, is_same};
use crate::request::{self, header, host_of};
use crate::{exchange, proxy};

const ENVD_PORT: u16 = 49983;
const INTERPRETER_PORT: u16 = 49999;
const TRAFFIC_TOKEN: &str = "e2b-traffic-access-token";

/// On the server's own port: whatever is for a sandbox never reaches the API.
pub async fn divert(State(dialect): State<Dialect>, request: Request, next: Next) -> Response {
    let Some((sandbox, port)) = addressee(&dialect, &request) else { return next.run(request).await };
    let checked =
        sandbox.and_then(|sandbox| Ok((authenticate(&dialect, &sandbox, port, &request)?, sandbox)));
    let (credential, sandbox) = match checked {
        Ok(checked) => checked,
        Err(error) => return refuse(request, error).await,
    };
    let request = match exchange::admit(request, &sandbox.workspace(), &credential).await {
        Ok(request) => request,
        Err(refusal) => return refusal,
    };
    let is_ours = [ENVD_PORT, INTERPRETER_PORT].contains(&port);
    let session = match enter(&sandbox, is_ours).await {
        Ok(session) => session,
        Err(error) => return refuse(request, error).await,
    };
    // A request that a pause has overtaken counts as one that came after it.
    let lost = async {
        sandbox.paused().await;
        while enter(&sandbox, is_ours).await.is_ok() {
            sandbox.paused().await;
        }
    };
    let response = tokio::select! {
        response = answer(&dialect, &sandbox, session, port, request) => response,
        () = lost => return ApiError::gone().into_response(),
    };
    match response.status() {
        StatusCode::SERVICE_UNAVAILABLE if is_ours && sandbox.state() != Lifecycle::Running => {
            ApiError::gone().into_response()
        }
        // A Connect stream ends by itself at a pause, with an error that says so.
        _ if header(response.headers(), "content-type").starts_with("application/connect") => response,
        _ if is_ours && response.body().size_hint().exact().is_none() => {
            response.map(|body| cut_at_pause(body, &sandbox))
        }
        _ => response,
    }
}

async fn refuse(request: Request, error: ApiError) -> Response {
    request::discard(request.into_body()).await;
    error.into_response()
}

async fn answer(
    dialect: &Dialect,
    sandbox: &Sandbox,
    session: Session,
    port: u16,
    request: Request,
) -> Response {
    match (port, request.uri().path()) {
        (ENVD_PORT | INTERPRETER_PORT, "/health") => StatusCode::NO_CONTENT.into_response(),
        (ENVD_PORT, "/files") => transfer::serve(session, request).await.into_response(),
        (ENVD_PORT, _) => connect::serve(dialect, sandbox, session, request).await,
        (INTERPRETER_PORT, _) => cells::serve(session, request).await.into_response(),
        _ => visit(sandbox, session, port, request).await.into_response(),
    }
}

/// Its reader would wait for ever.
fn cut_at_pause(body: Body, sandbox: &Sandbox) -> Body {
    let chunks = body.into_data_stream().take_until(Box::pin(sandbox.paused()));
    Body::from_stream(stream::try_unfold(chunks, async |mut chunks| match chunks.next().await {
        Some(chunk) => Ok(Some((chunk?, chunks))),
        None if chunks.take_result().is_some() => Err(axum::Error::new("the sandbox was paused")),
        None => Ok(None),
    }))
}

/// The sandbox and the port, if the request is for one.
fn addressee(dialect: &Dialect, request: &Request) -> Option<(ApiResult<Sandbox>, u16)> {
    let (headers, find) = (request.headers(), |id| dialect.node.get_anywhere(id).ok_or_else(ApiError::gone));
    let host = host_of(request.uri(), headers).unwrap_or_default();
    let (label, domain) = host.split_once('.').unwrap_or_default();
    let is_published = dialect.published.is_under(domain);
    let by_name = label.split_once('-').and_then(|(port, id)| Some((id, port.parse().ok()?)));
    match (by_name, header(headers, "e2b-sandbox-id")) {
        (Some((id, port)), _) if is_published || domain == "localhost" || domain.ends_with(".localhost") => {
            Some((find(id), port))
        }
        // An app's own origin leads nowhere else.
        _ if is_published => None,
        (_, "") => (request.uri().path() == "/files").then(|| (signer(dialect, request), ENVD_PORT)),
        (_, id) => Some((find(id), header(headers, "e2b-sandbox-port").parse().unwrap_or(ENVD_PORT))),
    }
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

    fn signer(&self, dialect: &Dialect, workspace: &str, id: &str, verb: &str) -> Option<Credential> {
        dialect.keys.find(Purpose::Access, workspace, id, |token| {
            let own = keys::signature(token, &self.path, verb, &self.username, self.signature_expiration);
            is_same(&self.signature.replace(' ', "+"), &own)
        })
    }
}

fn unauthorised(message: &str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, message)
}

/// A signed address names no sandbox.
fn signer(dialect: &Dialect, request: &Request) -> ApiResult<Sandbox> {
    // Each token of each sandbox has to be tried.
    let found = Signed::of(request).and_then(|(signed, verb)| {
        tokio::task::block_in_place(|| {
            dialect
                .node
                .search_anywhere(|workspace, id| signed.signer(dialect, workspace, id, verb).is_some())
        })
    });
    found.ok_or_else(|| unauthorised("the signature is missing or invalid, or its sandbox has been killed"))
}

fn authenticate(dialect: &Dialect, sandbox: &Sandbox, port: u16, request: &Request) -> ApiResult<Credential> {
    let (record, headers, path) = (sandbox.record(), request.headers(), request.uri().path());
    let holder =
        |purpose, name| dialect.keys.holder_of(purpose, &record.workspace, &record.id, header(headers, name));
    if ![ENVD_PORT, INTERPRETER_PORT].contains(&port) {
        let why = "this sandbox's ports need its traffic token, in the header E2B-Traffic-Access-Token";
        return match holder(Purpose::Traffic, TRAFFIC_TOKEN) {
            Some(credential) => Ok(credential),
            None if Note::of(&record.settings).public_ports => Ok(Credential::Address),
            None => Err(ApiError::new(StatusCode::FORBIDDEN, why)),
        };
    }
    if let Some(credential) = holder(Purpose::Access, "x-access-token") {
        return Ok(credential);
    }
    if port == INTERPRETER_PORT
        && path.starts_with("/contexts")
        && let Some(credential) = holder(Purpose::Traffic, TRAFFIC_TOKEN)
    {
        return Ok(credential);
    }
    if path == "/health" {
        return if record.state == Lifecycle::Running {
            Ok(Credential::Address)
        } else {
            Err(ApiError::gone())
        };
    }
    if port == ENVD_PORT
        && let Some((signed, verb)) = Signed::of(request)
        && let Some(credential) = signed.signer(dialect, &record.workspace, &record.id, verb)
    {
        let now =
            SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
        if signed.signature_expiration.is_some_and(|expiry| expiry < now) {
            return Err(unauthorised("signature is already expired"));
        }
        return Ok(credential);
    }
    Err(unauthorised("the sandbox's access token or the signature is missing or invalid"))
}

/// Wakes the sandbox, if it is set to wake on use. One that is merely stopped is also started for a caller with its token.
async fn enter(sandbox: &Sandbox, has_token: bool) -> ApiResult<Session> {
    // A pause may come between any two of these steps.
    for _ in 0..2 {
        let record = sandbox.record();
        let life = &record.settings.life;
        let may_start = match record.state {
            Lifecycle::Archiving | Lifecycle::Archived => false,
            _ if life.paused_at.is_some() => life.wakes_on_use,
            _ => life.wakes_on_use || has_token,
        };
        let entered = match record.state == Lifecycle::Running && life.paused_at.is_none() {
            true => sandbox.enter().await,
            false if may_start => sandbox.start().and_then(|()| sandbox.enter()).await,
            false => break,
        };
        match entered {
            Err(error) if matches!(error.kind, ErrorKind::NotFound | ErrorKind::WrongState) => {}
            session => return Ok(session?),
        }
    }
    Err(ApiError::gone())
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
