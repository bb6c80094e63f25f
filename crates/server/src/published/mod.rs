//! Published ports: addresses that lead to a port inside, and need only their secret.
//!
//! Under the operator's domain the secret is the host's first label. Without one, no name would do for
//! every client, since Python cannot resolve `*.localhost` on a fresh machine. So the secret is the
//! path's first segment, on a second port that keeps apps off the API's origin.

mod domain;
mod visit;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use arenite_common::{DataDir, Error, Result, write_private};
use arenite_node::{Node, Sandbox};
use axum::Router;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::task::{JoinSet, block_in_place};

pub use self::domain::Domain;
use crate::config::Config;
use crate::error::failed;
use crate::listener::{self, ListenerConfig};
use crate::request::host_of;

/// Holds the second port's number, so that the addresses outlast the server.
const PORT_FILE: &str = "published.port";

pub struct Published {
    node: Node,
    listener_config: ListenerConfig,
    server: SocketAddr,
    domain: Option<Domain>,
    chosen_port: Option<u16>,
    port_file: PathBuf,
    /// The second port and the task that listens there, from when it is first needed.
    second: Mutex<Option<(u16, JoinSet<()>)>>,
}

/// How a client has reached the server.
pub struct ClientOrigin {
    host: Option<String>,
    /// Whether it is on another machine.
    is_remote: bool,
}

impl<S: Sync> FromRequestParts<S> for ClientOrigin {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        Ok(Self {
            host: host_of(&parts.uri, &parts.headers),
            is_remote: parts.extensions.get::<listener::RemoteClient>().is_some(),
        })
    }
}

impl Published {
    pub async fn start(
        node: Node,
        listener_config: ListenerConfig,
        server: SocketAddr,
        data: &DataDir,
        config: &Config,
    ) -> Result<Arc<Self>> {
        let published = Self {
            node,
            listener_config,
            server,
            domain: config.publish_domain.clone(),
            chosen_port: config.publish_port.filter(|port| *port > 0),
            port_file: data.join(PORT_FILE),
            second: Mutex::default(),
        };
        if published.chosen_port.is_some() || (published.domain.is_none() && published.node.has_published()) {
            published.second_port().await?;
        }
        Ok(published.into())
    }

    pub async fn stop(&self) {
        self.second.lock().await.take();
    }

    /// Returns the port's address, which stays the same until it is unpublished.
    pub async fn publish(&self, sandbox: &Sandbox, port: u16, origin: &ClientOrigin) -> Result<String> {
        self.node.check_network(Some(sandbox.record().settings.backend))?;
        self.url(&sandbox.publish(port).await?, origin).await
    }

    pub async fn url(&self, secret: &str, ClientOrigin { host, is_remote }: &ClientOrigin) -> Result<String> {
        let local = self.server.ip().is_loopback();
        if let Some((Domain { secure, .. }, wildcard)) = self.domain.as_ref().zip(self.wildcard()) {
            let secure = secure.unwrap_or(self.listener_config.behind_proxy || !local);
            return Ok(format!("{}://{secret}.{wildcard}", scheme(secure)));
        }
        let port = self.second_port().await?;
        match host {
            Some(host) if !local => {
                let secure = !self.listener_config.behind_proxy && (*is_remote || !is_loopback(host));
                Ok(format!("{}://{host}:{port}/{secret}", scheme(secure)))
            }
            _ => Ok(format!("http://{}/{secret}", SocketAddr::new(self.server.ip(), port))),
        }
    }

    /// The operator's domain, with the port that the public sees.
    pub fn wildcard(&self) -> Option<String> {
        let Domain { name, secure, port } = self.domain.as_ref()?;
        let direct = !self.listener_config.behind_proxy && secure.is_none();
        Some(match port {
            Some(port) => format!("{name}:{port}"),
            None if direct => format!("{name}:{}", self.server.port()),
            None => name.clone(),
        })
    }

    pub fn is_under(&self, name: &str) -> bool {
        self.domain.as_ref().is_some_and(|domain| domain.name == name)
    }

    /// On the operator's port, or else on the `last` one if it is free, or else on any.
    fn listen(&self, last: Option<u16>) -> Result<TcpListener> {
        let listen_on = |port| listener::bind_socket(SocketAddr::new(self.server.ip(), port))?.listen(4096);
        if let Some(port) = self.chosen_port {
            return listen_on(port).map_err(|cause| {
                Error::invalid(format!(
                    "cannot listen on port {port}: {cause}; choose another with --publish-port"
                ))
            });
        }
        if let Some(port) = last {
            match listen_on(port) {
                Ok(socket) => return Ok(socket),
                Err(cause) => {
                    tracing::warn!(%cause, "published ports get new addresses: their port is taken")
                }
            }
        }
        listen_on(0).map_err(|cause| failed("listen for published ports", cause))
    }

    async fn second_port(&self) -> Result<u16> {
        let mut second = self.second.lock().await;
        if let Some((port, _)) = *second {
            return Ok(port);
        }
        let last = block_in_place(|| std::fs::read_to_string(&self.port_file)).ok();
        let last = last.and_then(|text| text.trim().parse().ok());
        let socket = self.listen(last)?;
        let port = socket.local_addr().map_err(|cause| failed("listen for published ports", cause))?.port();
        if last != Some(port) {
            block_in_place(|| write_private(&self.port_file, format!("{port}\n").as_bytes()))
                .map_err(|cause| failed(format_args!("write {:?}", self.port_file), cause))?;
        }
        let routes = Router::new().fallback(visit::on_second_port).with_state(self.node.clone());
        let mut task = JoinSet::new();
        task.spawn(listener::serve(socket, self.listener_config.clone(), routes));
        *second = Some((port, task));
        Ok(port)
    }
}

fn scheme(secure: bool) -> &'static str {
    if secure { "https" } else { "http" }
}

fn is_loopback(host: &str) -> bool {
    host == "localhost"
        || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// On the server's own port: whatever is for a host under the operator's domain never reaches the API.
pub async fn intercept(State(published): State<Arc<Published>>, request: Request, next: Next) -> Response {
    let below = |domain: &Domain| {
        let host = host_of(request.uri(), request.headers())?;
        Some(host.strip_suffix(&domain.name)?.strip_suffix('.')?.to_owned())
    };
    match published.domain.as_ref().and_then(below) {
        Some(secret) => visit::by_host(&published.node, &secret, request).await,
        None => next.run(request).await,
    }
}
