//! One port for plain HTTP and TLS, told apart by a connection's first byte.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arenite_common::{Error, Result};
use axum::Router;
use axum::http::StatusCode;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::admission;
use crate::connections::{Connection, Connections};

const TLS_HANDSHAKE: u8 = 0x16;

/// How long a new connection may take to send its first byte, and then for TLS's handshake.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// Longer than clients keep an idle connection, so that it is they who close it. A POST that meets a
/// closing connection is sent again, and might run twice.
const KEEP_ALIVE: Duration = Duration::from_secs(900);

/// How a listener treats its connections.
#[derive(Clone)]
pub struct ListenerConfig {
    pub tls: TlsAcceptor,
    /// Whether other machines may use plain HTTP.
    pub behind_proxy: bool,
}

/// Marks a request from another machine, whatever name that has for this one.
#[derive(Clone)]
pub struct RemoteClient;

/// Marks a request that came by TLS.
#[derive(Clone)]
pub struct Encrypted;

/// Connections are refused until the socket listens.
pub fn bind_socket(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

/// Binds the server's own address.
pub fn bind(address: SocketAddr) -> Result<TcpSocket> {
    bind_socket(address).map_err(|cause| {
        Error::invalid(format!("cannot listen on {address}: {cause}; choose another address with --listen"))
    })
}

pub async fn serve(socket: TcpListener, config: ListenerConfig, routes: Router) {
    let connections = Connections::new();
    loop {
        match socket.accept().await {
            Ok((stream, peer)) => {
                let connection = connections.add(peer.ip()).await;
                let evicted = connection.evicted();
                let serving = serve_connection(stream, connection, config.clone(), routes.clone());
                tokio::spawn(async move {
                    tokio::select! {
                        _ = serving => {}
                        () = evicted => {}
                    }
                });
                // A connection that was evicted for this one closes before the next is accepted.
                tokio::task::yield_now().await;
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn serve_connection(
    stream: TcpStream,
    connection: Arc<Connection>,
    ListenerConfig { tls, behind_proxy }: ListenerConfig,
    routes: Router,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    // With megabytes queued here, a slow reader's progress would not show for a long time.
    socket2::SockRef::from(&stream).set_tcp_notsent_lowat(128 * 1024)?;
    let peer = stream.peer_addr()?.ip();
    let from_this_machine = peer.to_canonical().is_loopback() || peer == stream.local_addr()?.ip();
    let mut first = [0];
    timeout(HANDSHAKE_TIMEOUT, stream.peek(&mut first)).await??;
    if first == [TLS_HANDSHAKE] {
        let routes = routes.layer(axum::Extension(Encrypted));
        let routes = if from_this_machine { routes } else { routes.layer(axum::Extension(RemoteClient)) };
        serve_http(timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await??, connection, routes).await;
    } else if from_this_machine || behind_proxy {
        serve_http(stream, connection, routes).await;
    } else {
        let refusal = "other machines must use https, unless the server runs with --behind-proxy\n";
        serve_http(
            stream,
            connection,
            Router::new().fallback(async move || (StatusCode::FORBIDDEN, refusal)),
        )
        .await;
    }
    Ok(())
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    connection: Arc<Connection>,
    routes: Router,
) {
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).header_read_timeout(KEEP_ALIVE).preserve_header_case(true);
    http.http2().timer(TokioTimer::new()).max_concurrent_streams(1024);
    let service = service_fn(move |request| admission::serve(connection.clone(), routes.clone(), request));
    if let Err(error) = http.serve_connection_with_upgrades(TokioIo::new(stream), service).await {
        tracing::debug!(%error, "a connection failed");
    }
}
