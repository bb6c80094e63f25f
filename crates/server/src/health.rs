//! `/healthz`: whether the server can do its work.

use arenite_common::ErrorKind;
use arenite_node::Node;
use axum::Router;
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::IntoResponse;
use axum::routing::get;

pub fn routes(node: Node) -> Router {
    let check = async move || match node.check_health().await {
        Ok(()) => "ok\n".into_response(),
        // The header tells what will pass from what is broken.
        Err(error) if error.kind == ErrorKind::ShuttingDown => {
            (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, "1")], format!("{error}\n")).into_response()
        }
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")).into_response(),
    };
    Router::new().route("/healthz", get(check))
}
