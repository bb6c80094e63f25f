//! The agent's part when gVisor saves the whole sandbox.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::AsFd;

use arenite_protocol::link::{AfterSave, Control, Link, Obstacles};
use arenite_protocol::{UsageSources, frame};

use crate::boot::BootDescriptors;
use crate::commands::Commands;
use crate::usage::UsageCounters;

/// Returns once in the sandbox that is saved, and once in each copy.
pub fn wait_through_save(link: &mut Link, commands: &mut Commands) -> io::Result<()> {
    // Their files are the host's, so gVisor could not save them.
    commands.workload.counters =
        UsageCounters::new(UsageSources::default(), &mut BootDescriptors::Inherited)?;
    link.send(Control::ReadyToSave(Obstacles {
        has_outside_connections: has_outside_connections(),
        shared_mapping_bytes: shared_mapping_bytes(),
    }));
    link.flush_all()?;

    let (descriptors, after) = link.with_socket(|socket| {
        let (_, descriptors) = arenite_sys::sockets::receive_descriptors(socket.as_fd())?;
        Ok((descriptors, frame::receive::<AfterSave>(socket, frame::MAX_REQUEST)?))
    })?;
    let mut descriptors = BootDescriptors::Received(after.numbers.into_iter().zip(descriptors).collect());
    commands.workload.counters = UsageCounters::new(after.usage, &mut descriptors)?;
    if after.is_copy {
        link.close_connections();
        commands.continue_in_copy()?;
        link.send(Control::Restored);
    }
    Ok(())
}

fn shared_mapping_bytes() -> u64 {
    // Several processes may map the same memory.
    let mut size_by_inode = HashMap::new();
    for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        let maps = std::fs::read(entry.path().join("maps")).unwrap_or_default();
        size_by_inode.extend(String::from_utf8_lossy(&maps).lines().filter_map(parse_shared_mapping));
    }
    size_by_inode.into_values().fold(0, u64::saturating_add)
}

/// The inode and the size, if this line of `/proc/PID/maps` is a shared mapping with no file behind it.
fn parse_shared_mapping(line: &str) -> Option<(u64, u64)> {
    let [range, rights, _, _, inode, name, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    if !rights.ends_with('s') || !(name == "/dev/zero" || name.starts_with("/SYSV")) {
        return None;
    }
    let (start, end) = range.split_once('-')?;
    let size = u64::from_str_radix(end, 16).ok()?.checked_sub(u64::from_str_radix(start, 16).ok()?)?;
    Some((inode.parse().ok()?, size))
}

/// Whether a program has a TCP connection that does not go through the loopback.
fn has_outside_connections() -> bool {
    let tables =
        ["/proc/net/tcp", "/proc/net/tcp6"].map(|path| std::fs::read_to_string(path).unwrap_or_default());
    tables.iter().flat_map(|table| table.lines()).any(is_outside_connection)
}

fn is_outside_connection(line: &str) -> bool {
    const CONNECTING: &str = "02";
    let [_, _, peer, state, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else { return false };
    // gVisor shows no peer until the connection is made.
    state == CONNECTING
        || parse_address(peer).is_some_and(|peer| !peer.is_loopback() && !peer.is_unspecified())
}

/// The tables print each four bytes of an address as a number.
fn parse_address(with_port: &str) -> Option<IpAddr> {
    let (digits, _) = with_port.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..digits.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(digits.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(four) => Some(Ipv4Addr::from(four).into()),
        Err(_) => Some(Ipv6Addr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_connection_that_leaves_the_loopback_counts() {
        for (peer, state, is_outside) in [
            ("00000000:0000", "0A", false),
            ("0100007F:0050", "01", false),
            ("00000000000000000000000001000000:0050", "01", false),
            ("0000000000000000FFFF00000100007F:0050", "01", false),
            ("rem_address", "st", false),
            ("077100CB:01BB", "08", true),
            ("0000000000000000FFFF0000077100CB:01BB", "01", true),
            ("00000000:0000", "02", true),
        ] {
            assert_eq!(
                is_outside_connection(&format!("3: 020000C0:9C40 {peer} {state} 0:0")),
                is_outside,
                "{peer}"
            );
        }
    }
}
