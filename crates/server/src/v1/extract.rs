//! The sandbox and the user that a request is for.

use arenite_common::ErrorKind;
use arenite_node::Sandbox;
use arenite_sandbox::{Account, Instance};
use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use crate::app::App;
use crate::request::{invalid, path_parameter};
use crate::rest::error::ApiError;

/// The sandbox that has the name in the path, or else that id.
pub struct Named(pub Sandbox);

impl FromRequestParts<App> for Named {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, ApiError> {
        let name = path_parameter(parts, "sandbox_id").await?;
        match app.node.get(&name) {
            Ok(sandbox) => Ok(Self(sandbox)),
            Err(_) => Ok(Self(app.node.get_by_id(&name)?)),
        }
    }
}

/// The account that a request's `user` names.
pub async fn find_user(instance: &Instance, name: &str) -> arenite_common::Result<Account> {
    match instance.account(name).await {
        // A 404 would say that the sandbox or the file is missing.
        Err(error) if error.kind == ErrorKind::NotFound => Err(invalid("user", error)),
        found => found,
    }
}
