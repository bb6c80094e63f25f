//! A folder with all that is below it, as one tar stream.

use std::io;
use std::path::Path;

use arenite_api::Empty;
use arenite_common::{Error, Result};
use arenite_sandbox::copy::{TarDecoder, TarEncoder};
use arenite_sandbox::{TreePart, TreeReader, TreeWriter};
use axum::Json;
use axum::body::{Body, BodyDataStream};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::file_access::{Access, AccessQuery, FileSession};
use crate::app::App;
use crate::rest::error::ApiResult;
use crate::rest::extract::{Query, SandboxPath};
use crate::transfer;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(read_archive, write_archive))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ReadArchiveQuery {
    /// A folder. The names in the archive start from there.
    path: String,
    /// Whether to go on past an entry that cannot be read. The pax records `ARENITE.skipped` and `ARENITE.errno`
    /// then give its name and the cause. By default the stream breaks off there.
    skip_unreadable: Option<bool>,
}

/// Read a folder as a tar stream; the sandbox chooses its links, so extract it with care
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}/archive",
    params(SandboxPath, ReadArchiveQuery, AccessQuery),
    responses((status = OK, body = String, content_type = "application/x-tar"))
)]
pub async fn read_archive(access: Access, Query(query): Query<ReadArchiveQuery>) -> ApiResult<Response> {
    let inside = access.enter().await?;
    let path = inside.path("path", &query.path)?;
    inside.check_has_streams().await?;
    let download = Download {
        reader: TreeReader::begin(inside.open().await?, &path).await?,
        encoder: TarEncoder::default(),
        skips_unreadable: query.skip_unreadable == Some(true),
        _inside: inside,
    };
    let chunks = stream::try_unfold(Some(download), async |download| match download {
        Some(download) => download.next_chunk().await.map(Some),
        None => Ok(None),
    });
    Ok(([(CONTENT_TYPE, "application/x-tar")], Body::from_stream(chunks)).into_response())
}

struct Download {
    reader: TreeReader,
    encoder: TarEncoder,
    skips_unreadable: bool,
    _inside: FileSession,
}

impl Download {
    /// Gives itself back unless this is the last.
    async fn next_chunk(mut self) -> Result<(Vec<u8>, Option<Self>)> {
        let Some(parts) = self.reader.next().await? else { return Ok((self.encoder.finish(), None)) };
        for part in &parts {
            if let TreePart::Skipped { errno: Some(errno), .. } = part
                && !self.skips_unreadable
            {
                // So that the status line leaves before the connection is closed.
                tokio::task::yield_now().await;
                return Err(Error::from_cause(&io::Error::from_raw_os_error(*errno)));
            }
        }
        Ok((self.encoder.encode(parts), Some(self)))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct WriteArchiveQuery {
    /// The folder that the names in the archive start from. It is made if need be.
    path: String,
}

/// Extract a tar stream into a folder, each file whole or not at all; the body may have `Content-Encoding: gzip`
#[utoipa::path(
    put,
    path = "/arenite/v1/sandboxes/{sandbox_id}/archive",
    params(SandboxPath, WriteArchiveQuery, AccessQuery),
    request_body(content = String, content_type = "application/x-tar"),
    responses((status = OK, body = Empty))
)]
pub async fn write_archive(
    access: ApiResult<Access>,
    query: ApiResult<Query<WriteArchiveQuery>>,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<Json<Empty>> {
    let mut body = body.into_data_stream();
    let outcome = match (access, query) {
        (Ok(access), Ok(Query(query))) => {
            extract(access, &query.path, &headers, &mut body).await.map_err(Into::into)
        }
        (_, Err(error)) | (Err(error), _) => Err(error),
    };
    transfer::drain(body).await;
    outcome.map(|()| Json(Empty {}))
}

async fn extract(access: Access, path: &str, headers: &HeaderMap, body: &mut BodyDataStream) -> Result<()> {
    let mut chunks = transfer::decoded(headers, body)?;
    let inside = access.enter().await?;
    let path: &Path = &inside.path("path", path)?;
    inside.check_has_streams().await?;
    let mut files = inside.open().await?;
    files.make_dir(path, true).await?;
    let mut writer = TreeWriter::begin(&mut files, path).await?;
    let mut decoder = TarDecoder::default();
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk?;
        inside.admit_upload(chunk.len()).await?;
        writer.add(decoder.decode(&chunk)?).await?;
    }
    writer.finish().await?;
    decoder.finish()
}
