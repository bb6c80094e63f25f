//! Reads the parts of a request, for any dialect. Whatever is wrong with one is named by its field.

use std::ffi::OsStr;
use std::time::Duration;

use arenite_common::{Error, Result};
use arenite_sandbox::check_variable;
use axum::body::Body;
use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::header::HOST;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Uri};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;

/// Twice what the kernel allows for a command's arguments and variables, to leave room for escapes.
const MAX_JSON: usize = 16 << 20;

/// A wrong value in a request, named by its field.
pub fn invalid(field: &str, problem: impl std::fmt::Display) -> Error {
    Error::invalid(format!("invalid {field}: {problem}"))
}

pub async fn json<T: DeserializeOwned>(body: Body) -> Result<T> {
    parse_json(&json_text(body).await?)
}

pub async fn json_text(body: Body) -> Result<Vec<u8>> {
    read(body).await?.ok_or_else(|| invalid("request body", "it is over 16 MiB; upload long text as a file"))
}

/// `None` for a body that is longer than any JSON that we take.
pub async fn read(body: Body) -> Result<Option<Vec<u8>>> {
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    while let Some(chunk) = chunks.next().await {
        bytes.extend_from_slice(&chunk.map_err(|cause| invalid("request body", cause))?);
        if bytes.len() > MAX_JSON {
            discard(Body::from_stream(chunks)).await;
            return Ok(None);
        }
    }
    Ok(Some(bytes))
}

pub fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let bytes = arenite_common::text::without_bom(bytes);
    let text = match bytes.trim_ascii() {
        b"" | b"null" => b"{}",
        // Serde would also read a struct from a list of its fields.
        text if text.starts_with(b"{") => text,
        _ => return Err(invalid("request body", "it is not a JSON object")),
    };
    let mut json = serde_json::Deserializer::from_slice(text);
    let value = serde_path_to_error::deserialize(&mut json).map_err(|error| {
        match error.path().to_string().as_str() {
            field if error.inner().is_data() && field != "." => invalid(field, error.inner()),
            _ => invalid("request body", error.inner()),
        }
    })?;
    json.end().map_err(|cause| invalid("request body", cause))?;
    Ok(value)
}

/// Reads a refused request's body, within reason. A client that is cut off while it sends sees no
/// answer, only a dropped connection, and tries again for minutes.
pub async fn discard(body: Body) {
    let _ = tokio::time::timeout(
        Duration::from_secs(20),
        body.into_data_stream().all(async |chunk| chunk.is_ok()),
    )
    .await;
}

/// Empty if it is absent, or not ASCII.
pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// The host that a request is for, in lower case and without its port.
pub fn host_of(uri: &Uri, headers: &HeaderMap) -> Option<String> {
    Some(authority_of(uri, headers)?.host().trim_end_matches('.').to_ascii_lowercase())
}

pub fn authority_of(uri: &Uri, headers: &HeaderMap) -> Option<Authority> {
    let named = || headers.get(HOST)?.as_bytes().try_into().ok();
    uri.authority().cloned().or_else(named)
}

pub fn pairs(uri: &Uri) -> form_urlencoded::Parse<'_> {
    form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
}

pub fn query<T: DeserializeOwned>(uri: &Uri) -> Result<T> {
    let value = serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs(uri)));
    value.map_err(|error| match error.path().to_string().as_str() {
        "." => invalid("query", error.inner()),
        field => invalid(field, error.inner()),
    })
}

pub async fn path_parameter(parts: &mut Parts, name: &str) -> Result<String> {
    let all =
        RawPathParams::from_request_parts(parts, &()).await.map_err(|_| invalid(name, "it is not UTF-8"))?;
    Ok(all.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_owned()).unwrap_or_default())
}

pub fn port(number: Option<i64>) -> Result<u16> {
    let port = number.and_then(|number| u16::try_from(number).ok()).filter(|port| *port > 0);
    port.ok_or_else(|| invalid("port", "it must be from 1 to 65535"))
}

pub fn check_variables(
    field: &str,
    variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
) -> Result<()> {
    for (name, value) in variables {
        check_variable(name.as_ref(), value.as_ref()).map_err(|error| invalid(field, error))?;
    }
    Ok(())
}
