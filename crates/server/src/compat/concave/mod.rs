//! The Concave dialect. What it calls a sandbox's id is the node's name for it.

mod commands;
mod error;
mod extract;
mod files;
mod lines;
mod listing;
mod sandboxes;

use axum::Router;
use axum::extract::Request;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{any, delete, get, post, put};

use self::error::ApiError;
use crate::access;
use crate::app::App;

pub fn routes(app: App) -> Router {
    let one = |action: &str| format!("/api/v1/sandboxes/{{id}}{action}");
    Router::new()
        .route("/api/v1/sandboxes", put(sandboxes::create).get(listing::list))
        .route(&one(""), get(sandboxes::get).delete(sandboxes::delete))
        .route(&one("/pause"), post(sandboxes::pause))
        .route(&one("/resume"), post(sandboxes::resume))
        .route(&one("/ping"), get(sandboxes::ping))
        .route(&one("/uptime"), get(sandboxes::uptime))
        .route(&one("/publish"), post(sandboxes::publish))
        .route(&one("/unpublish"), delete(sandboxes::unpublish))
        .route(&one("/exec"), post(commands::plain::<commands::Shell>))
        .route(&one("/run"), post(commands::plain::<commands::Code>))
        .route(&one("/execute_stream"), post(commands::streamed::<commands::Shell>))
        .route(&one("/run_stream"), post(commands::streamed::<commands::Code>))
        .route(&one("/read_file"), post(files::read))
        .route(&one("/write_file"), post(files::write))
        .route(&one("/files"), put(files::upload).get(files::download))
        .route(
            "/api/v1/{*rest}",
            any(async |uri: Uri| {
                ApiError::new(StatusCode::NOT_FOUND, format!("there is no route {}", uri.path()))
            }),
        )
        .method_not_allowed_fallback(async |method: Method, uri: Uri| {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} does not take {method}", uri.path()))
        })
        .route_layer(middleware::from_fn(authenticate))
        .with_state(app)
}

async fn authenticate(request: Request, next: Next) -> Response {
    access::admit_or(request, next, ApiError::new(StatusCode::UNAUTHORIZED, access::WRONG_TOKEN)).await
}
