//! How a permitted connection gets to its destination: directly, through the machine's proxy, through the sandbox's
//! own, or through both.
//!
//! A proxy that is given a name looks it up itself, and may find a private address where we found a public one. So it
//! gets the address that was checked, unless a rule has named the host.

use std::io;
use std::net::{SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::watch;

use crate::policy::Port;
use crate::proxy::{self, Proxy, Stream, TunnelError};
use crate::{Egress, Gateway, address};

/// Less than a caller inside waits by itself, so that one that has given up holds no slot for long.
const DIAL_TIMEOUT: Duration = Duration::from_secs(60);

pub enum DialError {
    Direct(io::Error),
    /// The reason, for people.
    Proxy(String),
}

pub struct Route<'a> {
    pub egress: &'a Egress,
    pub address: SocketAddrV4,
    /// By which the sandbox has come to know the address.
    pub names: &'a [String],
    pub in_use: &'a watch::Sender<()>,
}

impl Route<'_> {
    pub async fn connect(&self) -> Result<TcpStream, DialError> {
        let timed_out = || Err(DialError::Direct(io::ErrorKind::TimedOut.into()));
        tokio::time::timeout(DIAL_TIMEOUT, self.choose_and_connect()).await.unwrap_or_else(|_| timed_out())
    }

    async fn choose_and_connect(&self) -> Result<TcpStream, DialError> {
        // Through a proxy, this would be the proxy's own loopback.
        if !self.address.ip().is_loopback() {
            if let Some(proxy) = self.egress.proxy() {
                let failed = |reason| DialError::Proxy(format!("the sandbox's proxy {reason}"));
                return self.through_own(&proxy).await.map_err(failed);
            }
            let failed = |reason| DialError::Proxy(format!("the machine's proxy {reason}"));
            if let Some(proxy) =
                self.egress.gateway.proxies.choose(self.address, self.names).map_err(failed)?
            {
                return self.through_machines(proxy).await.map_err(failed);
            }
        }
        if address::is_stand_in(*self.address.ip()) {
            return Err(DialError::Proxy(
                "the machine cannot look its name up, and has no proxy for it".into(),
            ));
        }
        TcpStream::connect(self.address).await.map_err(DialError::Direct)
    }

    async fn through_own(&self, proxy: &Proxy) -> Result<TcpStream, String> {
        let gateway = &self.egress.gateway;
        let address = gateway.find_proxy(proxy).await?;
        let stream = match gateway.proxies.choose(address, std::slice::from_ref(&proxy.host))? {
            Some(first) if !address.ip().is_loopback() => {
                let tunnel = first.connect_and_tunnel(&address.ip().to_string(), address.port()).await;
                tunnel.map_err(|error| format!("lies behind the machine's proxy, which {error}"))?
            }
            _ => Stream::Plain(TcpStream::connect(address).await.map_err(proxy::unreachable)?),
        };
        let host = self.host_among(&self.names_for_proxy(true))?;
        let tunnel =
            proxy.tunnel(stream, &host, self.address.port()).await.map_err(|error| error.to_string())?;
        self.make_plain(tunnel).await
    }

    async fn through_machines(&self, proxy: &Arc<Proxy>) -> Result<TcpStream, String> {
        let names = self.names_for_proxy(false);
        match proxy.connect_and_tunnel(&self.host_among(&names)?, self.address.port()).await {
            Ok(tunnel) => self.make_plain(tunnel).await,
            // Many proxies tunnel only to port 443. Their error pages can repeat a login, so one is never sent this way.
            Err(TunnelError::Status(403 | 405))
                if self.address.port() == 80 && !names.is_empty() && proxy.login.is_none() =>
            {
                let proxy = proxy.clone();
                self.bridge(move |near| proxy::forward_requests(near, proxy, names)).await
            }
            Err(error) => Err(error.to_string()),
        }
    }

    fn names_for_proxy(&self, is_own_proxy: bool) -> Vec<String> {
        let port = Port::Exactly(self.address.port());
        self.names
            .iter()
            .filter(|name| self.egress.may_give_name(name, port, is_own_proxy))
            .cloned()
            .collect()
    }

    fn host_among(&self, names: &[String]) -> Result<String, String> {
        match names.first() {
            Some(name) => Ok(name.clone()),
            None if address::is_stand_in(*self.address.ip()) => {
                Err("may not be given this name, and the machine cannot look it up".into())
            }
            None => Ok(self.address.ip().to_string()),
        }
    }

    async fn make_plain(&self, tunnel: Stream) -> Result<TcpStream, String> {
        match tunnel {
            Stream::Plain(stream) => Ok(stream),
            Stream::Tls(mut stream) => {
                let copy = async move |mut near: TcpStream| {
                    if tokio::io::copy_bidirectional(&mut near, &mut stream).await.is_ok() {
                        let _ = socket2::SockRef::from(&near).set_linger(None);
                    }
                };
                self.bridge(copy).await
            }
        }
    }

    /// A bridge has two more descriptors, so it counts as a second connection.
    async fn bridge<F>(&self, serve: impl FnOnce(TcpStream) -> F) -> Result<TcpStream, String>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let slots = [&self.egress.connections, &self.egress.gateway.slots];
        let [Ok(own), Ok(shared)] = slots.map(|slots| slots.clone().try_acquire_owned()) else {
            return Err(
                "cannot be used, since the sandbox or the server is at its limit of connections".into()
            );
        };
        proxy::bridge(serve, self.in_use.subscribe(), [own, shared]).await.map_err(proxy::unreachable)
    }
}

impl Egress {
    /// Whether the machine's proxy could be given `name`, if the machine cannot look it up.
    pub(crate) fn proxy_may_look_up(&self, name: &str) -> bool {
        self.gateway.proxies.covers(name) && self.may_give_name(name, Port::Any, false)
    }

    fn may_give_name(&self, name: &str, port: Port, is_own_proxy: bool) -> bool {
        let (own, ceiling) = (self.policy.borrow(), &self.gateway.bounds.ceiling);
        // A proxy would take such names for its own machine, or for an address.
        let last_label = name.rsplit('.').next().unwrap_or_default();
        let is_local = last_label == "localhost" || last_label.starts_with("0x");
        let is_permitted = own.judge_name(name, port).is_ok() && ceiling.judge_name(name, port).is_ok();
        if is_local || !is_permitted || own.denies_ranges(port) || ceiling.denies_ranges(port) {
            return false;
        }
        let trusts_own = is_own_proxy || self.is_operators.load(Ordering::Relaxed);
        self.gateway.proxies.takes_all_names
            || ceiling.lists(name, port)
            || (trusts_own && own.lists(name, port))
    }
}

impl Gateway {
    /// The address of a proxy that a client has named, if the server may connect to it. The error follows "the proxy".
    pub async fn find_proxy(&self, proxy: &Proxy) -> Result<SocketAddrV4, String> {
        let forbidden = |reason| format!("may not be reached: {reason}");
        let name =
            if proxy.host.parse::<std::net::IpAddr>().is_ok() { None } else { Some(proxy.host.as_str()) };
        if let Some(name) = name {
            self.check_name(name, proxy.port).map_err(forbidden)?;
        }
        let mut objection = format!("has a name with no IPv4 address, {:?}", proxy.host);
        for address in tokio::net::lookup_host((proxy.host.as_str(), proxy.port)).await.into_iter().flatten()
        {
            let SocketAddr::V4(found) = address else { continue };
            match self.check_address(address, name) {
                Ok(()) => return Ok(found),
                Err(reason) => objection = forbidden(reason),
            }
        }
        Err(objection)
    }
}
