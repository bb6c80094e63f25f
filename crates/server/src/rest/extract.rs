//! The parts of a request, with errors in JSON.

use arenite_node::Sandbox;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use serde::de::DeserializeOwned;

use super::error::ApiError;
use crate::app::App;
use crate::request::{self, path_parameter};

pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned> FromRequest<App> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &App) -> Result<Self, ApiError> {
        Ok(Self(request::json(request.into_body()).await?))
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<App> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self, ApiError> {
        Ok(Self(request::query(&parts.uri)?))
    }
}

/// The sandbox that the path names.
pub struct Named(pub Sandbox);

impl FromRequestParts<App> for Named {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, ApiError> {
        Ok(Self(app.node.get(&path_parameter(parts, "sandbox_id").await?)?))
    }
}

pub struct CommandId(pub String);

impl FromRequestParts<App> for CommandId {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self, ApiError> {
        Ok(Self(path_parameter(parts, "command_id").await?))
    }
}

/// Of an image, a snapshot or a context.
pub struct Name(pub String);

impl FromRequestParts<App> for Name {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self, ApiError> {
        Ok(Self(path_parameter(parts, "name").await?))
    }
}

pub struct Port(pub u16);

impl FromRequestParts<App> for Port {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self, ApiError> {
        Ok(Self(request::port(path_parameter(parts, "port").await?.parse().ok())?))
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

#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(dead_code)]
pub struct ContextPath {
    sandbox_id: String,
    /// A context's id, or a language.
    name: String,
}
