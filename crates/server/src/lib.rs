//! The server: one port, one token, and a folder for each dialect. A dialect only translates between
//! its wire format and the engine.

mod access;
mod address;
mod databricks;
mod listener;
mod proxy;
mod tls;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use arenite_engine::managed::{Engine, Foundation};
use arenite_engine::{Error, ErrorKind, Facts, Limits, Result};
use axum::Router;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

pub use self::address::Address;
pub use self::databricks::{extensions::wire, wire as databricks_wire};
pub use self::tls::cryptography;

pub struct Config {
    pub listen: SocketAddr,
    /// The limits of a sandbox whose creator names none.
    pub limits: Limits,
    /// More names for the local authority's certificate, or the name on the operator's.
    pub tls_names: Vec<String>,
    /// The operator's certificate chain and key.
    pub certificate: Option<(PathBuf, PathBuf)>,
    /// Whether other machines may use plain HTTP.
    pub behind_proxy: bool,
}

struct Shared {
    engine: Engine,
    token: String,
    limits: Limits,
}

type App = Arc<Shared>;

pub struct Server {
    pub address: Address,
    /// Of a sandbox that was started to see that it can be done.
    pub facts: Facts,
    published: std::fs::File,
    engine: Engine,
    accepting: JoinHandle<()>,
}

impl Server {
    /// Returns once sandboxes can be made.
    pub async fn start(foundation: Foundation, config: Config) -> Result<Self> {
        let data = foundation.data().clone();
        let socket = listener::bind(config.listen)?;
        let bound = socket.local_addr().map_err(|cause| failed("listen", cause))?;
        let tls = tls::acceptor(&data, &config)?;
        let token = access::owner_token(&data)?;
        let engine = Engine::open(foundation).await?;
        let facts = engine.probe(config.limits).await?;
        let app = Arc::new(Shared { engine: engine.clone(), token, limits: config.limits });
        let socket = socket.listen(4096).map_err(|cause| failed("listen", cause))?;
        let accepting = accept(socket, tls, app, config.behind_proxy);
        let (address, published) = Address::publish(&data, bound, &config)?;
        Ok(Self { address, facts, published, engine, accepting })
    }

    /// With `keep_running`, the sandboxes stay for the next server to adopt.
    pub async fn stop(self, keep_running: bool) {
        drop(self.published);
        self.accepting.abort();
        if !keep_running {
            self.engine.stop_all().await;
        }
    }
}

fn accept(
    socket: TcpListener,
    tls: tokio_rustls::TlsAcceptor,
    app: App,
    behind_proxy: bool,
) -> JoinHandle<()> {
    let routes = Router::new().route("/healthz", get(async || "ok\n")).merge(databricks::routes(app));
    tokio::spawn(listener::serve(socket, tls, routes, behind_proxy))
}

fn failed(step: impl std::fmt::Display, cause: impl std::fmt::Display) -> Error {
    ErrorKind::Internal.error(format!("cannot {step}: {cause}"))
}
