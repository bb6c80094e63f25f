//! Serves documented routes: behind the token, with errors in JSON, and listed in `/openapi.json`.

use arenite_api::ErrorBody;
use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{ContentBuilder, Ref, RefOr, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;

use super::error::ApiError;
use super::listings::OpenListings;
use crate::access;
use crate::app::App;

#[derive(OpenApi)]
#[openapi(
    info(title = "Arenite", description = "Arenite's API under /arenite/v1, and the Databricks Sandbox REST routes."),
    security(("token" = [])),
    components(schemas(ErrorBody))
)]
struct Document;

/// Also answers every request that no other router of the server takes.
pub fn serve(app: App, routes: OpenApiRouter<App>) -> Router {
    let (routes, document) = OpenApiRouter::with_openapi(Document::openapi()).merge(routes).split_for_parts();
    let document = finish(document);
    routes
        .method_not_allowed_fallback(wrong_method)
        .fallback(no_route)
        .layer(Extension(OpenListings::default()))
        .layer(middleware::from_fn(authenticate))
        .route("/openapi.json", get(async move || Json(document)))
        .with_state(app)
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    let message = format!("{} does not take {method}", uri.path());
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "BAD_REQUEST", message)
}

async fn no_route(uri: Uri) -> ApiError {
    let message =
        format!("there is no route {}; this server has sandboxes only, as /openapi.json lists", uri.path());
    ApiError::new(StatusCode::NOT_FOUND, "ENDPOINT_NOT_FOUND", message)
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
