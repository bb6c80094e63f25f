//! Answers that stream, as one JSON value a line.

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};
use serde::Serialize;

pub fn respond(values: impl Stream<Item: Serialize> + Send + 'static) -> Response {
    let lines = values.map(|value| serde_json::to_string(&value).map(|line| line + "\n"));
    ([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response()
}
