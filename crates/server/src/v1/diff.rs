//! The patch of a sandbox's project.

use std::fs::File;
use std::io::{self, Read};

use arenite_api::{PATCH_COMPLETE_HEADER, PATCH_WARNING_HEADER};
use arenite_node::Patch;
use axum::body::Body;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{AppendHeaders, IntoResponse, Response};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::Named;
use crate::app::App;
use crate::rest::error::ApiResult;
use crate::rest::extract::SandboxPath;

const CHUNK: u64 = 256 << 10;

/// Of a warning, in characters. Clients limit the size of a header.
const LONGEST_WARNING: usize = 1000;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(diff))
}

/// Get what a sandbox has changed in its project, as a patch for `git apply`; it is not started for that
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}/diff",
    params(SandboxPath),
    responses((
        status = OK,
        body = String,
        content_type = "application/octet-stream",
        headers(
            ("Arenite-Patch-Complete" = bool, description = "False if it fails to make one of the changes"),
            ("Arenite-Patch-Warning" = String, description = "One for each warning, as a JSON string")
        )
    ))
)]
async fn diff(Named(sandbox): Named) -> ApiResult<Response> {
    let Patch { file, len, warnings, is_incomplete } = sandbox.diff(false).await?;
    let headers = [(CONTENT_TYPE, "application/octet-stream".into()), (CONTENT_LENGTH, len.to_string())];
    let mut own_headers = vec![(PATCH_COMPLETE_HEADER, (!is_incomplete).to_string())];
    own_headers
        .extend(warnings.iter().map(|warning| (PATCH_WARNING_HEADER, ascii_json(&shortened(warning)))));
    let body = Body::from_stream(futures_util::stream::try_unfold(file, next_chunk));
    Ok((headers, AppendHeaders(own_headers), body).into_response())
}

async fn next_chunk(file: File) -> io::Result<Option<(Vec<u8>, File)>> {
    let read = tokio::task::spawn_blocking(move || {
        let mut chunk = Vec::new();
        (&file).take(CHUNK).read_to_end(&mut chunk)?;
        Ok(if chunk.is_empty() { None } else { Some((chunk, file)) })
    });
    read.await?
}

/// A warning begins with names, and ends with the reason.
fn shortened(warning: &str) -> String {
    let characters: Vec<char> = warning.chars().collect();
    if characters.len() <= LONGEST_WARNING {
        return warning.into();
    }
    let (start, end) =
        (&characters[..LONGEST_WARNING / 2], &characters[characters.len() - LONGEST_WARNING / 2..]);
    format!("{}...{}", String::from_iter(start), String::from_iter(end))
}

/// A JSON string that fits in a header.
fn ascii_json(text: &str) -> String {
    let mut json = String::from('"');
    for unit in text.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ (b'"' | b'\\')) => json.extend(['\\', byte.into()]),
            Ok(byte @ b' '..=b'~') => json.push(byte.into()),
            _ => json += &format!("\\u{unit:04x}"),
        }
    }
    json + "\""
}
