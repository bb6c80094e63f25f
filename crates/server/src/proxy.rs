//! Carries requests, and upgraded connections, to a port inside a sandbox. Bodies pass through
//! unbuffered and undecoded.

use std::io::Cursor;

use arenite_engine::managed::Session;
use arenite_engine::{CHUNK, ErrorKind, Result};
use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{CONNECTION, HOST, UPGRADE};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, Version};
use axum::response::Response;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

pub async fn dial(
    session: &Session,
    port: u16,
) -> Result<impl AsyncRead + AsyncWrite + Unpin + Send + use<>> {
    let (stream, early) = session.dial(port).await?;
    let (reader, writer) = stream.into_split();
    Ok(tokio::io::join(Cursor::new(early).chain(reader), writer))
}

/// Sends `request` on with `target` as its path and query. The sandbox is in use until the exchange
/// is over.
pub async fn forward(session: Session, port: u16, target: Uri, mut request: Request) -> Result<Response> {
    let failed = |cause: hyper::Error| {
        ErrorKind::Interrupted.error(format!("port {port} in the sandbox gave no HTTP answer: {cause}"))
    };
    let app = TokioIo::new(dial(&session, port).await?);
    let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
        .preserve_header_case(true)
        .handshake(app)
        .await
        .map_err(failed)?;
    let session = std::sync::Arc::new(session);
    let in_use = session.clone();
    tokio::spawn(async move { (connection.with_upgrades().await, in_use) });
    // HTTP/2 has the host in its target.
    let authority =
        request.uri().authority().and_then(|authority| HeaderValue::from_str(authority.as_str()).ok());
    request.headers_mut().entry(HOST).or_insert(authority.unwrap_or(HeaderValue::from_static("localhost")));
    (*request.uri_mut(), *request.version_mut()) = (target, Version::HTTP_11);
    drop_hop_headers(request.headers_mut());
    let client = hyper::upgrade::on(&mut request);
    let mut response = sender.send_request(request).await.map_err(failed)?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let app = hyper::upgrade::on(&mut response);
        tokio::spawn(async move { (splice(client, TokioIo::new(app.await.ok()?)).await, session).0 });
    }
    drop_hop_headers(response.headers_mut());
    Ok(response.map(Body::new))
}

/// Joins a client's connection, once it has been upgraded, to one inside the sandbox.
pub async fn splice(client: OnUpgrade, mut app: impl AsyncRead + AsyncWrite + Unpin) -> Option<()> {
    let mut client = TokioIo::new(client.await.ok()?);
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut app, CHUNK / 4, CHUNK / 4).await.ok().map(drop)
}

/// These speak of one connection, and each side has its own. An upgrade concerns both.
fn drop_hop_headers(headers: &mut HeaderMap) {
    if !headers.contains_key(UPGRADE) {
        headers.remove(CONNECTION);
    }
    for name in ["keep-alive", "proxy-connection", "proxy-authorization"] {
        headers.remove(name);
    }
}
