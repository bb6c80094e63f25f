//! The few routing requests that Arenite makes, over netlink. Each acts on the network namespace in
//! which its socket was made.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use libc::{NLM_F_ACK, NLM_F_CREATE, NLM_F_REPLACE};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

const HEADER: usize = 16;
const INET: u8 = libc::AF_INET as u8;
const LOOPBACK: [u8; 4] = 1u32.to_ne_bytes();
const PUT: i32 = NLM_F_ACK | NLM_F_CREATE | NLM_F_REPLACE;

#[rustfmt::skip]
const DEFAULT_ROUTE: [u8; 12] =
    [INET, 0, 0, 0, libc::RT_TABLE_MAIN, libc::RTPROT_STATIC, libc::RT_SCOPE_LINK, libc::RTN_UNICAST, 0, 0, 0, 0];

/// Gives the loopback interface `address`, and sends everything out through it from there.
pub fn route_all_to_loopback(netlink: BorrowedFd<'_>, address: Ipv4Addr) -> io::Result<()> {
    let on_loopback = [[INET, 32, 0, libc::RT_SCOPE_UNIVERSE], LOOPBACK].concat();
    request(netlink, libc::RTM_NEWADDR, PUT, &on_loopback, &[(libc::IFA_LOCAL, &address.octets())])?;
    let way = [(libc::RTA_OIF, &LOOPBACK[..]), (libc::RTA_PREFSRC, &address.octets())];
    request(netlink, libc::RTM_NEWROUTE, PUT, &DEFAULT_ROUTE, &way)?;
    // Without this, which not every kernel can do, `ping` waits for ever.
    let _ = prohibit_icmp(netlink);
    Ok(())
}

/// Makes a veth pair. The first has `address` and a default route through `gateway`, for a network
/// stack in user space to take over. All that arrives at the second is taken for this machine's own.
pub fn add_veth_pair(
    netlink: BorrowedFd<'_>,
    address: Ipv4Addr,
    gateway: Ipv4Addr,
    mtu: u32,
) -> io::Result<()> {
    const PEER: u16 = 1;
    const INPUT_DEVICE: u16 = 3;
    const TO_TABLE: u8 = 1;
    const TABLE: u8 = 100;
    let [near, far] = [100u32, 101].map(u32::to_ne_bytes);
    let address = address.octets();
    let mtu = mtu.to_ne_bytes();
    let up = (libc::IFF_UP as u32).to_ne_bytes();
    let device = |index, flags| [[0; 4], index, flags, flags].concat();
    let named = |name: &'static [u8]| [(libc::IFLA_IFNAME, name), (libc::IFLA_MTU, &mtu)];
    let peer = pack(&[(PEER, &[device(far, [0; 4]), pack(&named(b"far\0"))].concat())]);
    let kind = pack(&[(libc::IFLA_INFO_KIND, b"veth"), (libc::IFLA_INFO_DATA, &peer)]);
    let pair = [&named(b"eth0\0")[..], &[(libc::IFLA_LINKINFO, &kind)]].concat();
    request(netlink, libc::RTM_NEWLINK, NLM_F_ACK | NLM_F_CREATE, &device(near, up), &pair)?;
    request(netlink, libc::RTM_SETLINK, NLM_F_ACK, &device(far, up), &[])?;
    let own = [[INET, 24, 0, libc::RT_SCOPE_UNIVERSE], near].concat();
    request(netlink, libc::RTM_NEWADDR, PUT, &own, &[(libc::IFA_LOCAL, &address)])?;
    let route = |prefix, table, scope, kind, way: &[(u16, &[u8])]| {
        let route = [INET, prefix, 0, 0, table, libc::RTPROT_STATIC, scope, kind, 0, 0, 0, 0];
        request(netlink, libc::RTM_NEWROUTE, PUT, &route, way).map(drop)
    };
    let (main, unicast) = (libc::RT_TABLE_MAIN, libc::RTN_UNICAST);
    route(0, main, libc::RT_SCOPE_UNIVERSE, unicast, &[(libc::RTA_GATEWAY, &gateway.octets())])?;
    route(32, main, libc::RT_SCOPE_LINK, unicast, &[(libc::RTA_DST, &address), (libc::RTA_OIF, &far)])?;
    route(0, TABLE, libc::RT_SCOPE_HOST, libc::RTN_LOCAL, &[(libc::RTA_OIF, &LOOPBACK)])?;
    let rule = [INET, 0, 0, 0, TABLE, 0, 0, TO_TABLE, 0, 0, 0, 0];
    request(netlink, libc::RTM_NEWRULE, NLM_F_ACK | NLM_F_CREATE, &rule, &[(INPUT_DEVICE, b"far\0")])
        .map(drop)
}

pub fn socket() -> io::Result<OwnedFd> {
    Ok(rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?)
}

/// Makes ICMP for any address but a local one fail at once. Fails if that has been done before.
fn prohibit_icmp(netlink: BorrowedFd<'_>) -> io::Result<()> {
    const PRIORITY: u16 = 6;
    const IP_PROTOCOL: u16 = 22;
    const PROHIBIT: u8 = 8;
    // Only the rule for local addresses comes before it.
    let which = [(PRIORITY, &1u32.to_ne_bytes()[..]), (IP_PROTOCOL, &[libc::IPPROTO_ICMP as u8])];
    let flags = NLM_F_ACK | NLM_F_CREATE | libc::NLM_F_EXCL;
    request(netlink, libc::RTM_NEWRULE, flags, &[INET, 0, 0, 0, 0, 0, 0, PROHIBIT, 0, 0, 0, 0], &which)
        .map(drop)
}

/// Succeeds too if there is none.
pub fn remove_default_route(netlink: BorrowedFd<'_>) -> io::Result<()> {
    match request(netlink, libc::RTM_DELROUTE, NLM_F_ACK, &DEFAULT_ROUTE, &[]) {
        Err(error) if error.raw_os_error() != Some(libc::ESRCH) => Err(error),
        _ => Ok(()),
    }
}

/// Whether this machine would keep a packet for `address` to itself. No packet is sent.
pub fn is_own_address(address: Ipv4Addr) -> io::Result<bool> {
    let netlink = socket()?;
    let question = [INET, 32, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    match request(netlink.as_fd(), libc::RTM_GETROUTE, 0, &question, &[(libc::RTA_DST, &address.octets())]) {
        Ok(route) => Ok(route[7] == libc::RTN_LOCAL),
        // No route, or an `unreachable`, `prohibit` or `blackhole` one.
        Err(error)
            if matches!(
                error.raw_os_error(),
                Some(libc::ENETUNREACH | libc::EHOSTUNREACH | libc::EACCES | libc::EINVAL)
            ) =>
        {
            Ok(false)
        }
        Err(error) => Err(error),
    }
}

fn pack(attributes: &[(u16, &[u8])]) -> Vec<u8> {
    let mut packed = Vec::new();
    for (kind, value) in attributes {
        packed.extend([4 + value.len() as u16, *kind].into_iter().flat_map(u16::to_ne_bytes));
        packed.extend(*value);
        packed.resize(packed.len().next_multiple_of(4), 0);
    }
    packed
}

/// Returns the start of the answer's body. The kernel answers before `send` returns.
fn request(
    netlink: BorrowedFd<'_>,
    kind: u16,
    flags: i32,
    body: &[u8],
    attributes: &[(u16, &[u8])],
) -> io::Result<[u8; 12]> {
    let attributes = pack(attributes);
    let mut message = Vec::from(((HEADER + body.len() + attributes.len()) as u32).to_ne_bytes());
    message.extend([kind, (flags | libc::NLM_F_REQUEST) as u16].into_iter().flat_map(u16::to_ne_bytes));
    message.resize(HEADER, 0);
    message.extend(body.iter().chain(&attributes));
    rustix::net::send(netlink, &message, SendFlags::empty())?;
    let mut answer = [0; HEADER + 12];
    rustix::net::recv(netlink, &mut answer, RecvFlags::DONTWAIT)?;
    let [_, _, _, _, kind_0, kind_1, _, _, _, _, _, _, _, _, _, _, body @ ..] = answer;
    let answer_kind = i32::from(u16::from_ne_bytes([kind_0, kind_1]));
    let errno = i32::from_ne_bytes([body[0], body[1], body[2], body[3]]);
    if answer_kind == libc::NLMSG_ERROR && errno < 0 {
        return Err(io::Error::from_raw_os_error(-errno));
    }
    Ok(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_this_machines_and_a_stranger_is_not() {
        assert!(is_own_address(Ipv4Addr::new(127, 3, 2, 1)).unwrap());
        assert!(!is_own_address(Ipv4Addr::new(203, 0, 113, 77)).unwrap());
    }
}
