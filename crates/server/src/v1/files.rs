//! A sandbox's files. A volume's routes have the same handlers.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arenite_api::{
    ChangeKind, Empty, FileEntry, FilePage, FileType, MoveRequest, NewFolder, NewLink, RemoveRequest,
    WatchEvent,
};
use arenite_common::Result;
use arenite_sandbox::{self as sandbox, Change, FileInfo, FileKind, Files, WriteOptions};
use axum::body::{Body, BodyDataStream};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::{Extension, Json};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::file_access::{Access, AccessQuery, FileSession};
use super::{encoded_path, lines};
use crate::app::App;
use crate::convert::{file_time_from_api, file_time_to_api};
use crate::request::{self, invalid};
use crate::rest::conditions::Conditions;
use crate::rest::error::ApiResult;
use crate::rest::extract::{JsonBody, Query, SandboxPath};
use crate::rest::files;
use crate::rest::listings::OpenListings;
use crate::rest::paging::Paging;
use crate::{transfer, tree};

/// The extended attributes that can be read and written start so.
const ATTRIBUTE_PREFIX: &str = "user.";

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(read_file, write_file))
        .routes(routes!(list_files))
        .routes(routes!(stat_file))
        .routes(routes!(make_folder))
        .routes(routes!(move_file))
        .routes(routes!(remove_file))
        .routes(routes!(watch_folder))
        .routes(routes!(make_link))
}

/// With `extended`, entries have their attributes, and say where a link leads.
async fn open_for_entries(inside: &FileSession, extended: bool) -> Result<Files> {
    let mut files = inside.open().await?;
    if extended {
        files.include_labels(ATTRIBUTE_PREFIX).await?;
    }
    Ok(files)
}

fn entry(path: &Path, info: FileInfo) -> FileEntry {
    let path: PathBuf = path.components().collect();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    FileEntry {
        name: path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned(),
        path: path.to_string_lossy().into_owned(),
        encoded_path: encoded_path::encode(&path),
        file_type: match info.kind() {
            FileKind::File => FileType::File,
            FileKind::Folder => FileType::Directory,
            FileKind::Symlink => FileType::Symlink,
            FileKind::Other => FileType::Other,
        },
        size: info.size.min(i64::MAX as u64),
        mode: info.mode & 0o7777,
        permissions: info.permissions(),
        modify_time: file_time_to_api(info.modified),
        symlink_target: info.link_target.map(|target| text(&target)),
        resolved_path: info.leads_to.map(|(target, _)| text(&target)),
        attributes: info.labels.into_iter().collect(),
        owner: info.owner,
        group: info.group,
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ReadQuery {
    path: String,
}

/// Read a file, or one range of it, following links
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}/content",
    params(SandboxPath, ReadQuery, AccessQuery, Conditions),
    responses(
        (status = OK, body = String, content_type = "application/octet-stream"),
        (status = PARTIAL_CONTENT, body = String, content_type = "application/octet-stream"),
        (status = NOT_MODIFIED)
    )
)]
pub async fn read_file(
    access: Access,
    Query(query): Query<ReadQuery>,
    Query(conditions): Query<Conditions>,
    headers: HeaderMap,
) -> ApiResult<Response> {
    let conditions = conditions.with_headers(&headers)?;
    let inside = access.enter().await?;
    let path = inside.path("path", &query.path)?;
    let worker = inside.open().await?;
    files::download(worker, inside, &path, &conditions).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct WriteQuery {
    path: String,
    /// True by default. False is the same as `If-None-Match: *`.
    overwrite: Option<bool>,
    /// The permission bits, as a decimal number: 493 is 0755.
    mode: Option<u32>,
    modify_time: Option<String>,
    /// A JSON object of the file's extended attributes, without the prefix `user.`. With this, the file's hard
    /// links show the new content too. It cannot go with `mode`, `modify_time` or `overwrite=false`.
    attributes: Option<String>,
}

impl WriteQuery {
    fn options(&self, headers: &HeaderMap) -> Result<WriteOptions> {
        if self.mode.is_some_and(|mode| mode > 0o777) {
            return Err(invalid("mode", "it must be at most 511, which is 0777"));
        }
        let mut modified = None;
        if let Some(text) = &self.modify_time {
            let time = file_time_from_api(text);
            modified = Some(time.ok_or_else(|| invalid("modify_time", "write it as RFC 3339 does"))?);
        }
        Ok(WriteOptions {
            overwrite: files::may_overwrite(self.overwrite, headers)?,
            mode: self.mode,
            modified,
        })
    }

    fn attributes(&self, options: WriteOptions) -> Result<Option<Vec<(String, String)>>> {
        let Some(text) = &self.attributes else { return Ok(None) };
        if !options.overwrite || options.mode.is_some() || options.modified.is_some() {
            return Err(invalid("attributes", "leave out mode, modify_time and overwrite=false"));
        }
        let attributes: BTreeMap<String, String> =
            request::parse_json(text.as_bytes()).map_err(|error| invalid("attributes", error))?;
        let bytes: usize = attributes.iter().map(|(name, value)| name.len() + value.len()).sum();
        if bytes > 4096 || attributes.keys().any(|name| !(1..=250).contains(&name.len())) {
            return Err(invalid("attributes", "give at most 4,096 bytes, and names of 1 to 250"));
        }
        Ok(Some(attributes.into_iter().collect()))
    }
}

/// Write a file, whole or not at all, and make its parents; the body may have `Content-Encoding: gzip`
#[utoipa::path(
    put,
    path = "/arenite/v1/sandboxes/{sandbox_id}/content",
    params(SandboxPath, WriteQuery, AccessQuery),
    request_body(content = String, content_type = "application/octet-stream"),
    responses(
        (status = CREATED, description = "A new file"),
        (status = NO_CONTENT, description = "A file was replaced")
    )
)]
pub async fn write_file(
    access: ApiResult<Access>,
    query: ApiResult<Query<WriteQuery>>,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<StatusCode> {
    let mut body = body.into_data_stream();
    let status = match (access, query) {
        (Ok(access), Ok(Query(query))) => {
            files::upload_status(store(access, query, &headers, &mut body).await)
        }
        (_, Err(error)) | (Err(error), _) => Err(error),
    };
    transfer::drain(body).await;
    status
}

/// Returns whether a file was replaced.
async fn store(
    access: Access,
    query: WriteQuery,
    headers: &HeaderMap,
    body: &mut BodyDataStream,
) -> Result<bool> {
    let options = query.options(headers)?;
    let attributes = query.attributes(options)?;
    let mut content = transfer::decoded(headers, body)?;
    let inside = access.enter().await?;
    let path = inside.path("path", &query.path)?;
    transfer::check_file_name(&path.to_string_lossy())?;
    let mut worker = open_for_entries(&inside, attributes.is_some()).await?;
    match attributes {
        Some(attributes) => worker.overwrite(&path, attributes).await?,
        None => worker.create(&path, options).await?,
    }
    while let Some(chunk) = content.next().await {
        let chunk = chunk?;
        inside.admit_upload(chunk.len()).await?;
        worker.append(&chunk).await?;
    }
    worker.commit().await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct EntryQuery {
    path: String,
    /// Whether to give `attributes` and `resolved_path`. False by default.
    extended: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DepthQuery {
    /// How many levels to list: 1 by default. A deeper listing comes in one page, of up to 64 MiB.
    depth: Option<u32>,
}

/// List a folder, by name
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}/files",
    params(SandboxPath, EntryQuery, DepthQuery, AccessQuery, Paging),
    responses((status = OK, body = FilePage))
)]
pub async fn list_files(
    Extension(listings): Extension<OpenListings>,
    access: Access,
    Query(query): Query<EntryQuery>,
    Query(DepthQuery { depth }): Query<DepthQuery>,
    Query(paging): Query<Paging>,
) -> ApiResult<Json<FilePage>> {
    let depth = depth.unwrap_or(1);
    if depth == 0 {
        return Err(invalid("depth", "it must be at least 1").into());
    }
    let extended = query.extended == Some(true);
    let viewer = format!("{} {extended}", access.viewer());
    let inside = access.enter().await?;
    let path = inside.path("path", &query.path)?;
    let open = open_for_entries(&inside, extended);
    let mut entries = Vec::new();
    if depth > 1 {
        tree::walk(&mut open.await?, path, depth, |path, info| entries.push(entry(path, info))).await?;
        return Ok(Json(FilePage { entries, next_page_token: None }));
    }
    let listing = format!("{viewer} {path:?}");
    let (page, next_page_token) = files::list_page(&listings, &listing, &path, &paging, open).await?;
    for info in page {
        entries.push(entry(&path.join(OsStr::from_bytes(&info.name)), info));
    }
    Ok(Json(FilePage { entries, next_page_token }))
}

/// Describe a path, without following its last link
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}/files:stat",
    params(SandboxPath, EntryQuery, AccessQuery),
    responses((status = OK, body = FileEntry))
)]
pub async fn stat_file(access: Access, Query(query): Query<EntryQuery>) -> ApiResult<Json<FileEntry>> {
    let inside = access.enter().await?;
    let path = inside.path("path", &query.path)?;
    let info = open_for_entries(&inside, query.extended == Some(true)).await?.describe(&path).await?;
    Ok(Json(entry(&path, info)))
}

/// Make a folder, and by default its parents
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/files:mkdir",
    params(SandboxPath, AccessQuery),
    request_body = NewFolder,
    responses((status = OK, body = Empty))
)]
pub async fn make_folder(access: Access, JsonBody(new): JsonBody<NewFolder>) -> ApiResult<Json<Empty>> {
    let inside = access.enter().await?;
    let path = inside.path("path", &new.path)?;
    inside.open().await?.make_dir(&path, new.parents.unwrap_or(true)).await?;
    Ok(Json(Empty {}))
}

/// Move or rename a file or a folder
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/files:move",
    params(SandboxPath, AccessQuery),
    request_body = MoveRequest,
    responses((status = OK, body = Empty))
)]
pub async fn move_file(access: Access, JsonBody(request): JsonBody<MoveRequest>) -> ApiResult<Json<Empty>> {
    let inside = access.enter().await?;
    let source = inside.path("source", &request.source)?;
    let destination = inside.path("destination", &request.destination)?;
    inside.open().await?.rename(&source, &destination, request.overwrite).await?;
    Ok(Json(Empty {}))
}

/// Remove a file, a link or a folder, if it exists
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/files:remove",
    params(SandboxPath, AccessQuery),
    request_body = RemoveRequest,
    responses((status = OK, body = Empty))
)]
pub async fn remove_file(
    access: Access,
    JsonBody(request): JsonBody<RemoveRequest>,
) -> ApiResult<Json<Empty>> {
    // Before the working folder is added, or `.` would remove that.
    let name = files::path_to_remove(Path::new(&request.path))?;
    let inside = access.enter().await?;
    let path = inside.path("path", &name.to_string_lossy())?;
    inside.open().await?.remove(&path, request.recursive).await?;
    Ok(Json(Empty {}))
}

/// Make a symbolic link, in place of any file or link there
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/links",
    params(SandboxPath, AccessQuery),
    request_body = NewLink,
    responses((status = OK, body = Empty))
)]
pub async fn make_link(access: Access, JsonBody(link): JsonBody<NewLink>) -> ApiResult<Json<Empty>> {
    if link.target.is_empty() || link.target.contains('\0') || link.target.len() > 4095 {
        return Err(invalid("target", "it has 1 to 4,095 bytes, and no NUL").into());
    }
    let inside = access.enter().await?;
    let path = inside.path("path", &link.path)?;
    inside.open().await?.symlink(&path, link.target.as_ref()).await?;
    Ok(Json(Empty {}))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct WatchQuery {
    /// Whether to watch its subfolders too. False by default.
    recursive: Option<bool>,
    /// Whether each change describes its file. False by default.
    entries: Option<bool>,
}

/// Stream the changes in a folder, one a line, until the client closes the stream
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}/files:watch",
    params(SandboxPath, EntryQuery, WatchQuery, AccessQuery),
    responses((status = OK, body = WatchEvent, content_type = "application/x-ndjson"))
)]
pub async fn watch_folder(
    access: Access,
    Query(query): Query<EntryQuery>,
    Query(watch): Query<WatchQuery>,
) -> ApiResult<Response> {
    let inside = access.enter().await?;
    let folder = inside.path("path", &query.path)?;
    let mut worker = open_for_entries(&inside, query.extended == Some(true)).await?;
    worker.watch(&folder, watch.recursive == Some(true), watch.entries == Some(true)).await?;
    let batches = stream::unfold(Some((worker, folder, inside)), async |watch| {
        let (mut worker, folder, inside) = watch?;
        match worker.changes(true).await {
            Ok(changes) => {
                let events: Vec<_> = changes.into_iter().map(|change| event(&folder, change)).collect();
                Some((events, Some((worker, folder, inside))))
            }
            Err(error) => Some((vec![WatchEvent::Error { message: error.message }], None)),
        }
    });
    Ok(lines::respond(stream::iter([WatchEvent::Start {}]).chain(batches.flat_map(stream::iter))))
}

fn event(folder: &Path, change: Change) -> WatchEvent {
    let path = folder.join(OsStr::from_bytes(&change.name));
    WatchEvent::Change {
        name: String::from_utf8_lossy(&change.name).into_owned(),
        kind: match change.kind {
            sandbox::ChangeKind::Created => ChangeKind::Created,
            sandbox::ChangeKind::Written => ChangeKind::Written,
            sandbox::ChangeKind::Removed => ChangeKind::Removed,
            sandbox::ChangeKind::RenamedAway => ChangeKind::MovedAway,
            sandbox::ChangeKind::Attributes => ChangeKind::Attributes,
        },
        entry: change.entry.map(|info| Box::new(entry(&path, info))),
    }
}
