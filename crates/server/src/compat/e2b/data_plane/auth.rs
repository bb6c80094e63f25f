//! Which sandbox a request is for, whether it may use it, and as which user.

use std::time::SystemTime;

use arenite_catalog::State as Lifecycle;
use arenite_common::ErrorKind;
use arenite_node::{Sandbox, Session};
use arenite_sandbox::Account;
use axum::extract::Request;
use axum::http::{HeaderMap, Method, StatusCode};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use tokio::task::block_in_place;

use crate::access::{Credential, is_same};
use crate::compat::e2b::error::{ApiError, ApiResult};
use crate::compat::e2b::keys::{self, Purpose};
use crate::compat::e2b::settings::E2bSettings;
use crate::compat::e2b::state::E2bState;
use crate::request::{self, header, host_of};

pub const ENVD_PORT: u16 = 49983;
pub const INTERPRETER_PORT: u16 = 49999;
pub const TRAFFIC_TOKEN: &str = "e2b-traffic-access-token";

/// The sandbox and the port, if the request is for one.
pub fn find_target(e2b: &E2bState, request: &Request) -> Option<(ApiResult<Sandbox>, u16)> {
    let headers = request.headers();
    let find = |id| e2b.node.get_anywhere(id).ok_or_else(ApiError::gone);
    let host = host_of(request.uri(), headers).unwrap_or_default();
    let (label, domain) = host.split_once('.').unwrap_or_default();
    let is_published = e2b.published.is_under(domain);
    let by_name = label.split_once('-').and_then(|(port, id)| Some((id, port.parse().ok()?)));
    match (by_name, header(headers, "e2b-sandbox-id")) {
        (Some((id, port)), _) if is_published || domain == "localhost" || domain.ends_with(".localhost") => {
            Some((find(id), port))
        }
        // An app's own origin leads nowhere else.
        _ if is_published => None,
        (_, "") if request.uri().path() == "/files" => Some((find_by_signature(e2b, request), ENVD_PORT)),
        (_, "") => None,
        (_, id) => Some((find(id), header(headers, "e2b-sandbox-port").parse().unwrap_or(ENVD_PORT))),
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SignedUrl {
    path: String,
    username: String,
    signature: String,
    signature_expiration: Option<i64>,
}

impl SignedUrl {
    fn of(request: &Request) -> Option<(Self, &'static str)> {
        if request.uri().path() != "/files" {
            return None;
        }
        let signed: Self = request::query(request.uri()).ok()?;
        if signed.signature.is_empty() {
            return None;
        }
        Some((signed, if request.method() == Method::POST { "write" } else { "read" }))
    }

    fn signer(&self, e2b: &E2bState, workspace: &str, id: &str, verb: &str) -> Option<Credential> {
        e2b.keys.find(Purpose::Access, workspace, id, |token| {
            let own = keys::signature(token, &self.path, verb, &self.username, self.signature_expiration);
            is_same(&self.signature.replace(' ', "+"), &own)
        })
    }
}

fn unauthorised(message: &str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, message)
}

/// A signed address names no sandbox, so each token of each sandbox has to be tried.
fn find_by_signature(e2b: &E2bState, request: &Request) -> ApiResult<Sandbox> {
    let mut found = None;
    if let Some((signed, verb)) = SignedUrl::of(request) {
        let has_signed = |workspace: &str, id: &str| signed.signer(e2b, workspace, id, verb).is_some();
        found = block_in_place(|| e2b.node.search_anywhere(has_signed));
    }
    found.ok_or_else(|| unauthorised("the signature is missing or invalid, or its sandbox has been killed"))
}

pub fn authenticate(
    e2b: &E2bState,
    sandbox: &Sandbox,
    port: u16,
    request: &Request,
) -> ApiResult<Credential> {
    let record = sandbox.record();
    let headers = request.headers();
    let path = request.uri().path();
    let holder =
        |purpose, name| e2b.keys.holder_of(purpose, &record.workspace, &record.id, header(headers, name));
    if ![ENVD_PORT, INTERPRETER_PORT].contains(&port) {
        let why = "this sandbox's ports need its traffic token, in the header E2B-Traffic-Access-Token";
        return match holder(Purpose::Traffic, TRAFFIC_TOKEN) {
            Some(credential) => Ok(credential),
            None if E2bSettings::of(&record.settings).public_ports => Ok(Credential::Address),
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
        && let Some((signed, verb)) = SignedUrl::of(request)
        && let Some(credential) = signed.signer(e2b, &record.workspace, &record.id, verb)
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

/// The user that is named, or else the one in the headers, or else the sandbox's own.
pub async fn account(session: &Session, named: &str, headers: &HeaderMap) -> ApiResult<Account> {
    let basic = header(headers, "authorization").strip_prefix("Basic ");
    let basic = basic.and_then(|text| STANDARD.decode(text.trim()).ok()).unwrap_or_default();
    let basic = String::from_utf8_lossy(&basic);
    let name = if named.is_empty() { basic.split(':').next().unwrap_or_default() } else { named };
    match name {
        "" => Ok(session.own_account()),
        name => session.account(name).await.map_err(|error| match error.kind {
            ErrorKind::NotFound | ErrorKind::Invalid => unauthorised(&error.message),
            _ => error.into(),
        }),
    }
}
