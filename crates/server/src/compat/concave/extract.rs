//! The parts of a request, with this dialect's errors.

use arenite_node::Sandbox;
use axum::extract::{FromRequest, FromRequestParts, Request};
use serde::de::DeserializeOwned;

use super::error::ApiError;
use crate::app::App;
use crate::request;

/// The sandbox that the path names.
pub struct Named(pub Sandbox);

impl FromRequestParts<App> for Named {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut axum::http::request::Parts, app: &App) -> Result<Self, ApiError> {
        Ok(Self(app.node.get(&request::path_parameter(parts, "id").await?)?))
    }
}

/// That sandbox, and the JSON body. The body is read first, or a client that is still sending it would
/// miss the error.
pub struct Call<T>(pub Sandbox, pub T);

impl<T: DeserializeOwned + Send> FromRequest<App> for Call<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &App) -> Result<Self, ApiError> {
        let (mut parts, body) = request.into_parts();
        let body = request::json(body).await;
        Ok(Self(Named::from_request_parts(&mut parts, app).await?.0, body?))
    }
}
