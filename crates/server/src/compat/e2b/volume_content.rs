//! A volume's files. These routes take the volume's own token, and no other.

use std::path::{Path, PathBuf};

use arenite_catalog::Volume;
use arenite_common::{Error, ErrorKind, Result};
use arenite_node::{VolumeSession, parse_owner};
use arenite_sandbox::{FileInfo, FileKind, FileTime, Files, Ids, WriteOptions, paths};
use axum::body::{Body, BodyDataStream};
use axum::extract::{Request, State};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{ApiError, ApiResult};
use super::keys::Purpose;
use super::state::E2bState;
use crate::convert::file_time_to_api;
use crate::request::{self, invalid, path_parameter};
use crate::rest::files::path_to_remove;
use crate::{access, admission, transfer, tree};

pub fn routes(e2b: E2bState) -> Router<E2bState> {
    Router::new()
        .route("/volumecontent/{id}/file", get(read).put(write))
        .route("/volumecontent/{id}/dir", get(list).post(make_folder))
        .route("/volumecontent/{id}/path", get(describe).patch(change).delete(remove))
        .route_layer(middleware::from_fn_with_state(e2b, authenticate))
}

/// Gives the request its [`Volume`].
async fn authenticate(State(e2b): State<E2bState>, request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    let id = path_parameter(&mut parts, "id").await.unwrap_or_default();
    let mut refusal = ApiError::new(
        StatusCode::UNAUTHORIZED,
        "the volume's token is missing or wrong, or the volume has been removed",
    );
    match e2b.node.volume_anywhere(&id).await {
        Ok(Some(volume)) => {
            let given = access::bearer_token(&parts.headers);
            if let Some(credential) = e2b.keys.holder_of(Purpose::Volume, &volume.workspace, &id, given) {
                parts.extensions.insert(volume.clone());
                let request = Request::from_parts(parts, body);
                return match admission::admit(request, &volume.workspace, &credential).await {
                    Ok(request) => next.run(request).await,
                    Err(refusal) => refusal,
                };
            }
        }
        Ok(None) => {}
        Err(error) => refusal = error.into(),
    }
    request::discard(body).await;
    refusal.into_response()
}

#[derive(Default, Deserialize)]
struct Metadata {
    uid: Option<u32>,
    gid: Option<u32>,
    mode: Option<u32>,
}

impl Metadata {
    /// `None` if it names neither id.
    fn owner(&self, otherwise: Ids) -> Result<Option<Ids>> {
        if self.uid.is_none() && self.gid.is_none() {
            return Ok(None);
        }
        let (uid, gid) = (self.uid.unwrap_or(otherwise.uid), self.gid.unwrap_or(otherwise.gid));
        parse_owner(&format!("{uid}:{gid}")).map(Some)
    }

    fn check_mode(&self) -> Result<()> {
        if self.mode.is_some_and(|mode| mode > 0o7777) {
            return Err(invalid("mode", "it must be at most 4095, which is 07777"));
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct Options {
    path: String,
    force: Option<bool>,
    depth: Option<u32>,
}

/// What one request works with.
struct Call {
    session: VolumeSession,
    files: Files,
    path: PathBuf,
    options: Options,
    metadata: Metadata,
}

impl Call {
    async fn begin(e2b: &E2bState, volume: Volume, uri: &Uri) -> Result<Self> {
        let (options, metadata): (Options, Metadata) = (request::query(uri)?, request::query(uri)?);
        metadata.check_mode()?;
        paths::check(&options.path).map_err(|error| invalid("path", error))?;
        let path = Path::new("/").join(&options.path).components().collect();
        let session = e2b.node.enter_volume(volume).await?;
        let files = session.files(metadata.owner(session.owner)?).await?;
        Ok(Self { session, files, path, options, metadata })
    }

    /// Gives the path what its metadata asks for and it lacks, and describes it.
    async fn apply_metadata(&mut self) -> Result<Json<Value>> {
        let mut found = self.files.describe(&self.path).await?;
        let owner = self.metadata.owner(owner_of(&found))?.filter(|owner| *owner != owner_of(&found));
        if let Some(owner) = owner {
            self.session.check_owner(owner)?;
        }
        if owner.is_some() || self.metadata.mode.is_some_and(|mode| mode != found.mode & 0o7777) {
            self.files.change(&self.path, owner.unwrap_or(owner_of(&found)), self.metadata.mode).await?;
            found = self.files.describe(&self.path).await?;
        }
        Ok(Json(entry(&self.path, &found)))
    }

    async fn store(&mut self, headers: &HeaderMap, body: &mut BodyDataStream) -> Result<Json<Value>> {
        transfer::check_file_name(&self.options.path)?;
        let mut content = transfer::decoded(headers, body)?;
        let overwrite = self.options.force != Some(false);
        let options = WriteOptions { overwrite, mode: self.metadata.mode, modified: None };
        self.files.create(&self.path, options).await?;
        while let Some(chunk) = content.next().await {
            let chunk = chunk?;
            self.session.admit_upload(chunk.len()).await?;
            self.files.append(&chunk).await?;
        }
        self.files.commit().await?;
        self.apply_metadata().await
    }
}

fn owner_of(info: &FileInfo) -> Ids {
    Ids { uid: info.owner.parse().unwrap_or(0), gid: info.group.parse().unwrap_or(0) }
}

fn entry(path: &Path, info: &FileInfo) -> Value {
    let time = |time: FileTime| file_time_to_api(time).unwrap_or("1970-01-01T00:00:00Z".into());
    let kind = match info.kind() {
        FileKind::File => "file",
        FileKind::Folder => "directory",
        FileKind::Symlink => "symlink",
        FileKind::Other => "unknown",
    };
    let Ids { uid, gid } = owner_of(info);
    let mut entry = json!({
        "name": path.file_name().unwrap_or(path.as_os_str()).to_string_lossy(),
        "path": path.to_string_lossy(),
        "type": kind, "size": info.size, "mode": info.mode & 0o7777, "uid": uid, "gid": gid,
        "atime": time(info.modified), "mtime": time(info.modified), "ctime": time(info.changed),
    });
    if let Some(target) = &info.link_target {
        entry["target"] = String::from_utf8_lossy(target).into();
    }
    entry
}

type Found = Extension<Volume>;

async fn read(State(e2b): State<E2bState>, Extension(volume): Found, uri: Uri) -> ApiResult<Response> {
    let Call { session, mut files, path, .. } = Call::begin(&e2b, volume, &uri).await?;
    let size = files.open(&path).await?.size;
    let body = transfer::part(files, session, 0, size).await?;
    let headers = [(CONTENT_TYPE, "application/octet-stream".into()), (CONTENT_LENGTH, size.to_string())];
    Ok((headers, body).into_response())
}

async fn write(
    State(e2b): State<E2bState>,
    Extension(volume): Found,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let mut body = body.into_data_stream();
    let stored = async { Call::begin(&e2b, volume, &uri).await?.store(&headers, &mut body).await };
    let stored = stored.await;
    transfer::drain(body).await;
    Ok((StatusCode::CREATED, stored.map_err(ApiError::of_file)?))
}

async fn list(
    State(e2b): State<E2bState>,
    Extension(volume): Found,
    uri: Uri,
) -> ApiResult<Json<Vec<Value>>> {
    let mut call = Call::begin(&e2b, volume, &uri).await?;
    let depth = call.options.depth.unwrap_or(1).max(1);
    let mut entries = Vec::new();
    let listed =
        tree::walk(&mut call.files, call.path.clone(), depth, |path, info| entries.push(entry(path, &info)));
    listed.await.map_err(ApiError::of_file)?;
    Ok(Json(entries))
}

async fn make_folder(
    State(e2b): State<E2bState>,
    Extension(volume): Found,
    uri: Uri,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let mut call = Call::begin(&e2b, volume, &uri).await?;
    call.files.make_dir(&call.path, call.options.force == Some(true)).await.map_err(ApiError::of_file)?;
    Ok((StatusCode::CREATED, call.apply_metadata().await?))
}

async fn describe(State(e2b): State<E2bState>, Extension(volume): Found, uri: Uri) -> ApiResult<Json<Value>> {
    let mut call = Call::begin(&e2b, volume, &uri).await?;
    match call.files.describe(&call.path).await {
        Ok(found) => Ok(Json(entry(&call.path, &found))),
        // There is a file where the path has a folder. `exists` needs a 404 for that too.
        Err(Error { kind: ErrorKind::Invalid, message }) => Err(ErrorKind::NotFound.error(message).into()),
        Err(error) => Err(error.into()),
    }
}

async fn change(
    State(e2b): State<E2bState>,
    Extension(volume): Found,
    uri: Uri,
    body: Body,
) -> ApiResult<Json<Value>> {
    let metadata: Metadata = request::json(body).await?;
    metadata.check_mode()?;
    let mut call = Call { metadata, ..Call::begin(&e2b, volume, &uri).await? };
    Ok(call.apply_metadata().await?)
}

async fn remove(State(e2b): State<E2bState>, Extension(volume): Found, uri: Uri) -> ApiResult<StatusCode> {
    let mut call = Call::begin(&e2b, volume, &uri).await?;
    let path = path_to_remove(&call.path)?;
    call.files.describe(&path).await?;
    call.files.remove(&path, true).await?;
    Ok(StatusCode::NO_CONTENT)
}
