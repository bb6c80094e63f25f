//! What the sandboxes of one process share: the operator's bounds, and the descriptors.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;
use rustix::process::{Resource, getrlimit};
use tokio::sync::Semaphore;

use crate::policy::{Objection, Port, Verdict};
use crate::proxy::MachineProxies;
use crate::{Policy, address};

const MOST_CONNECTIONS: usize = 1024;

/// What no sandbox's own policy can widen.
#[derive(Clone, Debug)]
pub struct Bounds {
    pub ceiling: Policy,
    /// Ranges that count as public here.
    pub private: Vec<IpNet>,
}

pub struct Gateway {
    pub(crate) bounds: Bounds,
    /// One for each connection or lookup, of any sandbox.
    pub(crate) slots: Arc<Semaphore>,
    pub(crate) slots_each: usize,
    pub(crate) proxies: MachineProxies,
}

impl Gateway {
    /// Takes at most half of this process's descriptors, and lets a sandbox have a quarter of those.
    pub fn new(bounds: Bounds) -> Arc<Self> {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 24) as usize;
        // A connection has two ends.
        let slots = descriptors / 2 / 2;
        Arc::new(Self {
            bounds,
            slots: Semaphore::new(slots).into(),
            slots_each: MOST_CONNECTIONS.min(slots / 4),
            proxies: MachineProxies::from_environment(),
        })
    }

    /// Whether the server may look `name` up on a client's behalf. The error is the reason, for people.
    pub fn check_name(&self, name: &str, port: u16) -> Result<(), String> {
        self.ask(&Policy::PUBLIC, |policy| policy.judge_name(name, Port::Exactly(port)))
    }

    /// Whether the server may dial `address` on a client's behalf. `name` is the one that led to it.
    pub fn check_address(&self, address: SocketAddr, name: Option<&str>) -> Result<(), String> {
        let (address, port) = (address.ip().to_canonical(), Port::Exactly(address.port()));
        let is_opened = self.bounds.private.iter().any(|range| range.contains(&address));
        let public = match address {
            IpAddr::V4(address) => self.check_public(address),
            IpAddr::V6(_) if is_opened => Ok(()),
            IpAddr::V6(_) => Err("an IPv6 address"),
        };
        public.map_err(|what| format!("it is {what}, which only the server's --allow-private opens"))?;
        let names = Vec::from_iter(name.map(String::from));
        self.ask(&Policy::PUBLIC, |policy| policy.judge_address(address, port, &names))
    }

    /// Asks the operator's policy and a sandbox's own. The error is the reason, for people.
    pub(crate) fn ask(&self, own: &Policy, question: impl Fn(&Policy) -> Verdict<'_>) -> Result<(), String> {
        let ask = |policy, whose| {
            question(policy).map_err(|objection| match objection {
                Objection::Denied(rule) => format!("{whose} policy denies {rule}"),
                Objection::NotListed => format!("{whose} policy does not allow it"),
            })
        };
        ask(&self.bounds.ceiling, "the server's")?;
        ask(own, "the")
    }

    /// Whether `address` is public, or has been opened by the operator. The error follows "is".
    pub(crate) fn check_public(&self, address: Ipv4Addr) -> Result<(), &'static str> {
        // No range opens the block that Linux takes for the machine itself.
        let opened = self.bounds.private.iter().any(|range| range.contains(&IpAddr::V4(address)));
        if opened && address.octets()[0] != 0 {
            return Ok(());
        }
        check_external(address)
    }
}

fn check_external(address: Ipv4Addr) -> Result<(), &'static str> {
    if let Some(why) = address::why_not_public(address.into()) {
        return Err(why);
    }
    match arenite_sys::routes::is_own_address(address) {
        Ok(false) => Ok(()),
        Ok(true) => Err("an address of this machine"),
        Err(_) => Err("not known to lie outside this machine"),
    }
}

pub fn is_public(address: Ipv4Addr) -> bool {
    check_external(address).is_ok()
}
