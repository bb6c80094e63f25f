//! Keeps a pull to the hosts and addresses that it may reach.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};

use reqwest::Url;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

/// Says where a pull may connect. An error is the reason, for people.
pub trait Firewall: Send + Sync {
    /// Whether `name` may be looked up, for a connection to `port`.
    fn check_name(&self, name: &str, port: u16) -> Result<(), String>;

    /// `name` is the one that led to the address, if any did.
    fn check_address(&self, address: SocketAddr, name: Option<&str>) -> Result<(), String>;
}

/// Gives the HTTP client the very addresses that were checked, so a name cannot change its answer in between.
pub(crate) struct CheckedResolver {
    firewall: Arc<dyn Firewall>,
    permitted: Mutex<HashMap<String, Vec<SocketAddr>>>,
}

async fn look_up(name: &str) -> io::Result<Vec<SocketAddr>> {
    Ok(tokio::net::lookup_host((name, 0)).await?.collect())
}

impl CheckedResolver {
    pub fn new(firewall: Arc<dyn Firewall>) -> Self {
        Self { firewall, permitted: Mutex::default() }
    }

    /// Must come before each request.
    pub async fn check(&self, url: &Url) -> io::Result<()> {
        let host = url.host_str().unwrap_or_default();
        let port = url.port_or_known_default().unwrap_or_default();
        let checked = match host.trim_matches(['[', ']']).parse() {
            Ok(address) => self.firewall.check_address(SocketAddr::new(address, port), None),
            Err(_) => self.check_name(host, port).await,
        };
        checked.map_err(|reason| {
            io::Error::new(io::ErrorKind::PermissionDenied, format!("{host} may not be reached: {reason}"))
        })
    }

    async fn check_name(&self, host: &str, port: u16) -> Result<(), String> {
        let name = host.trim_end_matches('.');
        self.firewall.check_name(name, port)?;
        // A name with no address fails when it is dialled, unless a proxy looks it up instead.
        let mut found = look_up(host).await.unwrap_or_default();
        found.sort_by_key(SocketAddr::is_ipv6);
        let mut permitted = Vec::new();
        let mut refusals = Vec::new();
        for address in found {
            match self.firewall.check_address(SocketAddr::new(address.ip(), port), Some(name)) {
                Ok(()) => permitted.push(address),
                Err(reason) => refusals.push(reason),
            }
        }
        if permitted.is_empty() && !refusals.is_empty() {
            return Err(refusals.remove(0));
        }
        self.permitted.lock().unwrap_or_else(PoisonError::into_inner).insert(host.into(), permitted);
        Ok(())
    }
}

impl Resolve for CheckedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let checked =
            self.permitted.lock().unwrap_or_else(PoisonError::into_inner).get(name.as_str()).cloned();
        Box::pin(async move {
            let addresses = match checked {
                Some(addresses) => addresses,
                // Each request's own host has been checked, so this is the operator's proxy.
                None => look_up(name.as_str()).await?,
            };
            if addresses.is_empty() {
                return Err(format!("no address was found for {}", name.as_str()).into());
            }
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}
