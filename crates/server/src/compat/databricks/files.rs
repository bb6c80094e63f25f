//! The file routes.

use std::path::{Path, PathBuf};

use arenite_api::Empty;
use arenite_sandbox::{FileInfo, FileKind, WriteOptions};
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::{Extension, Json};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::wire::{self, SandboxFileInfo, SandboxFileType};
use crate::app::App;
use crate::convert::file_time_to_api;
use crate::rest::conditions::Conditions;
use crate::rest::error::ApiResult;
use crate::rest::extract::{JsonBody, Named, Query, SandboxPath};
use crate::rest::files;
use crate::rest::listings::OpenListings;
use crate::rest::paging::Paging;
use crate::transfer::{self, absolute, open};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create_directory))
        .routes(routes!(list_directory_contents))
        .routes(routes!(get_metadata))
        .routes(routes!(rename_path))
        .routes(routes!(delete_path))
        .routes(routes!(upload_file, download_file))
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
        modify_time: file_time_to_api(info.modified),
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
    let path = absolute("path", query.path)?;
    let listing = format!("{} {}", sandbox.record().id, path.display());
    let session = sandbox.enter().await?;
    let (entries, next_page_token) =
        files::list_page(&listings, &listing, &path, &paging, session.files()).await?;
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
    let source = absolute("source", request.source)?;
    let destination = absolute("destination", request.destination)?;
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
    let path = files::path_to_remove(&absolute("path", request.path)?)?;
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
    let (Named(sandbox), Query(query)) = match (sandbox, query) {
        (Ok(sandbox), Ok(query)) => (sandbox, query),
        (_, Err(error)) | (Err(error), _) => {
            transfer::drain(body.into_data_stream()).await;
            return Err(error);
        }
    };
    let mut chunks = body.into_data_stream();
    let stored = async {
        let overwrite = files::may_overwrite(query.overwrite, &headers)?;
        let options = WriteOptions { overwrite, mode: None, modified: None };
        transfer::store(&sandbox, query.path, options, transfer::chunks(&mut chunks)).await
    };
    let stored = stored.await;
    transfer::drain(chunks).await;
    files::upload_status(stored)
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
    let path = absolute("path", query.path)?;
    let conditions = conditions.with_headers(&headers)?;
    let (files, session) = open(&sandbox).await?;
    files::download(files, session, &path, &conditions).await
}
