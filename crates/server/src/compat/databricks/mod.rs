//! The Databricks Sandbox dialect.

pub(crate) mod commands;
pub(crate) mod files;
pub(crate) mod ports;
mod resends;
pub(crate) mod sandboxes;
mod streaming;
pub mod wire;

use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{ContentBuilder, Ref, RefOr, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;

pub(crate) use self::sandboxes::USER;
use crate::rest::error::{self, ApiError};
use crate::{App, access, v1};

#[derive(OpenApi)]
#[openapi(
    info(title = "Arenite", description = "The Databricks Sandbox REST routes, and Arenite's additions under /arenite/v1."),
    security(("token" = [])),
    components(schemas(error::ErrorBody))
)]
struct Document;

pub fn routes(app: App) -> Router {
    let documented = OpenApiRouter::with_openapi(Document::openapi());
    let parts = [sandboxes::routes(), commands::routes(), files::routes(), ports::routes(), v1::routes()];
    let (routes, document) = parts.into_iter().fold(documented, OpenApiRouter::merge).split_for_parts();
    let document = finish(document);
    routes
        .route_service("/databricks.sandbox.SandboxService/{method}", streaming::service(app.clone()))
        .method_not_allowed_fallback(async |method: Method, uri: Uri| {
            ApiError::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "BAD_REQUEST",
                format!("{} does not take {method}", uri.path()),
            )
        })
        .fallback(async |uri: Uri| {
            let message = format!(
                "there is no route {}; this server has sandboxes only, as /openapi.json lists",
                uri.path()
            );
            ApiError::new(StatusCode::NOT_FOUND, "ENDPOINT_NOT_FOUND", message)
        })
        .layer(middleware::from_fn(authenticate))
        // The SDK asks this first, with no token, and is content with an empty answer.
        .route("/.well-known/databricks-config", get(async || Json(serde_json::json!({}))))
        .route("/openapi.json", get(async move || Json(document)))
        .with_state(app)
}

/// Adds what holds for every operation: the token, and the form of an error.
fn finish(mut document: utoipa::openapi::OpenApi) -> utoipa::openapi::OpenApi {
    let components = document.components.get_or_insert_default();
    components.add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    let body = ContentBuilder::new().schema(Some(Ref::from_schema_name("ErrorBody"))).build();
    let error = ResponseBuilder::new().description("An error").content("application/json", body).build();
    for item in document.paths.paths.values_mut() {
        for operation in [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete]
            .into_iter()
            .flatten()
        {
            for (status, response) in &mut operation.responses.responses {
                if let (RefOr::T(response), Ok(status)) = (response, status.parse::<StatusCode>())
                    && response.description.is_empty()
                {
                    response.description = status.canonical_reason().unwrap_or_default().into();
                }
            }
            operation.responses.responses.insert("default".into(), error.clone().into());
        }
    }
    document
}

async fn authenticate(request: Request, next: Next) -> Response {
    if access::is_admitted(&request) {
        return next.run(request).await;
    }
    let message = access::WRONG_TOKEN;
    if request
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
    {
        const UNAUTHENTICATED: &str = "16";
        return [
            ("content-type", "application/grpc"),
            ("grpc-status", UNAUTHENTICATED),
            ("grpc-message", message),
        ]
        .into_response();
    }
    crate::request::discard(request.into_body()).await;
    ApiError::new(StatusCode::UNAUTHORIZED, "UNAUTHENTICATED", message).into_response()
}
