//! The owner's token, and the check of it.

use std::io;

use arenite_engine::{DataDir, Error, Result, random_hex, write_private};
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use crate::{App, failed, request};

pub const TOKEN_FILE: &str = "token";
pub const WRONG_TOKEN: &str = "the token is missing or wrong; `arenite env` prints it";

/// Made at the first start. Some E2B clients take no key of another form.
pub fn owner_token(data: &DataDir) -> Result<String> {
    let path = data.join(TOKEN_FILE);
    match std::fs::read_to_string(&path) {
        Ok(text) if trim(&text).len() >= 16 => Ok(trim(&text).to_owned()),
        Ok(_) => Err(Error::invalid(format!(
            "the token in {path:?} is under 16 characters; delete the file to get a new one"
        ))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let token = format!("e2b_{}", random_hex::<20>());
            write_private(&path, format!("{token}\n").as_bytes())
                .map_err(|cause| failed(format_args!("write {path:?}"), cause))?;
            Ok(token)
        }
        Err(cause) => Err(failed(format_args!("read {path:?}"), cause)),
    }
}

pub fn trim(token_file: &str) -> &str {
    token_file.trim_start_matches('\u{feff}').trim()
}

pub fn bears(headers: &HeaderMap, token: &str) -> bool {
    let given = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    given.is_some_and(|(scheme, given)| scheme.eq_ignore_ascii_case("bearer") && is_same(given.trim(), token))
}

/// Takes as long whichever byte differs.
pub fn is_same(given: &str, secret: &str) -> bool {
    given.as_bytes().ct_eq(secret.as_bytes()).into()
}

/// For routes that have no form of their own for an error.
pub(crate) async fn guard(State(app): State<App>, request: Request, next: Next) -> Response {
    if bears(request.headers(), &app.token) {
        return next.run(request).await;
    }
    request::discard(request.into_body()).await;
    (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], format!("{WRONG_TOKEN}\n")).into_response()
}
