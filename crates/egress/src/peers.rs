//! The other sandboxes of a sandbox's group, as its way out sees them. No policy has a say in these.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::pin::Pin;

use tokio::net::TcpStream;

/// The members of a group have their addresses in this /16. It is reserved, so no public host has one.
const BLOCK: [u8; 2] = [198, 19];

pub type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// The address by which the rest of its group knows a member.
pub fn member_address(number: u16) -> Ipv4Addr {
    let [high, low] = number.to_be_bytes();
    Ipv4Addr::new(BLOCK[0], BLOCK[1], high, low)
}

pub(crate) fn is_member_address(address: Ipv4Addr) -> bool {
    address.octets().starts_with(&BLOCK)
}

pub trait Peers: Send + Sync {
    /// Empty for a name that is not the group's. `name` is in lower case.
    fn resolve(&self, name: &str) -> Vec<Ipv4Addr>;

    fn connect(&self, to: SocketAddrV4) -> Pending<'_, Result<PeerConnection, PeerFailure>>;
}

pub struct PeerConnection {
    pub stream: TcpStream,
    /// Ends when the peer has stopped, which `stream` may never notice.
    pub peer_stopped: Pending<'static, ()>,
}

pub enum PeerFailure {
    /// No member that the sandbox may reach runs there. This is the reason, for people.
    Absent(String),
    Connect(std::io::Error),
}
