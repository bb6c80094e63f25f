//! Asks a proxy for a connection to a host.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::{fmt, io};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_socks::tcp::Socks5Stream;

use super::settings::{Login, Proxy, ProxyProtocol, ProxyTls};

const LONGEST_HEAD: usize = 16 << 10;

/// Each reads as what follows "the proxy".
pub enum TunnelError {
    Status(u16),
    Other(String),
}

impl fmt::Display for TunnelError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(407) => formatter.write_str("wants a login, or another one (407)"),
            Self::Status(status) => write!(formatter, "answered {status}"),
            Self::Other(reason) => formatter.write_str(reason),
        }
    }
}

impl From<io::Error> for TunnelError {
    fn from(cause: io::Error) -> Self {
        Self::Other(unreachable(cause))
    }
}

pub fn unreachable(cause: io::Error) -> String {
    format!("cannot be reached: {}", arenite_common::plain(&cause))
}

impl Proxy {
    /// Fails if no connection could be made with its TLS settings.
    pub fn check_tls(&self) -> io::Result<()> {
        if let Some(tls) = &self.tls {
            self.server_name(tls)?;
            client_config(tls)?;
        }
        Ok(())
    }

    fn server_name(&self, tls: &ProxyTls) -> io::Result<ServerName<'static>> {
        ServerName::try_from(tls.server_name.as_ref().unwrap_or(&self.host).clone()).map_err(io::Error::other)
    }

    /// For a proxy that the operator has named, which may have any address.
    pub(crate) async fn connect(&self) -> io::Result<Stream> {
        self.secure(Stream::Plain(TcpStream::connect((self.host.as_str(), self.port)).await?)).await
    }

    pub(crate) async fn connect_and_tunnel(&self, host: &str, port: u16) -> Result<Stream, TunnelError> {
        self.ask(self.connect().await?, host, port).await
    }

    /// `stream` leads to the proxy.
    pub(crate) async fn tunnel(&self, stream: Stream, host: &str, port: u16) -> Result<Stream, TunnelError> {
        self.ask(self.secure(stream).await?, host, port).await
    }

    async fn secure(&self, stream: Stream) -> io::Result<Stream> {
        if let Stream::Plain(stream) = &stream {
            stream.set_nodelay(true)?;
        }
        let Some(tls) = &self.tls else { return Ok(stream) };
        let secured = TlsConnector::from(client_config(tls)?).connect(self.server_name(tls)?, stream).await?;
        Ok(Stream::Tls(secured.into()))
    }

    async fn ask(&self, mut stream: Stream, host: &str, port: u16) -> Result<Stream, TunnelError> {
        match self.protocol {
            ProxyProtocol::Http => ask_by_http(&mut stream, self.login.as_ref(), host, port).await?,
            ProxyProtocol::Socks5 => ask_by_socks(&mut stream, self.login.as_ref(), host, port).await?,
        }
        Ok(stream)
    }
}

fn client_config(tls: &ProxyTls) -> io::Result<Arc<ClientConfig>> {
    static WITH_SYSTEM_AUTHORITIES: OnceLock<Arc<ClientConfig>> = OnceLock::new();
    if let Some(authorities) = &tls.authorities {
        return Ok(arenite_tls::client_config_trusting_only(authorities)?.into());
    }
    let config = arenite_tls::client_config(Vec::new())?;
    Ok(WITH_SYSTEM_AUTHORITIES.get_or_init(|| config.into()).clone())
}

async fn ask_by_socks(
    stream: &mut Stream,
    login: Option<&Login>,
    host: &str,
    port: u16,
) -> Result<(), TunnelError> {
    let asked = match login {
        Some(Login { user, password }) => {
            Socks5Stream::connect_with_password_and_socket(stream, (host, port), user, password).await
        }
        None => Socks5Stream::connect_with_socket(stream, (host, port)).await,
    };
    asked.map(drop).map_err(|cause| TunnelError::Other(format!("failed: {cause}")))
}

async fn ask_by_http(
    stream: &mut Stream,
    login: Option<&Login>,
    host: &str,
    port: u16,
) -> Result<(), TunnelError> {
    let mut request = format!("CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n");
    if let Some(Login { user, password }) = login {
        request += &format!(
            "Proxy-Authorization: Basic {}\r\n",
            BASE64_STANDARD.encode(format!("{user}:{password}"))
        );
    }
    stream.write_all((request + "\r\n").as_bytes()).await?;
    stream.flush().await?;
    // A byte at a time, since a host that speaks first has its greeting right behind the head.
    let mut head = Vec::new();
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") && head.len() < LONGEST_HEAD {
        head.push(stream.read_u8().await?);
    }
    let mut headers = [httparse::EMPTY_HEADER; 128];
    let mut answer = httparse::Response::new(&mut headers);
    match (answer.parse(&head), answer.code) {
        (Ok(httparse::Status::Complete(_)), Some(200..300)) => Ok(()),
        (Ok(httparse::Status::Complete(_)), Some(status)) => Err(TunnelError::Status(status)),
        _ => Err(TunnelError::Other("does not speak HTTP".into())),
    }
}

/// A connection to a proxy, or through one.
pub enum Stream {
    Plain(TcpStream),
    Tls(Box<TlsStream<Stream>>),
}

trait Io: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Io for T {}

impl Stream {
    fn io(self: Pin<&mut Self>) -> Pin<&mut dyn Io> {
        match self.get_mut() {
            Self::Plain(stream) => Pin::new(stream),
            Self::Tls(stream) => Pin::new(stream),
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.io().poll_read(context, buffer) {
            // Many proxies end TLS without saying so first. That is no less than what a plain connection tells.
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            other => other,
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.io().poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io().poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io().poll_shutdown(context)
    }
}
