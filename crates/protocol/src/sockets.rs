//! Sockets inside a sandbox that the host connects to, or listens on.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SocketAddress {
    Tcp(SocketAddr),
    /// A path.
    Unix(ByteBuf),
}
