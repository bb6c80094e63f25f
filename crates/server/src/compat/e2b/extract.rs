//! The parts of a request's path, with this dialect's errors.

use arenite_node::Sandbox;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use super::error::ApiError;
use super::state::E2bState;
use crate::request::path_parameter;

/// The path's `id`.
pub struct Id(pub String);

impl FromRequestParts<E2bState> for Id {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &E2bState) -> Result<Self, ApiError> {
        Ok(Self(path_parameter(parts, "id").await?))
    }
}

/// The path's `build`.
pub struct BuildId(pub String);

impl FromRequestParts<E2bState> for BuildId {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &E2bState) -> Result<Self, ApiError> {
        Ok(Self(path_parameter(parts, "build").await?))
    }
}

/// The sandbox that the path gives the id or the name of.
pub struct Named(pub Sandbox);

impl FromRequestParts<E2bState> for Named {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, e2b: &E2bState) -> Result<Self, ApiError> {
        let id = path_parameter(parts, "id").await?;
        if let Ok(sandbox) = e2b.node.get_by_id(&id) {
            return Ok(Self(sandbox));
        }
        // The lookup by id also leaves out a sandbox that is being deleted.
        let by_name = e2b.node.get(&id)?;
        Ok(Self(e2b.node.get_by_id(&by_name.record().id)?))
    }
}
