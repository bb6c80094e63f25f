//! What the operator decides of the server itself. The node has its own settings.

use std::net::SocketAddr;
use std::path::PathBuf;

use arenite_node::PoolSize;
use arenite_sandbox::network::Policy;

use crate::published::Domain;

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
    pub pool: PoolSize,
}
