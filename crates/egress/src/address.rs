//! What kind of place an address is, and the addresses that mean something else inside. No I/O.

use std::net::{IpAddr, Ipv4Addr};

/// Where a sandbox finds its resolver.
pub const RESOLVER: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 1);

/// Inside, 127.0.0.0/8 is the sandbox's own. So the host's shows as this reserved block.
const LOOPBACK_ALIAS: u8 = 240;

/// Addresses in this reserved block stand in for names that only a proxy can look up.
const STAND_INS: u8 = 241;

/// The host's 127.0.0.1, as a sandbox names it.
pub const HOST_LOOPBACK: Ipv4Addr = Ipv4Addr::new(LOOPBACK_ALIAS, 0, 0, 1);

/// The address to dial for one that the sandbox named.
pub fn outside(inside: Ipv4Addr) -> Ipv4Addr {
    match inside.octets() {
        [LOOPBACK_ALIAS, b, c, d] => Ipv4Addr::new(127, b, c, d),
        _ => inside,
    }
}

pub fn inside(outside: Ipv4Addr) -> Ipv4Addr {
    match outside.octets() {
        [127, b, c, d] => Ipv4Addr::new(LOOPBACK_ALIAS, b, c, d),
        _ => outside,
    }
}

pub fn stand_in(number: u64) -> Ipv4Addr {
    let [.., b, c, d] = number.to_be_bytes();
    Ipv4Addr::new(STAND_INS, b, c, d)
}

pub fn is_stand_in(address: Ipv4Addr) -> bool {
    address.octets()[0] == STAND_INS
}

/// What keeps `address` from being public, in words that follow "is".
pub fn why_not_public(address: IpAddr) -> Option<&'static str> {
    let address = match address.to_canonical() {
        IpAddr::V4(address) => address,
        // Tunnels and translators hide IPv4 addresses in these, and a sandbox has no IPv6 anyway.
        IpAddr::V6(_) => return Some("an IPv6 address"),
    };
    Some(match address.octets() {
        // Linux takes 0.0.0.0 for the machine itself.
        [127 | 0, ..] => "a loopback address",
        [10, ..] | [172, 16..32, ..] | [192, 168, ..] => "a private address",
        [100, 64..128, ..] => "a shared address",
        [169, 254, ..] => "a link-local address",
        [168, 63, 129, 16] => "a cloud's own service",
        // The first block for examples often joins a virtual machine to its host. The two others have
        // no such use, and serve to test with.
        [192, 0, 0 | 2, _] | [192, 88, 99, _] | [198, 18 | 19, ..] | [224..=255, ..] => "a reserved address",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_closed_block_is_closed_from_edge_to_edge_in_every_spelling() {
        let blocks = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 168.63.129.16/32 169.254.0.0/16 172.16.0.0/12 \
                      192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 224.0.0.0/3";
        for block in blocks.split(' ').map(|block| block.parse::<ipnet::Ipv4Net>().unwrap()) {
            for edge in [block.network(), block.broadcast()] {
                assert!(why_not_public(edge.into()).is_some(), "{edge}");
                assert_eq!(why_not_public(edge.to_ipv6_mapped().into()), why_not_public(edge.into()));
            }
            let beside =
                [block.network().to_bits().checked_sub(1), block.broadcast().to_bits().checked_add(1)];
            for neighbour in beside.into_iter().flatten().map(Ipv4Addr::from_bits) {
                assert_eq!(why_not_public(neighbour.into()), None, "{neighbour}");
                assert_eq!(why_not_public(neighbour.to_ipv6_mapped().into()), None, "{neighbour}");
            }
        }
    }

    #[test]
    fn metadata_services_are_not_public() {
        let wrapped = ["::ffff:a9fe:a9fe", "64:ff9b::a9fe:a9fe", "2002:a9fe:a9fe::", "::a9fe:a9fe"];
        for address in
            ["169.254.169.254", "100.100.100.200", "192.0.0.192", "fd00:ec2::254"].iter().chain(&wrapped)
        {
            assert!(why_not_public(address.parse().unwrap()).is_some(), "{address}");
        }
    }

    #[test]
    fn the_alias_of_loopback_is_judged_as_loopback() {
        let alias = inside(Ipv4Addr::new(127, 1, 2, 3));
        assert!(!alias.is_loopback());
        assert_eq!(outside(alias), Ipv4Addr::new(127, 1, 2, 3));
    }
}
