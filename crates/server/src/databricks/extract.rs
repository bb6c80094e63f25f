//! Reads the parts of a request, so that whatever is wrong with one is a 400 that names the field.

use std::time::Duration;

use arenite_engine::managed::Sandbox;
use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, RawPathParams, Request};
use axum::http::request::Parts;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;

use super::error::{ApiError, invalid};
use crate::App;

/// Twice what the kernel allows for a command's arguments and variables, to leave room for escapes.
const MAX_JSON: usize = 16 << 20;

pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned> FromRequest<App> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &App) -> Result<Self, ApiError> {
        let (mut chunks, mut bytes) = (request.into_body().into_data_stream(), Vec::new());
        while let Some(chunk) = chunks.next().await {
            bytes.extend_from_slice(&chunk.map_err(|cause| invalid("request body", cause))?);
            if bytes.len() > MAX_JSON {
                discard(Body::from_stream(chunks)).await;
                return Err(invalid("request body", "it is over 16 MiB; upload long text as a file").into());
            }
        }
        let text = match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii() {
            b"" | b"null" => b"{}",
            // Serde would also read a struct from a list of its fields.
            text if text.starts_with(b"{") => text,
            _ => return Err(invalid("request body", "it is not a JSON object").into()),
        };
        let mut json = serde_json::Deserializer::from_slice(text);
        let value = serde_path_to_error::deserialize(&mut json).map_err(|error| {
            match error.path().to_string().as_str() {
                field if error.inner().is_data() && field != "." => invalid(field, error.inner()),
                _ => invalid("request body", error.inner()),
            }
        })?;
        json.end().map_err(|cause| invalid("request body", cause))?;
        Ok(Self(value))
    }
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

pub struct Query<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<App> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self, ApiError> {
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let value = serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs));
        Ok(Self(value.map_err(|error| match error.path().to_string().as_str() {
            "." => invalid("query", error.inner()),
            field => invalid(field, error.inner()),
        })?))
    }
}

async fn path_parameter(parts: &mut Parts, app: &App, name: &str) -> Result<String, ApiError> {
    let all =
        RawPathParams::from_request_parts(parts, app).await.map_err(|_| invalid(name, "it is not UTF-8"))?;
    Ok(all.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_owned()).unwrap_or_default())
}

/// The sandbox that the path names.
pub struct Named(pub Sandbox);

impl FromRequestParts<App> for Named {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, ApiError> {
        Ok(Self(app.engine.get(&path_parameter(parts, app, "sandbox_id").await?)?))
    }
}

pub struct CommandId(pub String);

impl FromRequestParts<App> for CommandId {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, ApiError> {
        path_parameter(parts, app, "command_id").await.map(Self)
    }
}

pub struct Port(pub u16);

impl FromRequestParts<App> for Port {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, ApiError> {
        let port = path_parameter(parts, app, "port").await?.parse().ok().filter(|port| *port > 0);
        Ok(Self(port.ok_or_else(|| invalid("port", "it must be from 1 to 65535"))?))
    }
}

/// Path parameters, for the OpenAPI document.
#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(dead_code)]
pub struct SandboxPath {
    sandbox_id: String,
}

#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(dead_code)]
pub struct CommandPath {
    sandbox_id: String,
    command_id: String,
}
