//! A sandbox's outbound traffic and its policy.
//!
//! A back end catches what the sandbox sends, and brings it here as a destination with a stream, or as
//! a DNS query. An [`Egress`] judges it and makes the real connection, with the host's own sockets.

mod address;
mod connection;
mod dns;
mod download;
mod egress;
mod gateway;
mod intercept;
mod peers;
mod policy;
mod proxy;
mod refusals;
mod relay;
mod resolved;
mod route;
mod rule;
mod site;
mod sniff;

pub use address::{HOST_LOOPBACK, RESOLVER};
pub use connection::{Connection, Failure};
pub use egress::Egress;
pub use gateway::{Bounds, Gateway, is_public};
pub use intercept::{Greeting, Intercepted, Interceptor};
pub use ipnet::IpNet;
pub use peers::{PeerConnection, PeerFailure, Peers, Pending, member_address};
pub use policy::Policy;
pub use proxy::{Login, Proxy, ProxyProtocol, ProxyTls};
pub use refusals::{Protocol, Refusal};
pub use rule::{Rule, parse_range};
pub use site::{Site, SitePattern};
