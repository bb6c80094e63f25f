//! Starts and stops the server.

use std::sync::Arc;

use arenite_common::Result;
use arenite_node::{Node, NodeConfig, Startup};
use arenite_sandbox::Facts;
use tokio::task::{JoinHandle, block_in_place};

use crate::address::Address;
use crate::app::{App, AppState};
use crate::config::Config;
use crate::error::failed;
use crate::idempotency::IdempotentIds;
use crate::listener::{self, ListenerConfig};
use crate::metrics::SandboxMeters;
use crate::published::Published;
use crate::ssh::HostKey;
use crate::{access, routing, tls};

pub struct Server {
    pub address: Address,
    /// Of a sandbox that was started to see that it can be done.
    pub facts: Facts,
    url_file: std::fs::File,
    app: App,
    accepting: JoinHandle<()>,
}

impl Server {
    /// Returns once sandboxes can be made.
    pub async fn start(startup: Startup, node: NodeConfig, config: Config) -> Result<Self> {
        let data = startup.data().clone();
        let socket = listener::bind(config.listen)?;
        let bound = socket.local_addr().map_err(|cause| failed("listen", cause))?;
        let tls = block_in_place(|| tls::acceptor(&data, &config))?;
        let listener_config = ListenerConfig { tls, behind_proxy: config.behind_proxy };
        let token = block_in_place(|| access::owner_token(&data))?;
        let ceiling = node.network.ceiling.clone();
        let meters = Arc::new(SandboxMeters::default());
        let (node, facts) = Node::open(startup, node, Some(meters.clone())).await?;
        let socket = socket.listen(4096).map_err(|cause| failed("listen", cause))?;
        let published =
            Published::start(node.clone(), listener_config.clone(), bound, &data, &config).await?;
        node.default_image(None).await?;
        let idempotent_ids = IdempotentIds::new(&token);
        let ssh_host_key = HostKey::new(&token);
        let app = Arc::new(AppState {
            node,
            ceiling,
            published,
            idempotent_ids,
            ssh_host_key,
            watchers: Arc::default(),
        });
        let routes = routing::routes(&app, token, config.mcp_network.clone(), &meters);
        let accepting = tokio::spawn(listener::serve(socket, listener_config, routes));
        let (address, url_file) = block_in_place(|| Address::publish(&data, bound, &config))?;
        app.node.start_pool(config.pool);
        Ok(Self { address, facts, url_file, app, accepting })
    }

    /// With `keep_running`, the sandboxes stay for the next server to adopt.
    pub async fn stop(self, keep_running: bool) {
        self.app.node.begin_closing();
        drop(self.url_file);
        self.app.published.stop().await;
        // Meanwhile, callers are still told that the server is shutting down.
        self.app.node.close(keep_running).await;
        self.accepting.abort();
        let _ = self.accepting.await;
    }
}
