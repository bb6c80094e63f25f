//! Small files in JSON, and files of any size as streams.

use arenite_sandbox::WriteOptions;
use axum::Json;
use axum::body::Body;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::stream;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{ApiError, ApiResult};
use super::extract::{Call, Named};
use crate::multipart::{self, Form, Stop};
use crate::request::{self, invalid};
use crate::transfer;

const LARGEST_IN_JSON: u64 = 4 << 20;

/// The SDK uses this whatever the file holds.
const SDK_BOUNDARY: &str = "concave-boundary";

#[derive(Deserialize)]
pub struct Target {
    path: Option<String>,
    overwrite: Option<bool>,
    content: Option<String>,
}

impl Target {
    fn options(&self) -> WriteOptions {
        WriteOptions { overwrite: self.overwrite.unwrap_or(false), mode: None, modified: None }
    }
}

pub async fn read(Call(sandbox, target): Call<Target>) -> ApiResult<Json<Value>> {
    let path = transfer::absolute("path", target.path)?;
    let content = async {
        let (mut files, _session) = transfer::open(&sandbox).await?;
        files.open(&path).await?;
        files.load(LARGEST_IN_JSON).await
    };
    let content = content.await.map_err(ApiError::of_file)?.ok_or_else(|| {
        ApiError::coded(
            StatusCode::PAYLOAD_TOO_LARGE,
            "FILE_TOO_LARGE",
            format!("{path:?} is over 4 MiB; use `download`"),
        )
    })?;
    // The SDK raises on an empty string, and this decodes to nothing.
    let encoded = if content.is_empty() { "\n".into() } else { STANDARD.encode(&content) };
    Ok(Json(json!({"path": path, "size": content.len(), "content": encoded})))
}

pub async fn write(sandbox: ApiResult<Named>, body: Body) -> ApiResult<Json<Value>> {
    let too_large = || {
        ApiError::coded(
            StatusCode::PAYLOAD_TOO_LARGE,
            "CONTENT_TOO_LARGE",
            "the content is over 4 MiB; use `upload`",
        )
    };
    let body = request::read(body).await?.ok_or_else(too_large)?;
    let Named(sandbox) = sandbox?;
    let target: Target = request::parse_json(&body)?;
    let encoded = target.content.as_ref().ok_or_else(|| invalid("content", "it is missing"))?;
    let content = STANDARD
        .decode(encoded.replace(['\r', '\n'], ""))
        .map_err(|_| invalid("content", "it is not base64"))?;
    if content.len() as u64 > LARGEST_IN_JSON {
        return Err(too_large());
    }
    let options = target.options();
    let content = stream::iter([Ok(content.into())]);
    transfer::store(&sandbox, target.path, options, content).await.map_err(ApiError::of_file)?;
    Ok(Json(json!({"success": true})))
}

pub async fn upload(
    sandbox: ApiResult<Named>,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<Json<Value>> {
    let mut body = body.into_data_stream();
    let stored = async {
        let Named(sandbox) = sandbox?;
        let target: Target = request::query(&uri)?;
        let boundary = headers.get(CONTENT_TYPE).and_then(|kind| multipart::boundary(kind.to_str().ok()?));
        let boundary = boundary.ok_or_else(|| {
            let message = "send multipart/form-data, with a part named \"file\"";
            ApiError::coded(StatusCode::UNSUPPORTED_MEDIA_TYPE, "UNSUPPORTED_MEDIA_TYPE", message)
        })?;
        let stop = if boundary == SDK_BOUNDARY { Stop::AtLastBoundary } else { Stop::AtBoundary };
        let options = target.options();
        let content = Form::new(transfer::chunks(&mut body), boundary, stop).only("file");
        transfer::store(&sandbox, target.path, options, content).await.map_err(ApiError::of_file)
    }
    .await;
    if stored.is_err() {
        transfer::drain(body).await;
    }
    stored.map(|_| Json(json!({"success": true})))
}

pub async fn download(Named(sandbox): Named, uri: Uri) -> ApiResult<Response> {
    let path = transfer::absolute("path", request::query::<Target>(&uri)?.path)?;
    let content = async {
        let (mut files, session) = transfer::open(&sandbox).await?;
        let size = files.open(&path).await?.size;
        transfer::whole(files, session, size).await
    };
    let (len, body) = content.await.map_err(ApiError::of_file)?;
    Ok(([(CONTENT_TYPE, "application/octet-stream".into()), (CONTENT_LENGTH, len.to_string())], body)
        .into_response())
}
