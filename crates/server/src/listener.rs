//! One port for plain HTTP and TLS, told apart by a connection's first byte.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arenite_engine::{Error, Result};
use axum::Router;
use axum::http::StatusCode;
use axum::http::header::{CONNECTION, RETRY_AFTER};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

const TLS_HANDSHAKE: u8 = 0x16;

/// How long a new connection may take to say what it speaks.
const GREETING: Duration = Duration::from_secs(30);

/// Longer than clients keep an idle connection, so that it is they who close it. A POST that meets a
/// closing connection is sent again, and might run twice.
const KEEP_ALIVE: Duration = Duration::from_secs(900);

/// How long a connection that is one too many may take to hear so.
const REFUSAL: Duration = Duration::from_secs(2);

/// How a listener treats its connections.
#[derive(Clone)]
pub struct Door {
    pub tls: TlsAcceptor,
    /// Whether other machines may use plain HTTP.
    pub behind_proxy: bool,
}

/// Marks a request from another machine, whatever name that has for this one.
#[derive(Clone)]
pub struct FromAfar;

/// Marks a request that came by TLS.
#[derive(Clone)]
pub struct Encrypted;

/// Connections are refused until the socket listens.
pub fn claim(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true).and_then(|()| socket.bind(address)).map(|()| socket)
}

/// Claims the server's own address.
pub fn bind(address: SocketAddr) -> Result<TcpSocket> {
    claim(address).map_err(|cause| {
        Error::invalid(format!("cannot listen on {address}: {cause}; choose another address with --listen"))
    })
}

pub async fn serve(socket: TcpListener, door: Door, routes: Router) {
    let most = arenite_engine::descriptor_limit() / 4;
    let (places, queue) = (Arc::new(Semaphore::new(most)), Arc::new(Semaphore::new(most / 8 + 1)));
    let why = format!(
        "the server has {most} connections, a quarter of its descriptors; close some, or raise its `ulimit -n`\n"
    );
    let headers = [(RETRY_AFTER, "1"), (CONNECTION, "close")];
    let refusal = Router::new().fallback(async move || (StatusCode::SERVICE_UNAVAILABLE, headers, why));
    loop {
        match socket.accept().await {
            Ok((stream, _)) => {
                let (place, routes, patience) = if let Ok(place) = places.clone().try_acquire_owned() {
                    (place, routes.clone(), Duration::MAX)
                } else if let Ok(place) = queue.clone().try_acquire_owned() {
                    (place, refusal.clone(), REFUSAL)
                } else {
                    continue;
                };
                let talk = timeout(patience, greet(stream, door.clone(), routes));
                tokio::spawn(async move {
                    let _place = place;
                    talk.await
                });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn greet(stream: TcpStream, Door { tls, behind_proxy }: Door, routes: Router) -> io::Result<()> {
    stream.set_nodelay(true)?;
    // With megabytes queued here, a slow reader's progress would not show for a long time.
    socket2::SockRef::from(&stream).set_tcp_notsent_lowat(128 * 1024)?;
    let (peer, mut first) = (stream.peer_addr()?.ip(), [0]);
    let from_this_machine = peer.to_canonical().is_loopback() || peer == stream.local_addr()?.ip();
    timeout(GREETING, stream.peek(&mut first)).await??;
    if first == [TLS_HANDSHAKE] {
        let routes = routes.layer(axum::Extension(Encrypted));
        let routes = if from_this_machine { routes } else { routes.layer(axum::Extension(FromAfar)) };
        converse(timeout(GREETING, tls.accept(stream)).await??, routes).await;
    } else if from_this_machine || behind_proxy {
        converse(stream, routes).await;
    } else {
        let refusal = "other machines must use https, unless the server runs with --behind-proxy\n";
        converse(stream, Router::new().fallback(async move || (StatusCode::FORBIDDEN, refusal))).await;
    }
    Ok(())
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, routes: Router) {
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).header_read_timeout(KEEP_ALIVE).preserve_header_case(true);
    http.http2().timer(TokioTimer::new()).max_concurrent_streams(1024);
    if let Err(error) =
        http.serve_connection_with_upgrades(TokioIo::new(stream), TowerToHyperService::new(routes)).await
    {
        tracing::debug!(%error, "a connection failed");
    }
}
