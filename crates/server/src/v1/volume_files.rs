//! A volume's files. The routes are those of a sandbox's files, with the volume's top as `/`.

use arenite_api::{Empty, FileEntry, FilePage, MoveRequest, NewFolder, NewLink, RemoveRequest, WatchEvent};
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::{Extension, Json};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::archive::{self, ReadArchiveQuery, WriteArchiveQuery};
use super::file_access::{Access, AccessQuery, VolumePath};
use super::files::{self, DepthQuery, EntryQuery, ReadQuery, WatchQuery, WriteQuery};
use crate::app::App;
use crate::rest::conditions::Conditions;
use crate::rest::error::ApiResult;
use crate::rest::extract::{JsonBody, Query};
use crate::rest::listings::OpenListings;
use crate::rest::paging::Paging;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(read_volume_file, write_volume_file))
        .routes(routes!(list_volume_files))
        .routes(routes!(stat_volume_file))
        .routes(routes!(make_volume_folder))
        .routes(routes!(move_volume_file))
        .routes(routes!(remove_volume_file))
        .routes(routes!(watch_volume_folder))
        .routes(routes!(make_volume_link))
        .routes(routes!(read_volume_archive, write_volume_archive))
}

/// Read a volume's file, or one range of it; no link leads out of the volume
#[utoipa::path(
    get,
    path = "/arenite/v1/volumes/{volume}/content",
    params(VolumePath, ReadQuery, AccessQuery, Conditions),
    responses(
        (status = OK, body = String, content_type = "application/octet-stream"),
        (status = PARTIAL_CONTENT, body = String, content_type = "application/octet-stream"),
        (status = NOT_MODIFIED)
    )
)]
async fn read_volume_file(
    access: Access,
    query: Query<ReadQuery>,
    conditions: Query<Conditions>,
    headers: HeaderMap,
) -> ApiResult<Response> {
    files::read_file(access, query, conditions, headers).await
}

/// Write a volume's file, whole or not at all, and make its parents
#[utoipa::path(
    put,
    path = "/arenite/v1/volumes/{volume}/content",
    params(VolumePath, WriteQuery, AccessQuery),
    request_body(content = String, content_type = "application/octet-stream"),
    responses(
        (status = CREATED, description = "A new file"),
        (status = NO_CONTENT, description = "A file was replaced")
    )
)]
async fn write_volume_file(
    access: ApiResult<Access>,
    query: ApiResult<Query<WriteQuery>>,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<StatusCode> {
    files::write_file(access, query, headers, body).await
}

/// List a volume's folder, by name
#[utoipa::path(
    get,
    path = "/arenite/v1/volumes/{volume}/files",
    params(VolumePath, EntryQuery, DepthQuery, AccessQuery, Paging),
    responses((status = OK, body = FilePage))
)]
async fn list_volume_files(
    listings: Extension<OpenListings>,
    access: Access,
    query: Query<EntryQuery>,
    depth: Query<DepthQuery>,
    paging: Query<Paging>,
) -> ApiResult<Json<FilePage>> {
    files::list_files(listings, access, query, depth, paging).await
}

/// Describe a path in a volume, without following its last link
#[utoipa::path(
    get,
    path = "/arenite/v1/volumes/{volume}/files:stat",
    params(VolumePath, EntryQuery, AccessQuery),
    responses((status = OK, body = FileEntry))
)]
async fn stat_volume_file(access: Access, query: Query<EntryQuery>) -> ApiResult<Json<FileEntry>> {
    files::stat_file(access, query).await
}

/// Make a folder in a volume, and by default its parents
#[utoipa::path(
    post,
    path = "/arenite/v1/volumes/{volume}/files:mkdir",
    params(VolumePath, AccessQuery),
    request_body = NewFolder,
    responses((status = OK, body = Empty))
)]
async fn make_volume_folder(access: Access, body: JsonBody<NewFolder>) -> ApiResult<Json<Empty>> {
    files::make_folder(access, body).await
}

/// Move or rename a file or a folder within a volume
#[utoipa::path(
    post,
    path = "/arenite/v1/volumes/{volume}/files:move",
    params(VolumePath, AccessQuery),
    request_body = MoveRequest,
    responses((status = OK, body = Empty))
)]
async fn move_volume_file(access: Access, body: JsonBody<MoveRequest>) -> ApiResult<Json<Empty>> {
    files::move_file(access, body).await
}

/// Remove a file, a link or a folder from a volume, if it exists
#[utoipa::path(
    post,
    path = "/arenite/v1/volumes/{volume}/files:remove",
    params(VolumePath, AccessQuery),
    request_body = RemoveRequest,
    responses((status = OK, body = Empty))
)]
async fn remove_volume_file(access: Access, body: JsonBody<RemoveRequest>) -> ApiResult<Json<Empty>> {
    files::remove_file(access, body).await
}

/// Make a symbolic link in a volume, in place of any file or link there
#[utoipa::path(
    post,
    path = "/arenite/v1/volumes/{volume}/links",
    params(VolumePath, AccessQuery),
    request_body = NewLink,
    responses((status = OK, body = Empty))
)]
async fn make_volume_link(access: Access, body: JsonBody<NewLink>) -> ApiResult<Json<Empty>> {
    files::make_link(access, body).await
}

/// Stream the changes in a volume's folder, one a line, until the client closes the stream
#[utoipa::path(
    get,
    path = "/arenite/v1/volumes/{volume}/files:watch",
    params(VolumePath, EntryQuery, WatchQuery, AccessQuery),
    responses((status = OK, body = WatchEvent, content_type = "application/x-ndjson"))
)]
async fn watch_volume_folder(
    access: Access,
    query: Query<EntryQuery>,
    watch: Query<WatchQuery>,
) -> ApiResult<Response> {
    files::watch_folder(access, query, watch).await
}

/// Read a volume's folder as a tar stream; sandboxes choose its links, so extract it with care
#[utoipa::path(
    get,
    path = "/arenite/v1/volumes/{volume}/archive",
    params(VolumePath, ReadArchiveQuery, AccessQuery),
    responses((status = OK, body = String, content_type = "application/x-tar"))
)]
async fn read_volume_archive(access: Access, query: Query<ReadArchiveQuery>) -> ApiResult<Response> {
    archive::read_archive(access, query).await
}

/// Extract a tar stream into a volume's folder, each file whole or not at all
#[utoipa::path(
    put,
    path = "/arenite/v1/volumes/{volume}/archive",
    params(VolumePath, WriteArchiveQuery, AccessQuery),
    request_body(content = String, content_type = "application/x-tar"),
    responses((status = OK, body = Empty))
)]
async fn write_volume_archive(
    access: ApiResult<Access>,
    query: ApiResult<Query<WriteArchiveQuery>>,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<Json<Empty>> {
    archive::write_archive(access, query, headers, body).await
}
