//! The addresses to which the SDKs upload the files that a template's build copies.

use arenite_builder::build::{ExpectedUpload, UploadRequest};
use arenite_builder::images::{DEFAULT_MAX_BYTES, Spool};
use arenite_common::{ErrorKind, Result, random_hex};
use arenite_node::Node;
use axum::body::BodyDataStream;
use axum::extract::{Request, State};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::access::{Caller, Credential};
use crate::compat::e2b::error::ApiResult;
use crate::compat::e2b::extract::Id;
use crate::compat::e2b::state::E2bState;
use crate::listener::Encrypted;
use crate::request::{self, authority_of, invalid};
use crate::{admission, transfer};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// An upload bears no token, so its address names its workspace.
pub fn uploaders_workspace(uri: &Uri) -> Option<&str> {
    Some(uri.path().strip_prefix("/template-uploads/")?.split_once('.')?.0)
}

/// The builder's cache goes by the files themselves, so they are always asked for.
pub async fn upload_link(
    State(e2b): State<E2bState>,
    Extension(Caller { token, credential, .. }): Extension<Caller>,
    request: Request,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let (mut parts, _) = request.into_parts();
    let image = request::path_parameter(&mut parts, "id").await?;
    let key = request::path_parameter(&mut parts, "hash").await?;

    let secret = format!("{}.{}", e2b.node.workspace_name(), random_hex::<16>());
    let host = authority_of(&parts.uri, &parts.headers).ok_or_else(|| invalid("Host", "it is missing"))?;
    let secure = parts.extensions.get::<Encrypted>().is_some()
        || request::header(&parts.headers, "x-forwarded-proto") == "https";
    let url = format!("{}://{host}/template-uploads/{secret}", if secure { "https" } else { "http" });
    let is_revoked = Box::new(move || credential.is_revoked());
    e2b.node.builds().uploads().request(&secret, UploadRequest { image, key, token, is_revoked })?;
    Ok((StatusCode::CREATED, Json(json!({"present": false, "url": url}))))
}

/// The upload that has this secret, and the credential that asked for its address.
fn find(node: &Node, secret: &str) -> Result<(ExpectedUpload, Credential)> {
    let upload = node.builds().uploads().find(secret)?;
    let Some(id) = &upload.token else { return Ok((upload, Credential::Owner)) };
    match node.tokens(Some(node.workspace_name())).into_iter().find(|token| token.id == *id) {
        Some(token) => Ok((upload, Credential::Token(token))),
        None => Err(ErrorKind::NotFound.error("the token of this address has been revoked; ask for another")),
    }
}

pub async fn upload(State(e2b): State<E2bState>, Id(secret): Id, request: Request) -> ApiResult<Response> {
    let node = &e2b.node;
    let (mut upload, credential) = match find(node, &secret) {
        Ok(found) => found,
        Err(error) => {
            request::discard(request.into_body()).await;
            return Err(error.into());
        }
    };
    let mut body = match admission::admit(request, node.workspace_name(), &credential).await {
        Ok(request) => request.into_body().into_data_stream(),
        Err(refusal) => return Ok(refusal),
    };
    let received = async {
        let received = receive(node, &mut body).await;
        transfer::drain(body).await;
        received
    };
    let spool = tokio::select! {
        spool = received => spool?,
        error = upload.removed() => return Err(error.into()),
    };
    node.builds().uploads().store(&secret, spool)?;
    Ok(StatusCode::OK.into_response())
}

async fn receive(node: &Node, body: &mut BodyDataStream) -> Result<Spool> {
    let mut spool = node.images().spool(DEFAULT_MAX_BYTES).await?;
    let mut rest = transfer::chunks(body);
    let mut start = Vec::new();
    while start.len() < GZIP_MAGIC.len()
        && let Some(chunk) = rest.next().await
    {
        start.extend(chunk?);
    }
    let is_gzip = start.starts_with(&GZIP_MAGIC);
    let sent = stream::iter([Ok(start.into())]).chain(rest);
    let mut content = if is_gzip { transfer::gunzip(sent).boxed() } else { sent.boxed() };
    while let Some(chunk) = content.next().await.transpose()? {
        spool.append(&chunk).await.map_err(|error| error.during("store the upload"))?;
    }
    Ok(spool)
}
