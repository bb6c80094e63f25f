//! HTTP and SOCKS5 proxies. `route` decides whether a connection uses one.

mod bridge;
mod forward;
mod machine;
mod settings;
mod tunnel;

pub(crate) use bridge::bridge;
pub(crate) use forward::forward_requests;
pub(crate) use machine::MachineProxies;
pub use settings::{Login, Proxy, ProxyProtocol, ProxyTls};
pub(crate) use tunnel::{Stream, TunnelError, unreachable};
