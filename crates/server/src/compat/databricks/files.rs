//! The file routes.

use std::path::{Path, PathBuf};

use arenite_engine::managed::Sandbox;
use arenite_engine::{ErrorKind, FileInfo, FileKind, WriteOptions};
use axum::body::Body;
use axum::http::header::{
    ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG, IF_NONE_MATCH, LAST_MODIFIED,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::wire::{self, Empty, SandboxFileInfo, SandboxFileType};
use crate::App;
use crate::request::invalid;
use crate::rest::conditions::{Answer, Conditions, Version};
use crate::rest::error::{ApiError, ApiResult};
use crate::rest::extract::{JsonBody, Named, Query, SandboxPath};
use crate::rest::listings::OpenListings;
use crate::rest::paging::{self, Paging};
use crate::transfer::{self, absolute, open};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create_directory))
        .routes(routes!(list_directory_contents))
        .routes(routes!(get_metadata))
        .routes(routes!(rename_path))
        .routes(routes!(delete_path))
        .routes(routes!(upload_file, download_file))
        .layer(Extension(OpenListings::default()))
}

fn view(path: &Path, info: FileInfo) -> SandboxFileInfo {
    let path: PathBuf = path.components().collect();
    SandboxFileInfo {
        name: path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned(),
        path: path.to_string_lossy().into_owned(),
        file_type: match info.kind() {
            FileKind::File => SandboxFileType::File,
            FileKind::Folder => SandboxFileType::Directory,
            FileKind::Symlink => SandboxFileType::Symlink,
            FileKind::Other => SandboxFileType::Other,
        },
        size: info.size.min(i64::MAX as u64),
        mode: info.mode & 0o7777,
        permissions: info.permissions(),
        modify_time: wire::write_file_time(info.modified),
        symlink_target: info.link_target.map(|target| String::from_utf8_lossy(&target).into_owned()),
        owner: info.owner,
        group: info.group,
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct PathQuery {
    #[param(required = true)]
    path: Option<String>,
}

/// Make a folder, and by default its parents
#[utoipa::path(
    post,
    path = "/api/2.0/sandbox-files/sandboxes/{sandbox_id}/directories:make",
    params(SandboxPath),
    request_body = wire::CreateDirectoryRequest,
    responses((status = OK, body = Empty))
)]
async fn create_directory(
    Named(sandbox): Named,
    JsonBody(request): JsonBody<wire::CreateDirectoryRequest>,
) -> ApiResult<Json<Empty>> {
    let path = absolute("path", request.path)?;
    open(&sandbox).await?.0.make_dir(&path, request.parents.unwrap_or(true)).await?;
    Ok(Json(Empty {}))
}

/// List a folder, by name
#[utoipa::path(
    get,
    path = "/api/2.0/sandbox-files/sandboxes/{sandbox_id}/directory-entries",
    params(SandboxPath, PathQuery, Paging),
    responses((status = OK, body = wire::ListDirectoryContentsResponse))
)]
async fn list_directory_contents(
    Extension(listings): Extension<OpenListings>,
    Named(sandbox): Named,
    Query(query): Query<PathQuery>,
    Query(paging): Query<Paging>,
) -> ApiResult<Json<wire::ListDirectoryContentsResponse>> {
    let (path, size) = (absolute("path", query.path)?, paging.size(1000, 1000)?);
    let listing = format!("{} {}", sandbox.record().id, path.display());
    let after = paging.cursor(&listing, Some)?.unwrap_or_default();
    let session = sandbox.enter().await?;
    let mut listed = None;
    if let Some(mut files) = paging.page_token.and_then(|token| listings.take(&token)) {
        // The worker is gone if the sandbox has been restarted since the last page.
        listed = files.list(&path, &after, size + 1).await.ok().map(|entries| (files, entries));
    }
    let (files, mut entries) = match listed {
        Some(listed) => listed,
        None => {
            let mut files = session.files().await?;
            let entries = files.list(&path, &after, size + 1).await?;
            (files, entries)
        }
    };
    let next_page_token =
        (entries.len() > size as usize).then(|| paging::token(&listing, &entries[size as usize - 1].name));
    // Many callers want only the first page.
    if let Some(token) = &next_page_token
        && !after.is_empty()
    {
        listings.keep(token.clone(), files);
    }
    entries.truncate(size as usize);
    let contents = entries
        .into_iter()
        .map(|info| view(&path.join(&*String::from_utf8_lossy(&info.name)), info))
        .collect();
    Ok(Json(wire::ListDirectoryContentsResponse { contents, next_page_token }))
}

/// Describe a path, without following its last link
#[utoipa::path(
    get,
    path = "/api/2.0/sandbox-files/sandboxes/{sandbox_id}/paths:describe",
    params(SandboxPath, PathQuery),
    responses((status = OK, body = wire::GetMetadataResponse))
)]
async fn get_metadata(
    Named(sandbox): Named,
    Query(query): Query<PathQuery>,
) -> ApiResult<Json<wire::GetMetadataResponse>> {
    let path = absolute("path", query.path)?;
    Ok(Json(wire::GetMetadataResponse { file: view(&path, open(&sandbox).await?.0.describe(&path).await?) }))
}

/// Rename a path to one that does not exist
#[utoipa::path(
    post,
    path = "/api/2.0/sandbox-files/sandboxes/{sandbox_id}/paths:rename",
    params(SandboxPath),
    request_body = wire::RenamePathRequest,
    responses((status = OK, body = Empty))
)]
async fn rename_path(
    Named(sandbox): Named,
    JsonBody(request): JsonBody<wire::RenamePathRequest>,
) -> ApiResult<Json<Empty>> {
    let (source, destination) =
        (absolute("source", request.source)?, absolute("destination", request.destination)?);
    open(&sandbox).await?.0.rename(&source, &destination, false).await?;
    Ok(Json(Empty {}))
}

/// Remove a path, if it exists
#[utoipa::path(
    post,
    path = "/api/2.0/sandbox-files/sandboxes/{sandbox_id}/paths:remove",
    params(SandboxPath),
    request_body = wire::DeletePathRequest,
    responses((status = OK, body = Empty))
)]
async fn delete_path(
    Named(sandbox): Named,
    JsonBody(request): JsonBody<wire::DeletePathRequest>,
) -> ApiResult<Json<Empty>> {
    let path = absolute("path", request.path)?;
    if path.file_name().is_none() {
        Err(invalid("path", "it must end with the name of what to remove"))?;
    }
    // With a last slash, a link would stand for the folder that it points to.
    let path: PathBuf = path.components().collect();
    open(&sandbox).await?.0.remove(&path, request.recursive.unwrap_or(false)).await?;
    Ok(Json(Empty {}))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct UploadQuery {
    #[param(required = true)]
    path: Option<String>,
    /// True by default. False is the same as `If-None-Match: *`.
    overwrite: Option<bool>,
}

/// Write a file, whole or not at all, and make its parents
#[utoipa::path(
    put,
    path = "/api/2.0/sandbox-files/sandboxes/{sandbox_id}/content",
    params(SandboxPath, UploadQuery),
    request_body(content = String, content_type = "application/octet-stream"),
    responses(
        (status = CREATED, description = "A new file"),
        (status = NO_CONTENT, description = "A file was replaced")
    )
)]
async fn upload_file(
    sandbox: ApiResult<Named>,
    query: ApiResult<Query<UploadQuery>>,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<StatusCode> {
    let target = query.and_then(|Query(query)| {
        let overwrite = match (query.overwrite, headers.get(IF_NONE_MATCH)) {
            (None | Some(false), Some(tags)) if tags == "*" => false,
            (_, Some(_)) => Err(invalid(
                "overwrite",
                "it conflicts with If-None-Match, which here can only be * and means false",
            ))?,
            (overwrite, None) => overwrite.unwrap_or(true),
        };
        Ok((sandbox?.0, query.path, WriteOptions { overwrite, mode: None, modified: None }))
    });
    upload(target, body).await
}

/// Reads the whole body even after a failure. A client that is cut off while it sends sees no answer,
/// and tries again for minutes.
pub async fn upload(
    target: ApiResult<(Sandbox, Option<String>, WriteOptions)>,
    body: Body,
) -> ApiResult<StatusCode> {
    let mut chunks = body.into_data_stream();
    let outcome = match target {
        Ok((sandbox, path, options)) => {
            transfer::store(&sandbox, path, options, transfer::chunks(&mut chunks)).await.map_err(|error| {
                match error.kind {
                    ErrorKind::AlreadyExists => {
                        ApiError::from(error).with_status(StatusCode::PRECONDITION_FAILED)
                    }
                    _ => error.into(),
                }
            })
        }
        Err(error) => Err(error),
    };
    if outcome.is_err() {
        transfer::drain(chunks).await;
    }
    Ok(if outcome? { StatusCode::NO_CONTENT } else { StatusCode::CREATED })
}

/// Read a file, or one range of it, following links
#[utoipa::path(
    get,
    path = "/api/2.0/sandbox-files/sandboxes/{sandbox_id}/content",
    params(SandboxPath, PathQuery, Conditions),
    responses(
        (status = OK, body = String, content_type = "application/octet-stream"),
        (status = PARTIAL_CONTENT, body = String, content_type = "application/octet-stream"),
        (status = NOT_MODIFIED)
    )
)]
async fn download_file(
    Named(sandbox): Named,
    Query(query): Query<PathQuery>,
    Query(conditions): Query<Conditions>,
    headers: HeaderMap,
) -> ApiResult<Response> {
    let (path, conditions) = (absolute("path", query.path)?, conditions.with_headers(&headers)?);
    let (mut files, session) = open(&sandbox).await?;
    let version = Version::of(&files.open(&path).await?);
    let size = version.size;
    let validators = (
        [(ETAG, version.tag.clone())],
        version.modified.map(|time| [(LAST_MODIFIED, httpdate::fmt_http_date(time))]),
    );
    let (status, range, first, len) = match conditions.answer(&version)? {
        Answer::Whole => (StatusCode::OK, None, 0, size),
        Answer::Part(first, last) => (
            StatusCode::PARTIAL_CONTENT,
            Some([(CONTENT_RANGE, format!("bytes {first}-{last}/{size}"))]),
            first,
            last - first + 1,
        ),
        Answer::NotModified => return Ok((StatusCode::NOT_MODIFIED, validators, ()).into_response()),
        Answer::Failed(field) => {
            return Err(ApiError::new(
                StatusCode::PRECONDITION_FAILED,
                "FAILED_PRECONDITION",
                format!("{path:?} does not meet {field}"),
            ));
        }
        Answer::Unsatisfiable => {
            let error = ApiError::new(
                StatusCode::RANGE_NOT_SATISFIABLE,
                "OUT_OF_RANGE",
                format!("byte_range lies past the end of {path:?}, which has {size} bytes"),
            );
            return Ok(([(CONTENT_RANGE, format!("bytes */{size}"))], error).into_response());
        }
    };
    let (len, body) = if range.is_none() {
        transfer::whole(files, session, size).await?
    } else {
        (len, transfer::part(files, session, first, len).await?)
    };
    let described = [
        (CONTENT_TYPE, "application/octet-stream".into()),
        (ACCEPT_RANGES, "bytes".into()),
        (CONTENT_LENGTH, len.to_string()),
    ];
    Ok((status, described, validators, range, body).into_response())
}
