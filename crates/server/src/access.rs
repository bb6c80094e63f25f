//! Who is calling: the owner's token, and the check of all tokens.

use std::io;

use arenite_catalog::{Cause, DEFAULT_WORKSPACE};
use arenite_common::{DataDir, Error, Result, write_private};
use arenite_node::{Node, Origin, Token, new_secret};
use axum::extract::Request;
use axum::http::header::WWW_AUTHENTICATE;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use crate::error::failed;
use crate::request;

pub const TOKEN_FILE: &str = "token";
pub const WRONG_TOKEN: &str = "the token is missing or wrong; `arenite env` prints it";

/// Made at the first start.
pub fn owner_token(data: &DataDir) -> Result<String> {
    let path = data.join(TOKEN_FILE);
    match std::fs::read_to_string(&path) {
        Ok(text) if trim(&text).len() >= 16 => Ok(trim(&text)),
        Ok(_) => Err(Error::invalid(format!(
            "the token in {path:?} is under 16 characters; delete the file to get a new one"
        ))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let token = new_secret();
            write_private(&path, format!("{token}\n").as_bytes())
                .map_err(|cause| failed(format_args!("write {path:?}"), cause))?;
            Ok(token)
        }
        Err(cause) => Err(failed(format_args!("read {path:?}"), cause)),
    }
}

pub fn trim(token_file: &str) -> String {
    arenite_common::text::decode(token_file.as_bytes()).trim().to_owned()
}

/// What a request was admitted with. E2B's sandbox tokens and signed URLs count as the token that asked for them.
#[derive(Clone)]
pub enum Credential {
    /// The owner's token.
    Owner,
    Token(Token),
    /// Only the address of a port that is published or public.
    Address,
}

impl Credential {
    /// For the events of its request.
    pub fn origin(&self) -> Origin {
        let by = match self {
            Self::Owner => Some("owner".into()),
            Self::Token(token) => Some(token.id.clone()),
            Self::Address => None,
        };
        Origin { by, ..Origin::of(Cause::Request) }
    }

    pub fn is_revoked(&self) -> bool {
        matches!(self, Self::Token(token) if token.is_revoked())
    }
}

/// Whose token a request bears. One that bears none, or a wrong one, has no such extension.
#[derive(Clone)]
pub struct Caller {
    pub workspace: String,
    /// The token's id, or `None` for the owner's.
    pub token: Option<String>,
    pub credential: Credential,
    /// Whether `X-API-Key` holds a token of ours.
    pub has_api_key: bool,
}

impl Caller {
    pub fn of(headers: &HeaderMap, owners_token: &str, node: &Node) -> Option<Self> {
        let by_key = identify(request::header(headers, "x-api-key"), owners_token, node);
        let has_api_key = by_key.is_some();
        let credential = identify(bearer_token(headers), owners_token, node).or(by_key)?;
        let (workspace, token) = match &credential {
            Credential::Token(token) => (token.workspace.clone(), Some(token.id.clone())),
            _ => (DEFAULT_WORKSPACE.into(), None),
        };
        Some(Self { workspace, token, credential, has_api_key })
    }

    pub fn is_owner(&self) -> bool {
        self.token.is_none()
    }
}

/// Empty if there is none.
pub fn bearer_token(headers: &HeaderMap) -> &str {
    match request::header(headers, "authorization").split_once(' ') {
        Some((scheme, secret)) if scheme.eq_ignore_ascii_case("bearer") => secret.trim(),
        _ => "",
    }
}

fn identify(secret: &str, owners_token: &str, node: &Node) -> Option<Credential> {
    if secret.is_empty() {
        return None;
    }
    if is_same(secret, owners_token) {
        return Some(Credential::Owner);
    }
    node.token_for(secret).map(Credential::Token)
}

pub fn is_admitted(request: &Request) -> bool {
    request.extensions().get::<Caller>().is_some()
}

/// Takes as long whichever byte differs.
pub fn is_same(given: &str, secret: &str) -> bool {
    given.as_bytes().ct_eq(secret.as_bytes()).into()
}

/// Passes on a request that bears a token, and answers any other with `refusal`.
pub async fn admit_or(request: Request, next: Next, refusal: impl IntoResponse) -> Response {
    if is_admitted(&request) {
        return next.run(request).await;
    }
    request::discard(request.into_body()).await;
    refusal.into_response()
}

/// For routes that have no form of their own for an error.
pub async fn guard(request: Request, next: Next) -> Response {
    let refusal = (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], format!("{WRONG_TOKEN}\n"));
    admit_or(request, next, refusal).await
}
