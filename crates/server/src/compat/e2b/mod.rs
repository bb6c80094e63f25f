//! The E2B dialect. Its control plane takes a workspace's key, and is routed here. Its [`data_plane`] takes each
//! sandbox's own tokens.

mod data_plane;
mod error;
mod extract;
mod header_rules;
mod keys;
mod listing;
mod network;
mod proxy;
mod sandboxes;
mod secrets;
mod settings;
mod size;
mod snapshots;
mod state;
mod templates;
mod views;
mod volume_content;
mod volumes;

use axum::Router;
use axum::extract::Request;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{any, delete, get, post, put};

pub(crate) use self::data_plane::intercept;
use self::error::ApiError;
pub(crate) use self::state::E2bState;
pub use self::state::LOCAL_DOMAIN;
pub use self::templates::uploads::uploaders_workspace;
use self::templates::{builds, uploads, versions};
use crate::access;

pub(crate) fn routes(e2b: E2bState) -> Router {
    let one = |action: &str| format!("/sandboxes/{{id}}{action}");
    let mut routes = Router::new()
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
        .route("/volumes", post(volumes::create).get(volumes::list))
        .route("/volumes/{id}", get(volumes::get).delete(volumes::destroy))
        .route("/secrets", post(secrets::create).get(secrets::list))
        .route("/secrets/{id}", get(secrets::get).post(secrets::update).delete(secrets::delete))
        .route("/v2/templates", get(versions::list))
        .route("/v2/templates/{id}", get(versions::get))
        .route("/templates/{id}", delete(versions::delete))
        .route("/templates/{id}/tags", get(versions::tags))
        .route("/templates/aliases/{id}", get(versions::alias))
        .route("/templates/tags", post(versions::add_tags).delete(versions::remove_tags))
        .route("/v3/templates", post(builds::request))
        .route("/templates/{id}/files/{hash}", get(uploads::upload_link))
        .route("/v2/templates/{id}/builds/{build}", post(builds::start))
        .route("/templates/{id}/builds/{build}/status", get(builds::status));
    let missing = any(async |uri: Uri| ApiError::no_route(&uri));
    let rest = [
        ("/sandboxes/{id}/{*rest}", missing.clone()),
        ("/secrets/{id}/{*rest}", missing.clone()),
        ("/templates", missing.clone()),
        ("/templates/{id}/{*rest}", missing.clone()),
        ("/v2/{*rest}", missing),
    ];
    for (path, answer) in rest {
        routes = routes.route(path, answer);
    }
    routes
        .method_not_allowed_fallback(async |method: Method, uri: Uri| {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} does not take {method}", uri.path()))
        })
        .route_layer(middleware::from_fn(authenticate))
        // The address is the secret.
        .route("/template-uploads/{id}", put(uploads::upload))
        .merge(volume_content::routes(e2b.clone()))
        .with_state(e2b)
}

async fn authenticate(request: Request, next: Next) -> Response {
    access::admit_or(request, next, ApiError::new(StatusCode::UNAUTHORIZED, access::WRONG_TOKEN)).await
}
