//! The server: one port, with Arenite's own API in [`v1`] and other vendors' in [`compat`]. Each only
//! translates between its wire format and the node.

mod access;
mod address;
mod app;
mod compat;
mod connections;
mod console;
pub mod convert;
mod exchange;
mod forks;
mod front;
mod health;
mod idempotency;
mod listener;
pub mod mcp;
mod metrics;
mod multipart;
mod proxy;
mod published;
mod request;
mod rest;
mod status;
mod tls;
mod transfer;
mod tree;
mod v1;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use arenite_api::time;
use arenite_common::{Error, ErrorKind, Result};
use arenite_node::{Node, NodeConfig, Startup};
use arenite_sandbox::Facts;
use arenite_sandbox::network::Policy;
use tokio::task::JoinHandle;

pub use self::address::Address;
use self::app::{App, Shared};
pub use self::compat::e2b::LOCAL_DOMAIN;
use self::idempotency::IdempotentIds;
use self::listener::Door;
pub use self::published::Domain;
use self::published::Published;
pub use self::tls::cryptography;

pub struct Config {
    pub listen: SocketAddr,
    /// More names for the local authority's certificate, or the name on the operator's.
    pub tls_names: Vec<String>,
    /// The operator's certificate chain and key.
    pub certificate: Option<(PathBuf, PathBuf)>,
    /// Whether other machines may use plain HTTP.
    pub behind_proxy: bool,
    /// Where published ports are served: under a wildcard domain, or else on this second port.
    pub publish_domain: Option<Domain>,
    pub publish_port: Option<u16>,
    /// Of the sandboxes that are made through MCP.
    pub mcp_network: Policy,
    /// How many sandboxes are kept ready.
    pub pool: usize,
}

pub struct Server {
    pub address: Address,
    /// Of a sandbox that was started to see that it can be done.
    pub facts: Facts,
    announced: std::fs::File,
    app: App,
    accepting: JoinHandle<()>,
}

impl Server {
    /// Returns once sandboxes can be made.
    pub async fn start(startup: Startup, node: NodeConfig, config: Config) -> Result<Self> {
        let data = startup.data().clone();
        let socket = listener::bind(config.listen)?;
        let bound = socket.local_addr().map_err(|cause| failed("listen", cause))?;
        let door = Door { tls: tls::acceptor(&data, &config)?, behind_proxy: config.behind_proxy };
        let token = access::owner_token(&data)?;
        let (ceiling, meters) = (node.network.ceiling.clone(), Arc::new(metrics::SandboxMeters::default()));
        let (node, facts) = Node::open(startup, node, Some(meters.clone())).await?;
        let socket = socket.listen(4096).map_err(|cause| failed("listen", cause))?;
        let published = Published::start(node.clone(), door.clone(), bound, &data, &config).await?;
        node.default_image(None).await?;
        let app = Arc::new(Shared { node, ceiling, published, idempotent_ids: IdempotentIds::new(&token) });
        let accepting = tokio::spawn(listener::serve(
            socket,
            door,
            front::routes(&app, token, config.mcp_network.clone(), &meters),
        ));
        let (address, announced) = Address::publish(&data, bound, &config)?;
        app.node.start_pool(config.pool);
        Ok(Self { address, facts, announced, app, accepting })
    }

    /// With `keep_running`, the sandboxes stay for the next server to adopt.
    pub async fn stop(self, keep_running: bool) {
        self.app.node.begin_closing();
        drop(self.announced);
        self.app.published.stop().await;
        // Meanwhile, callers can still hear that the server is shutting down.
        self.app.node.close(keep_running).await;
        self.accepting.abort();
        let _ = self.accepting.await;
    }
}

fn failed(step: impl std::fmt::Display, cause: impl std::fmt::Display) -> Error {
    ErrorKind::Internal.error(format!("cannot {step}: {cause}"))
}
