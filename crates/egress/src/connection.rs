//! An outbound connection: judged, dialled, and carried for as long as the policy permits it.

use std::io;
use std::net::{IpAddr, SocketAddrV4};
use std::sync::{Arc, OnceLock};

use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::address::{self, RESOLVER};
use crate::intercept::{Greeting, Intercepted, Interceptor, peek_at_greeting};
use crate::peers::{PeerConnection, PeerFailure, is_member_address};
use crate::policy::Port;
use crate::route::{DialError, Route};
use crate::sniff::{HostSniffer, Sniffed};
use crate::{Egress, Policy, Protocol, dns, relay};

pub enum Failure {
    /// By the policy, or by the destination.
    Refused,
    Unreachable,
}

/// The outer half of a connection, which the destination has accepted.
pub struct Connection {
    target: Target,
    destination: Destination,
    changes: watch::Receiver<Policy>,
    _slots: [OwnedSemaphorePermit; 2],
}

enum Destination {
    Resolver,
    Peer(PeerConnection),
    Outside(TcpStream),
}

struct Target {
    egress: Arc<Egress>,
    address: SocketAddrV4,
    names: Vec<String>,
    /// Whether the sandbox had a proxy of its own when it dialled. The connection outlives that setting.
    had_own_proxy: bool,
    /// The hosts that the sandbox has asked for there.
    requested_hosts: OnceLock<Vec<String>>,
    /// Dropping it tells a proxy's bridge that the connection is over.
    in_use: watch::Sender<()>,
}

impl Target {
    fn refuse(&self, name: Option<&String>, reason: String) -> Failure {
        let shown = match name {
            Some(name) => format!("{name}:{}", self.address.port()),
            None => self.address.to_string(),
        };
        self.egress.refuse(Protocol::Tcp, &shown, reason);
        Failure::Refused
    }

    fn judge(&self) -> Result<(), Failure> {
        let (address, port) = (IpAddr::V4(*self.address.ip()), Port::Exactly(self.address.port()));
        self.egress
            .ask(|policy| policy.judge_address(address, port, &self.names))
            .map_err(|reason| self.refuse(self.names.first(), reason))?;
        let Some(requested) = self.requested_hosts.get() else { return Ok(()) };
        for name in requested {
            self.egress
                .ask(|policy| policy.judge_requested_host(address, port, name))
                .map_err(|reason| self.refuse(Some(name), reason))?;
        }
        Ok(())
    }

    async fn connect(&self, names: &[String]) -> Result<TcpStream, Failure> {
        let route = Route { egress: &self.egress, address: self.address, names, in_use: &self.in_use };
        route.connect().await.map_err(|error| match error {
            DialError::Direct(cause) => failure_of(&cause),
            DialError::Proxy(reason) => self.refuse(self.names.first(), reason),
        })
    }

    /// Hands a connection to a secret's host over, if the address that was dialled is that host's.
    async fn intercept(
        &self,
        interceptor: &dyn Interceptor,
        greeting: Greeting,
        inside: TcpStream,
        mut outside: TcpStream,
    ) -> Result<(), Failure> {
        let host = &greeting.site.host;
        self.requested_hosts.get_or_init(|| vec![host.clone()]);
        self.judge()?;
        if !self.names.contains(host) {
            // A program may have kept the address from before a fork, or from an earlier server.
            dns::learn(&self.egress, host).await;
            if !self.egress.resolved().names_of(*self.address.ip()).contains(host) {
                let reason = format!("it is a secret's host, and {} is not its address", self.address.ip());
                return Err(self.refuse(Some(host), reason));
            }
        }
        // Without a certificate, only the route says who answers.
        if !greeting.site.is_tls {
            if self.had_own_proxy || self.egress.proxy().is_some() {
                let reason = "it is a secret's host for plain HTTP, which the sandbox's own proxy could read";
                return Err(self.refuse(Some(host), reason.into()));
            }
            // The machine's proxy may have been given another of the address's names.
            if self.names.iter().any(|name| name != host) {
                drop(outside);
                outside = self.connect(std::slice::from_ref(host)).await?;
            }
        }
        relay::set_options(&inside, &outside).map_err(|cause| failure_of(&cause))?;
        let (egress, destination) = (self.egress.clone(), greeting.site.to_string());
        let refuse = Box::new(move |reason| egress.refuse(Protocol::Tcp, &destination, reason));
        interceptor.carry(Intercepted { greeting, inside, outside, refuse }).await;
        Ok(())
    }

    /// Whether the bytes that came next from the sandbox may leave, and whether to look at any more.
    fn inspect(&self, sniffer: &mut HostSniffer, bytes: &[u8]) -> io::Result<bool> {
        let judged = match sniffer.add(bytes) {
            Sniffed::Unfinished => return Ok(true),
            Sniffed::Hosts(names) => {
                self.requested_hosts.get_or_init(|| names);
                self.judge()
            }
            Sniffed::Unreadable => {
                let reason = "the policy names hosts, and this TLS or HTTP greeting cannot be read";
                Err(self.refuse(self.names.first(), reason.into()))
            }
        };
        match judged {
            Ok(()) => Ok(false),
            Err(_) => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }
}

impl Egress {
    /// Judges a destination that the sandbox named, and connects to it.
    pub async fn dial(self: &Arc<Self>, named: SocketAddrV4) -> Result<Connection, Failure> {
        let address = SocketAddrV4::new(address::outside(*named.ip()), named.port());
        let names = self.resolved().names_of(*address.ip());
        let is_stand_in = address::is_stand_in(*address.ip()) && !names.is_empty();
        let (requested_hosts, in_use) = (OnceLock::new(), watch::Sender::default());
        let had_own_proxy = self.proxy().is_some();
        let target = Target { egress: self.clone(), address, names, had_own_proxy, requested_hosts, in_use };
        let changes = self.policy.subscribe();
        let to_resolver = named == SocketAddrV4::new(RESOLVER, dns::PORT);
        let peers = if is_member_address(*named.ip()) { self.peers.get() } else { None };
        if !to_resolver && peers.is_none() {
            let closed =
                |what| target.refuse(None, format!("it is {what}, which only --allow-private opens"));
            if !is_stand_in {
                self.gateway.check_public(*address.ip()).map_err(closed)?;
            }
            target.judge()?;
        }
        let take = |slots: &Arc<Semaphore>, reason: &dyn Fn() -> String| {
            slots.clone().try_acquire_owned().map_err(|_| target.refuse(None, reason()))
        };
        let slots = [
            take(&self.connections, &|| {
                format!("the sandbox is at its limit of {} connections", self.gateway.slots_each)
            })?,
            take(&self.gateway.slots, &|| {
                "the server is at its limit of connections; raise `ulimit -n`".into()
            })?,
        ];
        let destination = match peers {
            Some(peers) => match peers.connect(named).await {
                Ok(connection) => Destination::Peer(connection),
                Err(PeerFailure::Absent(reason)) => return Err(target.refuse(None, reason)),
                Err(PeerFailure::Connect(cause)) => return Err(failure_of(&cause)),
            },
            None if to_resolver => Destination::Resolver,
            None => Destination::Outside(target.connect(&target.names).await?),
        };
        Ok(Connection { target, destination, changes, _slots: slots })
    }

    /// The answer to a datagram, if it is a DNS query: whichever server it was meant for, it is ours to
    /// answer. No other datagram leaves.
    pub async fn datagram(&self, to: SocketAddrV4, content: &[u8]) -> Result<Vec<u8>, Failure> {
        let answer =
            if to.port() == dns::PORT { dns::answer(self, content, dns::Transport::Udp).await } else { None };
        answer.ok_or_else(|| {
            self.refuse(Protocol::Udp, &to.to_string(), "only TCP and DNS are carried".into());
            Failure::Refused
        })
    }
}

fn failure_of(cause: &io::Error) -> Failure {
    if cause.kind() == io::ErrorKind::ConnectionRefused { Failure::Refused } else { Failure::Unreachable }
}

async fn carry_to_peer(egress: &Egress, inside: TcpStream, peer: PeerConnection) {
    tokio::select! {
        biased;
        _ = relay::join(inside, peer.stream, |_| Ok(false), egress.sending.subscribe()) => {}
        () = peer.peer_stopped => {}
    }
}

impl Connection {
    /// Joins it to the inner half. Any end but an orderly one, dropping this included, is a reset.
    pub async fn carry(self, inside: TcpStream) {
        let Self { target, destination, mut changes, _slots } = self;
        let egress = &target.egress;
        let outside = match destination {
            Destination::Resolver => return dns::serve(egress, inside).await,
            Destination::Peer(peer) => return carry_to_peer(egress, inside, peer).await,
            Destination::Outside(stream) => stream,
        };
        let has_names = egress.gateway.bounds.ceiling.has_names() || egress.policy.borrow().has_names();
        let mut sniffer = HostSniffer::default();
        let inspect = |bytes: &[u8]| if has_names { target.inspect(&mut sniffer, bytes) } else { Ok(false) };
        let revoked = async { while changes.changed().await.is_ok() && target.judge().is_ok() {} };
        let carried = async {
            let sending = egress.sending.subscribe();
            if let Some(interceptor) = egress.interceptor() {
                let sites = interceptor.sites().await;
                let greeting = peek_at_greeting(&sites, target.address.port(), &inside, &outside).await;
                if let Some(greeting) = greeting {
                    let _ = Box::pin(target.intercept(interceptor, greeting, inside, outside)).await;
                    return;
                }
            }
            let _ = relay::join(inside, outside, inspect, sending).await;
        };
        tokio::select! {
            biased;
            () = revoked => {}
            () = carried => {}
        }
    }
}
