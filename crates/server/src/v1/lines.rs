//! Answers that stream, as one JSON value a line.

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};
use serde::Serialize;

pub type Line = serde_json::Result<Vec<u8>>;

pub fn line(value: &impl Serialize) -> Line {
    serde_json::to_string(value).map(|line| (line + "\n").into())
}

pub fn respond(values: impl Stream<Item: Serialize> + Send + 'static) -> Response {
    respond_with(values.map(|value| line(&value)))
}

pub fn respond_with(lines: impl Stream<Item = Line> + Send + 'static) -> Response {
    ([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response()
}
