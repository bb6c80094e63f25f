//! What `sudo` sends to the agent, and where.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;

use arenite_protocol::{ByteBuf, Ids};
use serde::{Deserialize, Serialize};

/// The client sends its stdio and its working folder, then this, and then the number of each signal that it gets.
/// The answer is one byte, the exit code.
#[derive(Serialize, Deserialize)]
pub struct SudoRequest {
    pub arguments: Vec<ByteBuf>,
    pub env: Vec<ByteBuf>,
    pub caller: Ids,
}

/// Private to the sandbox's network namespace.
pub fn address() -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name("arenite-sudo")
}
