//! What copying a tree and forwarding a port need: modes, times, links and raw TCP.

use arenite_engine::WriteOptions;
use axum::Json;
use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{CONNECTION, UPGRADE};
use axum::response::IntoResponse;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::compat::databricks::wire::{Empty, read_file_time};
use crate::compat::databricks::{files, ports};
use crate::request::invalid;
use crate::rest::error::ApiResult;
use crate::rest::extract::{JsonBody, Named, Port, Query, SandboxPath};
use crate::{App, proxy, transfer};
use arenite_api::NewLink;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(write_file)).routes(routes!(make_link)).routes(routes!(open_tunnel))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct WriteQuery {
    path: String,
    /// The permission bits, as a decimal number: 493 is 0755.
    mode: Option<u32>,
    modify_time: Option<String>,
}

/// Write a file, whole or not at all, with a mode and a time
#[utoipa::path(
    put,
    path = "/arenite/v1/sandboxes/{sandbox_id}/content",
    params(SandboxPath, WriteQuery),
    request_body(content = String, content_type = "application/octet-stream"),
    responses(
        (status = CREATED, description = "A new file"),
        (status = NO_CONTENT, description = "A file was replaced")
    )
)]
async fn write_file(
    sandbox: ApiResult<Named>,
    query: ApiResult<Query<WriteQuery>>,
    body: Body,
) -> ApiResult<StatusCode> {
    let target = query.and_then(|Query(query)| {
        if query.mode.is_some_and(|mode| mode > 0o777) {
            Err(invalid("mode", "it must be at most 511, which is 0777"))?;
        }
        let modified = query.modify_time.map(|text| {
            read_file_time(&text).ok_or_else(|| invalid("modify_time", "write it as RFC 3339 does"))
        });
        Ok((
            sandbox?.0,
            Some(query.path),
            WriteOptions { overwrite: true, mode: query.mode, modified: modified.transpose()? },
        ))
    });
    files::upload(target, body).await
}

/// Make a symbolic link, in place of any file or link there
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/links",
    params(SandboxPath),
    request_body = NewLink,
    responses((status = OK, body = Empty))
)]
async fn make_link(Named(sandbox): Named, JsonBody(link): JsonBody<NewLink>) -> ApiResult<Json<Empty>> {
    let path = transfer::absolute("path", Some(link.path))?;
    if link.target.is_empty() || link.target.contains('\0') || link.target.len() > 4095 {
        Err(invalid("target", "it has 1 to 4,095 bytes, and no NUL"))?;
    }
    transfer::open(&sandbox).await?.0.symlink(&path, link.target.as_ref()).await?;
    Ok(Json(Empty {}))
}

/// Turn this connection, sent with `Upgrade: tcp`, into one to a port inside
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}/ports/{port}/tunnel",
    params(SandboxPath, ("port" = u16, Path)),
    responses((status = SWITCHING_PROTOCOLS))
)]
async fn open_tunnel(
    Named(sandbox): Named,
    Port(port): Port,
    mut request: Request,
) -> ApiResult<impl IntoResponse> {
    if request.headers().get(UPGRADE).is_none_or(|protocol| protocol != "tcp") {
        Err(invalid("Upgrade header", "send `Connection: upgrade` and `Upgrade: tcp`, over HTTP/1.1"))?;
    }
    let session = sandbox.enter().await?;
    let app = proxy::dial(&session, port).await.map_err(ports::bad_gateway)?;
    let client = crate::exchange::upgrade(&mut request);
    tokio::spawn(client.run(|client, in_use| proxy::splice(client, app, (session, in_use))));
    Ok((StatusCode::SWITCHING_PROTOCOLS, [(CONNECTION, "upgrade"), (UPGRADE, "tcp")]))
}
