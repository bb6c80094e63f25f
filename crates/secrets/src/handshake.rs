//! The two TLS handshakes of a connection: with the sandbox as the host, and with the real host.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use arenite_common::{lock, plain};
use arenite_egress::Greeting;
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::server::NoServerSessionStorage;
use rustls::{ClientConfig, ServerConfig};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_rustls::client::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::authority::{Authority, DAY};
use crate::stream::Stream;

const HTTP1: &[u8] = b"http/1.1";
const HTTP2: &[u8] = b"h2";
const TIMEOUT: Duration = Duration::from_secs(60);
const MOST_CERTIFICATES: usize = 256;
/// Each may buffer megabytes. A sandbox's further connections get HTTP/1.1.
const MOST_HTTP2_CONNECTIONS: usize = 64;

pub struct Halves {
    pub inside: Stream,
    /// `None` if its handshake has failed.
    pub outside: Option<Stream>,
    pub is_http2: bool,
}

/// Of one sandbox.
pub struct Handshakes {
    pub authority: Authority,
    client: TlsConnector,
    /// By host, each with the time that it was made.
    servers: Mutex<HashMap<String, (SystemTime, ServerConfig)>>,
    http2_slots: Arc<Semaphore>,
}

fn client_config() -> io::Result<ClientConfig> {
    // All copies share the roots, which take milliseconds to load.
    static SHARED: OnceLock<ClientConfig> = OnceLock::new();
    let mut config = match SHARED.get() {
        Some(shared) => shared.clone(),
        None => {
            let made = arenite_tls::client_config(Vec::new())?;
            SHARED.get_or_init(|| made).clone()
        }
    };
    // Sessions are not shared, or a host could link one sandbox to another.
    config.resumption = Resumption::in_memory_sessions(128);
    Ok(config)
}

fn explain(failure: &io::Error) -> String {
    match failure.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(cause)) => arenite_tls::explain(cause),
        _ => format!("its TLS handshake failed: {}", plain(failure)),
    }
}

impl Handshakes {
    pub fn new(authority: Authority) -> io::Result<Self> {
        Ok(Self {
            authority,
            client: Arc::new(client_config()?).into(),
            servers: Mutex::default(),
            http2_slots: Semaphore::new(MOST_HTTP2_CONNECTIONS).into(),
        })
    }

    /// `None` if the sandbox's handshake fails. The permit is to be kept while the connection is open.
    pub async fn shake(
        &self,
        greeting: &Greeting,
        inside: TcpStream,
        outside: TcpStream,
        refuse: &(dyn Fn(String) + Send + Sync),
    ) -> Option<(Halves, Option<OwnedSemaphorePermit>)> {
        let host = &greeting.site.host;
        let offers = |protocol: &[u8]| greeting.protocols.iter().any(|offered| offered == protocol);
        let mut slot = if offers(HTTP2) { self.http2_slots.clone().try_acquire_owned().ok() } else { None };
        let http1 = if offers(HTTP1) { vec![HTTP1.to_vec()] } else { Vec::new() };
        let (inside, outside) = if slot.is_some() {
            // The real host chooses the version.
            let outside = self.connect(host, outside, [vec![HTTP2.to_vec()], http1.clone()].concat()).await;
            let is_http2 = match &outside {
                Ok(stream) => stream.get_ref().1.alpn_protocol() == Some(HTTP2),
                Err(_) => !offers(HTTP1),
            };
            if !is_http2 {
                slot = None;
            }
            (self.accept(host, inside, if is_http2 { vec![HTTP2.to_vec()] } else { http1 }).await, outside)
        } else {
            let (outside, inside) =
                tokio::join!(self.connect(host, outside, http1.clone()), self.accept(host, inside, http1));
            (inside, outside)
        };
        let inside = match inside {
            Ok(stream) => stream,
            Err(failure) => {
                refuse(format!(
                    "it is a secret's host, and the program's TLS handshake failed ({}); have the program trust the \
                     file that SSL_CERT_FILE names",
                    plain(&failure)
                ));
                return None;
            }
        };
        let outside = match outside {
            Ok(stream) => Some(Stream::new(stream)),
            Err(failure) => {
                refuse(format!("it is a secret's host, and {}", explain(&failure)));
                None
            }
        };
        Some((Halves { inside, outside, is_http2: slot.is_some() }, slot))
    }

    async fn connect(
        &self,
        host: &str,
        stream: TcpStream,
        protocols: Vec<Vec<u8>>,
    ) -> io::Result<TlsStream<TcpStream>> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let connect = self.client.with_alpn(protocols).connect(name, stream);
        timeout(TIMEOUT, connect).await?
    }

    async fn accept(&self, host: &str, stream: TcpStream, protocols: Vec<Vec<u8>>) -> io::Result<Stream> {
        let mut config = self.server_config(host)?;
        config.alpn_protocols = protocols;
        Ok(Stream::new(timeout(TIMEOUT, TlsAcceptor::from(Arc::new(config)).accept(stream)).await??))
    }

    fn server_config(&self, host: &str) -> io::Result<ServerConfig> {
        let mut servers = lock(&self.servers);
        if let Some((made, config)) = servers.get(host)
            && made.elapsed().is_ok_and(|age| age < DAY)
        {
            return Ok(config.clone());
        }
        let (certificate, key) = self.authority.issue(host).map_err(io::Error::other)?;
        let mut config = ServerConfig::builder_with_provider(self.client.config().crypto_provider().clone())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(vec![certificate], key))
            .map_err(io::Error::other)?;
        // Few programs resume a session, and all would spend time on the tickets.
        config.send_tls13_tickets = 0;
        config.session_storage = Arc::new(NoServerSessionStorage {});
        if servers.len() == MOST_CERTIFICATES {
            servers.clear();
        }
        servers.insert(host.into(), (SystemTime::now(), config.clone()));
        Ok(config)
    }
}
