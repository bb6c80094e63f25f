//! How the SDKs send a synchronous command again, and how it is answered so that it runs only once.

use arenite_node::PendingAnswer;
use axum::body::{Body, HttpBody};
use axum::http::HeaderMap;
use axum::http::header::{CONTENT_LENGTH, USER_AGENT};
use axum::response::Response;
use futures_util::{StreamExt, stream};
use ring::digest::{Context, SHA256};

use crate::request::header;

/// Before this minor version, the Python SDK also resends a POST whose answer takes too long.
const FIRST_PATIENT_PYTHON_SDK: u32 = 163;

/// A resend has the same body and the same `User-Agent`, and nothing else to know it by.
pub fn fingerprint(sandbox_id: &str, headers: &HeaderMap, body: &[u8]) -> String {
    let mut digest = Context::new(&SHA256);
    for part in [sandbox_id.as_bytes(), header(headers, USER_AGENT.as_str()).as_bytes(), body] {
        digest.update(part);
        digest.update(b"\0");
    }
    digest.finish().as_ref()[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn follows_a_timeout(headers: &HeaderMap) -> bool {
    let Some((_, version)) = header(headers, USER_AGENT.as_str()).split_once("databricks-sdk-py/0.") else {
        return false;
    };
    let minor = version.split('.').next().and_then(|minor| minor.parse::<u32>().ok());
    minor.is_some_and(|minor| minor < FIRST_PATIENT_PYTHON_SDK)
}

/// Sends the head, then marks the command as answered, and then sends the body. The SDK does not resend
/// once it has a head, and cannot go on to an equal command until it has the body. So whenever the server crashes,
/// neither request is taken for the other.
pub fn deliver(response: Response, pending: PendingAnswer) -> Response {
    let (mut head, body) = response.into_parts();
    if let Some(len) = body.size_hint().exact() {
        head.headers.insert(CONTENT_LENGTH, len.into());
    }
    let after_the_head = async move {
        // The connection is flushed when its body is not ready.
        tokio::task::yield_now().await;
        pending.answered();
        body.into_data_stream()
    };
    Response::from_parts(head, Body::from_stream(stream::once(after_the_head).flatten()))
}
