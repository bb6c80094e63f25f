//! Carries requests, and upgraded connections, to a port inside a sandbox. Bodies pass through
//! unbuffered and undecoded.

use std::io::{self, Cursor};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use arenite_common::{ErrorKind, Result};
use arenite_node::Session;
use arenite_sandbox::CHUNK;
use arenite_sandbox::share::Charge;
use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{CONNECTION, HOST, UPGRADE};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, Version};
use axum::response::Response;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, ReadBuf};

use crate::admission;

const HALF_CLOSED_TIMEOUT: Duration = Duration::from_secs(300);

pub async fn dial(
    session: &Session,
    port: u16,
) -> Result<impl AsyncRead + AsyncWrite + Unpin + Send + use<>> {
    let (stream, early, charge) = session.dial(port).await?;
    let (reader, writer) = stream.into_split();
    Ok(tokio::io::join(Charged { reader: Cursor::new(early).chain(reader), _charge: charge }, writer))
}

/// Counts against its workspace for as long as it is open.
struct Charged<R> {
    reader: R,
    _charge: Option<Charge>,
}

impl<R: AsyncRead + Unpin> AsyncRead for Charged<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.reader).poll_read(context, buffer)
    }
}

/// Sends `request` on with `target` as its path and query. The sandbox is in use until the exchange
/// is over.
pub async fn forward(session: Session, port: u16, target: Uri, mut request: Request) -> Result<Response> {
    let failed = |cause: hyper::Error| {
        ErrorKind::Interrupted.error(format!("port {port} in the sandbox gave no HTTP answer: {cause}"))
    };
    let upstream = TokioIo::new(dial(&session, port).await?);
    let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
        .preserve_header_case(true)
        .handshake(upstream)
        .await
        .map_err(failed)?;
    let session = Arc::new(session);
    let in_use = session.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = connection.with_upgrades() => {}
            () = in_use.withdrawn() => {}
        }
    });
    // HTTP/2 has the host in its target.
    let authority =
        request.uri().authority().and_then(|authority| HeaderValue::from_str(authority.as_str()).ok());
    request.headers_mut().entry(HOST).or_insert(authority.unwrap_or(HeaderValue::from_static("localhost")));
    *request.uri_mut() = target;
    *request.version_mut() = Version::HTTP_11;
    drop_hop_headers(request.headers_mut());
    let client = admission::upgrade(&mut request);
    let mut response = sender.send_request(request).await.map_err(failed)?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let upstream = hyper::upgrade::on(&mut response);
        tokio::spawn(async move {
            let withdrawn = session.withdrawn();
            let upstream = TokioIo::new(upstream.await.map_err(io::Error::other)?);
            tokio::select! {
                ended = client.run(|client, in_use| splice(client, upstream, (session, in_use))) => ended,
                () = withdrawn => Ok(()),
            }
        });
    }
    drop_hop_headers(response.headers_mut());
    *response.version_mut() = Version::HTTP_11;
    Ok(response.map(Body::new))
}

/// Joins a client's connection, once it has been upgraded, to one inside the sandbox.
///
/// A client that has stopped sending may be waiting for an answer, or may be gone, and only a write
/// would tell. So from then on it does not count as activity, and the app may not stay silent for ever.
pub async fn splice(
    client: Upgraded,
    upstream: impl AsyncRead + AsyncWrite,
    in_use: impl Send,
) -> io::Result<()> {
    let (from_client, mut to_client) = tokio::io::split(TokioIo::new(client));
    let (mut from_upstream, mut to_upstream) = tokio::io::split(upstream);
    let client_done = AtomicBool::new(false);
    let up = async {
        let _ = tokio::io::copy_buf(&mut BufReader::with_capacity(CHUNK / 4, from_client), &mut to_upstream)
            .await;
        let _ = to_upstream.shutdown().await;
        client_done.store(true, Ordering::Relaxed);
        drop(in_use);
        Ok(())
    };
    let down = async {
        let mut buffer = vec![0; CHUNK / 4];
        loop {
            let half_closed = client_done.load(Ordering::Relaxed);
            match tokio::time::timeout(HALF_CLOSED_TIMEOUT, from_upstream.read(&mut buffer)).await {
                Err(_) if !half_closed => {}
                Err(_) | Ok(Ok(0)) => return to_client.shutdown().await,
                Ok(len) => to_client.write_all(&buffer[..len?]).await.and(to_client.flush().await)?,
            }
        }
    };
    tokio::try_join!(up, down).map(drop)
}

/// Hop-by-hop headers apply to one connection only. Those of an upgrade are passed on.
fn drop_hop_headers(headers: &mut HeaderMap) {
    if !headers.contains_key(UPGRADE) {
        headers.remove(CONNECTION);
    }
    for name in ["keep-alive", "proxy-connection", "proxy-authorization"] {
        headers.remove(name);
    }
}
