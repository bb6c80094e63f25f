//! The E2B dialect. It has two planes: one for a workspace's key, which is routed here, and one for each
//! sandbox's own tokens, in [`inside`].

mod error;
mod inside;
mod keys;
mod listing;
mod network;
mod note;
mod sandboxes;
mod snapshots;
mod templates;
mod views;

use std::ops::Deref;
use std::sync::Arc;

use arenite_node::Sandbox;
use axum::Router;
use axum::extract::{FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{any, delete, get, post, put};

use self::error::{ApiError, unsupported};
pub(crate) use self::inside::divert;
use self::keys::Keys;
use self::templates::{builds, catalogue};
use crate::{App, Shared, access, request};

/// Where the operator has named no domain. Clients take no wildcard certificate for `localhost` itself.
pub const LOCAL_DOMAIN: &str = "e2b.localhost";

#[derive(Clone)]
pub(crate) struct Dialect {
    app: App,
    keys: Arc<Keys>,
    builds: Arc<builds::Builds>,
    watchers: Arc<inside::Watchers>,
}

impl Deref for Dialect {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.app
    }
}

impl Dialect {
    pub fn new(app: App, owners_token: &str) -> Self {
        Self {
            keys: Keys::new(owners_token, app.node.clone()).into(),
            app,
            builds: Arc::default(),
            watchers: Arc::default(),
        }
    }

    /// For a workspace. What goes by a sandbox's id is shared, since [`divert`] serves them all.
    pub fn for_app(&self, app: App) -> Self {
        Self { app, builds: Arc::default(), ..self.clone() }
    }

    pub fn routes(&self) -> Router {
        let one = |action: &str| format!("/sandboxes/{{id}}{action}");
        let routes = Router::new()
            .route("/sandboxes", post(sandboxes::create).get(listing::running))
            .route("/v2/sandboxes", post(sandboxes::create).get(listing::list))
            .route(&one(""), get(sandboxes::get).delete(sandboxes::kill))
            .route(&one("/connect"), post(sandboxes::connect))
            .route(&one("/resume"), post(sandboxes::connect))
            .route("/v2/sandboxes/{id}/connect", post(sandboxes::connect))
            .route(&one("/timeout"), post(sandboxes::set_timeout))
            .route(&one("/pause"), post(sandboxes::pause))
            .route(&one("/paused-retention"), put(sandboxes::set_retention))
            .route(&one("/network"), put(network::replace))
            .route(&one("/metrics"), get(views::metrics))
            .route(&one("/snapshots"), post(snapshots::create))
            .route(&one("/fork"), post(snapshots::fork))
            .route("/snapshots", get(snapshots::list))
            .route("/v2/templates", get(catalogue::list))
            .route("/v2/templates/{id}", get(catalogue::get))
            .route("/templates/{id}", delete(catalogue::delete))
            .route("/templates/{id}/tags", get(catalogue::tags))
            .route("/templates/aliases/{id}", get(catalogue::alias))
            .route("/templates/tags", post(catalogue::assign).delete(catalogue::withdraw))
            .route("/v3/templates", post(builds::request))
            .route("/templates/{id}/files/{hash}", get(builds::upload_link))
            .route("/v2/templates/{id}/builds/{build}", post(builds::start))
            .route("/templates/{id}/builds/{build}/status", get(builds::status));
        let volumes = any(async || unsupported("volumes", "keep files in a snapshot or a template"));
        let secrets = any(async || unsupported("secrets", "pass what the sandbox needs in `envs`"));
        let missing = any(async |uri: Uri| ApiError::no_route(&uri));
        let rest = [
            ("/volumes", volumes.clone()),
            ("/volumes/{*rest}", volumes.clone()),
            ("/volumecontent/{*rest}", volumes),
            ("/secrets", secrets.clone()),
            ("/secrets/{*rest}", secrets),
            ("/sandboxes/{id}/{*rest}", missing.clone()),
            ("/templates", missing.clone()),
            ("/templates/{id}/{*rest}", missing.clone()),
            ("/v2/{*rest}", missing),
        ];
        rest.into_iter()
            .fold(routes, |routes, (path, answer)| routes.route(path, answer))
            .method_not_allowed_fallback(async |method: Method, uri: Uri| {
                ApiError::new(
                    StatusCode::METHOD_NOT_ALLOWED,
                    format!("{} does not take {method}", uri.path()),
                )
            })
            .route_layer(middleware::from_fn(authenticate))
            // The address is the secret.
            .route("/template-uploads/{id}", put(builds::upload))
            .with_state(self.clone())
    }
}

async fn authenticate(request: Request, next: Next) -> Response {
    access::admit_or(request, next, ApiError::new(StatusCode::UNAUTHORIZED, access::WRONG_TOKEN)).await
}

/// An upload bears no token, so its address names its workspace.
pub fn uploaders_workspace(uri: &Uri) -> Option<&str> {
    Some(uri.path().strip_prefix("/template-uploads/")?.split_once('.')?.0)
}

/// The path's `id`.
struct Id(String);

impl FromRequestParts<Dialect> for Id {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &Dialect) -> Result<Self, ApiError> {
        Ok(Self(request::path_parameter(parts, "id").await?))
    }
}

/// The sandbox that the path gives the id or the name of.
struct Named(Sandbox);

impl FromRequestParts<Dialect> for Named {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, dialect: &Dialect) -> Result<Self, ApiError> {
        let id = request::path_parameter(parts, "id").await?;
        let by_name = |_| dialect.node.get_by_id(&dialect.node.get(&id)?.record().id);
        Ok(Self(dialect.node.get_by_id(&id).or_else(by_name)?))
    }
}
