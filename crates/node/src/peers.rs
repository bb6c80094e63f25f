//! Which members of its group a sandbox reaches, by which names, and how it is connected to them.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Weak;

use arenite_catalog::{Membership, Record, State};
use arenite_egress::{PeerConnection, PeerFailure, Peers, Pending, member_address};
use arenite_isolation::ADDRESS;

use crate::sandbox::Sandbox;
use crate::services::Services;

pub struct GroupPeers {
    /// These hold the sandbox, which holds this.
    pub services: Weak<Services>,
    pub workspace: String,
    pub own: Membership,
}

impl GroupPeers {
    fn members(&self) -> Vec<Sandbox> {
        match self.services.upgrade() {
            Some(services) => services.registry.by_group(&self.workspace, &self.own.name),
            None => Vec::new(),
        }
    }

    fn is_on(&self, network: &str) -> bool {
        self.own.attachments.networks.contains_key(network)
    }

    /// The other's membership, if the two have a network in common.
    fn reachable<'a>(&self, other: &'a Record) -> Option<&'a Membership> {
        let group = other.settings.group.as_ref()?;
        let shares_network = group.attachments.networks.keys().any(|network| self.is_on(network));
        (group.id == self.own.id && other.state != State::Deleting && shares_network).then_some(group)
    }

    fn member_at(&self, address: Ipv4Addr) -> Option<Sandbox> {
        self.members().into_iter().find(|member| {
            let record = &member.published().record;
            self.reachable(record).is_some_and(|group| member_address(group.number) == address)
        })
    }

    async fn connect_to_member(&self, to: SocketAddrV4) -> Result<PeerConnection, PeerFailure> {
        let Some(member) = self.member_at(*to.ip()) else {
            return Err(PeerFailure::Absent("no member on this sandbox's networks has that address".into()));
        };
        let Some(session) = member.session() else {
            let record = member.record();
            return Err(PeerFailure::Absent(format!(
                "the sandbox {:?} is {}",
                record.name,
                record.state_name()
            )));
        };
        let stopped = member.stopped();
        let stream = session.connect_from(member_address(self.own.number), to.port()).await;
        let peer_stopped = Box::pin(async move {
            // While the connection is open, the member is not idle.
            let _session = session;
            stopped.await;
        });
        Ok(PeerConnection { stream: stream.map_err(PeerFailure::Connect)?, peer_stopped })
    }
}

impl Peers for GroupPeers {
    fn resolve(&self, name: &str) -> Vec<Ipv4Addr> {
        if let Some(fixed) = self.own.attachments.extra_hosts.get(name) {
            return fixed.clone();
        }
        let mut addresses = Vec::new();
        for member in self.members() {
            let record = &member.published().record;
            let Some(group) = self.reachable(record) else { continue };
            let mut networks = group.attachments.networks.iter();
            if record.name != name
                && !networks.any(|(network, names)| self.is_on(network) && names.contains(name))
            {
                continue;
            }
            // A program may want to listen on the address of its own name.
            addresses.push(if group.number == self.own.number {
                ADDRESS
            } else {
                member_address(group.number)
            });
        }
        addresses
    }

    fn connect(&self, to: SocketAddrV4) -> Pending<'_, Result<PeerConnection, PeerFailure>> {
        Box::pin(self.connect_to_member(to))
    }
}
