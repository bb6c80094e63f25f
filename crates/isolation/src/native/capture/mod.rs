//! Catches a `native` sandbox's outbound traffic, from outside and with no device or firewall.
//!
//! The sandbox's default route leads to its own loopback. The kernel has no way to answer from an
//! address that it does not own, so a packet for the outside meets silence, and raw sockets in the
//! namespace see it. To take a connection, we bind the address that it is for and connect back to the
//! caller, which TCP knows as a simultaneous open. So `connect` inside ends only when we have decided,
//! and from then on the kernel's own TCP carries the bytes.
//!
//! Nothing of this lives in the sandbox but the route, so any later server can take it up again.

mod packet;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use arenite_sys::descriptors::watch_own;
use arenite_sys::namespaces::{Namespaces, SocketKind, sockets_in};
use arenite_sys::routes;
use rustix::net::{AddressFamily, SendFlags, SocketType, ipproto};
use socket2::{SockFilter, SockRef};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::{TcpSocket, TcpStream};

pub use self::packet::{Attempt, Rejection};
use crate::Running;
use crate::ids::is_kernels_root;

/// A sandbox's own address. RFC 7335 sets its block aside for use within one host.
pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 2);

const NETLINK: SocketKind = (AddressFamily::NETLINK, SocketType::RAW, None);

/// Longer than any DNS query.
const LONGEST: usize = 1500;

pub struct Capture {
    sandbox: Arc<Running>,
    segments: AsyncFd<OwnedFd>,
    datagrams: AsyncFd<OwnedFd>,
}

impl Capture {
    /// Gives the sandbox its route. Needs a Tokio runtime.
    pub fn open(sandbox: Arc<Running>) -> io::Result<Self> {
        let raw = |protocol| (AddressFamily::INET, SocketType::RAW, Some(protocol));
        let [segments, datagrams, netlink] =
            sockets(&sandbox, [raw(ipproto::TCP), raw(ipproto::UDP), NETLINK])?;
        for (socket, only_openings) in [(&segments, true), (&datagrams, false)] {
            let socket = SockRef::from(socket);
            socket.attach_filter(&filter(only_openings))?;
            socket.set_header_included_v4(true)?;
            socket.set_recv_buffer_size(1 << 20)?;
        }
        routes::route_all_to_loopback(netlink.as_fd(), ADDRESS)?;
        // Without this, which not every kernel can do, `ping` waits for ever.
        let _ = routes::prohibit_icmp(netlink.as_fd());
        Ok(Self { sandbox, segments: watch_own(segments)?, datagrams: watch_own(datagrams)? })
    }

    /// Takes the route away, so that the sandbox's own kernel refuses everything.
    pub fn close(sandbox: &Running) -> io::Result<()> {
        let [netlink] = sockets(sandbox, [NETLINK])?;
        routes::remove_default_route(netlink.as_fd())
    }

    /// The next attempt to reach the outside, with its content if it is a datagram. One that is left
    /// unanswered may come again. Safe to cancel.
    pub async fn next(&self) -> io::Result<(Attempt, Vec<u8>)> {
        let read = |socket: &OwnedFd| {
            let mut packet = [0; LONGEST];
            let len = rustix::io::read(socket, &mut packet)?;
            Ok(Attempt::read(&packet[..len]).map(|(attempt, content)| (attempt, content.to_vec())))
        };
        loop {
            let packet = tokio::select! {
                packet = self.segments.async_io(Interest::READABLE, read) => packet?,
                packet = self.datagrams.async_io(Interest::READABLE, read) => packet?,
            };
            // A packet may have come before the filter did.
            if let Some(outbound) = packet.filter(|(attempt, _)| leaves(*attempt.to.ip())) {
                return Ok(outbound);
            }
        }
    }

    /// Completes a connection, and gives the end that stands for its destination.
    pub async fn accept(&self, attempt: &Attempt) -> io::Result<TcpStream> {
        let sandbox = self.sandbox.clone();
        let make = move || sockets(&sandbox, [(AddressFamily::INET, SocketType::STREAM, None)]);
        let [socket] = tokio::task::spawn_blocking(make).await??;
        let socket = TcpSocket::from_std_stream(socket.into());
        SockRef::from(&socket).set_ip_transparent_v4(true)?;
        // A server inside may have the same port, now or later.
        arenite_sys::sockets::sharing_the_port(socket.as_fd(), || socket.bind(attempt.to.into()))?;
        socket.set_reuseaddr(true)?;
        tokio::time::timeout(Duration::from_secs(10), socket.connect(attempt.from.into())).await?
    }

    pub fn reject(&self, attempt: &Attempt, why: Rejection) {
        self.send(attempt, &attempt.rejection(why));
    }

    pub fn reply(&self, datagram: &Attempt, content: &[u8]) {
        self.send(datagram, &datagram.reply(content));
    }

    /// As on any network a packet may be lost, and the sandbox then asks again.
    fn send(&self, attempt: &Attempt, packet: &[u8]) {
        let _ =
            rustix::net::sendto(&self.datagrams, packet, SendFlags::empty(), &SocketAddr::V4(attempt.from));
    }
}

fn sockets<const N: usize>(sandbox: &Running, kinds: [SocketKind; N]) -> io::Result<[OwnedFd; N]> {
    // Without root, our power over the network namespace comes from the user namespace that owns it.
    let namespaces =
        if is_kernels_root() { Namespaces::NETWORK } else { Namespaces::NETWORK | Namespaces::USER };
    sockets_in(sandbox.as_fd(), namespaces, kinds)
}

fn leaves(destination: Ipv4Addr) -> bool {
    !(destination == ADDRESS
        || destination.is_loopback()
        || destination.is_multicast()
        || destination.is_broadcast())
}

/// Keeps the sandbox's traffic with itself, and the bulk of its connections, from waking us.
fn filter(only_openings: bool) -> Vec<SockFilter> {
    use libc::{
        BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_IND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_LDX, BPF_MSH, BPF_RET, BPF_W,
    };
    const DESTINATION: u32 = 16;
    const FLAGS: u32 = 13;
    let step = |code: u32, value| SockFilter::new(code as u16, 0, 0, value);
    let branch = |value, equal, other| SockFilter::new((BPF_JMP | BPF_JEQ) as u16, equal, other, value);
    let mut program = vec![
        step(BPF_LD | BPF_W | BPF_ABS, DESTINATION),
        branch(ADDRESS.to_bits(), 2, 0),
        step(BPF_LD | BPF_B | BPF_ABS, DESTINATION),
        branch(127, 0, 1),
        step(BPF_RET, 0),
    ];
    if only_openings {
        program.extend([
            step(BPF_LDX | BPF_B | BPF_MSH, 0),
            step(BPF_LD | BPF_B | BPF_IND, FLAGS),
            step(BPF_ALU | BPF_AND, packet::OPENING.0.into()),
            branch(packet::OPENING.1.into(), 1, 0),
            step(BPF_RET, 0),
        ]);
    }
    program.push(step(BPF_RET, LONGEST as u32));
    program
}
