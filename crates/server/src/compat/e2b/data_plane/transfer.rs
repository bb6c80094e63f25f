//! Downloads and writer.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use arenite_common::Result;
use arenite_node::Session;
use arenite_sandbox::{Account, Files};
use axum::body::BodyDataStream;
use axum::extract::Request;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::json;

use super::entries::{self, JsonArray};
use crate::compat::e2b::error::{ApiError, ApiResult};
use crate::multipart::{self, Form, Stop};
use crate::request::{self, header, invalid};
use crate::transfer;

const MOST_METADATA: usize = 4096;
const MOST_FILES: usize = 100_000;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Target {
    path: String,
    username: String,
    signature: String,
}

pub async fn serve(session: Session, request: Request) -> ApiResult<Response> {
    let (parts, body) = request.into_parts();
    let mut body = body.into_data_stream();
    let answer = async {
        let target: Target = request::query(&parts.uri)?;
        // A signature covers the query alone.
        let headers = if target.signature.is_empty() { &parts.headers } else { &HeaderMap::new() };
        let user = super::auth::account(&session, &target.username, headers).await?;
        match parts.method {
            Method::GET | Method::HEAD => {
                download(session, &user, &target.path).await.map_err(ApiError::of_file)
            }
            Method::POST => {
                let stored = upload(&session, &user, &target.path, &parts.headers, &mut body).await;
                let entries = stored.map_err(ApiError::of_file)?.finish();
                Ok(([(CONTENT_TYPE, "application/json")], entries).into_response())
            }
            _ => Err(ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "/files takes GET and POST")),
        }
    };
    let answer = answer.await;
    transfer::drain(body).await;
    answer
}

async fn download(session: Session, user: &Account, path: &str) -> Result<Response> {
    let mut files = session.files_for(user).await?;
    let size = files.open(&entries::resolve(&session, user, path)?).await?.size;
    let (len, body) = transfer::whole(files, session, size).await?;
    // This is the API's origin, where no page of a sandbox's may be shown.
    let headers = [(CONTENT_TYPE, "application/octet-stream"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, [(CONTENT_LENGTH, len)], body).into_response())
}

fn metadata(headers: &HeaderMap) -> Result<BTreeMap<String, String>> {
    let named =
        headers.iter().filter_map(|(name, value)| Some((name.as_str().strip_prefix("x-metadata-")?, value)));
    let all: BTreeMap<String, String> =
        named.map(|(name, value)| (name.into(), String::from_utf8_lossy(value.as_bytes()).into())).collect();
    let bytes: usize = all.iter().map(|(name, value)| name.len() + value.len()).sum();
    if bytes > MOST_METADATA || all.keys().any(|name| name.is_empty() || name.len() > 246) {
        return Err(invalid("metadata", "give at most 4,096 bytes, and names of 1 to 246"));
    }
    Ok(all)
}

struct FileWriter {
    files: Files,
    metadata: BTreeMap<String, String>,
    paths: BTreeSet<PathBuf>,
    views: JsonArray,
}

impl FileWriter {
    async fn begin(&mut self, path: PathBuf) -> Result<()> {
        if !self.paths.insert(path.clone()) || self.paths.len() > MOST_FILES {
            return Err(invalid(
                "request body",
                format_args!("it has {path:?} twice, or over {MOST_FILES} files"),
            ));
        }
        let mut view = json!({"name": entries::name(&path), "type": "file", "path": path.to_string_lossy()});
        if !self.metadata.is_empty() {
            view["metadata"] = json!(self.metadata);
        }
        self.views.push(&view);
        self.files.overwrite(&path, self.metadata.clone().into_iter().collect()).await
    }
}

async fn upload(
    session: &Session,
    user: &Account,
    path: &str,
    headers: &HeaderMap,
    body: &mut BodyDataStream,
) -> Result<JsonArray> {
    let mut content = transfer::decoded(headers, body)?;
    let metadata = metadata(headers)?;
    let files = entries::open(session, user).await?;
    let mut writer = FileWriter { files, metadata, paths: BTreeSet::new(), views: JsonArray::bare() };
    let kind = header(headers, CONTENT_TYPE.as_str());
    let Some(boundary) = multipart::boundary(kind) else {
        if kind.to_ascii_lowercase().starts_with("multipart/") {
            return Err(invalid(
                "Content-Type",
                "send multipart/form-data with its boundary, or the file alone",
            ));
        }
        writer.begin(entries::resolve_named(session, user, path)?).await?;
        while let Some(chunk) = content.next().await {
            writer.files.append(&chunk?).await?;
        }
        writer.files.commit().await?;
        return Ok(writer.views);
    };
    let mut form = Form::new(content, boundary, Stop::AtBoundary);
    while let Some(head) = form.next_part().await? {
        if head.field == "file" {
            let path = if path.is_empty() { head.file_name.as_deref().unwrap_or_default() } else { path };
            writer.begin(entries::resolve_named(session, user, path)?).await?;
            while let Some(chunk) = form.chunk().await? {
                writer.files.append(&chunk).await?;
            }
            writer.files.commit().await?;
        }
    }
    Ok(writer.views)
}
