//! Catches a sandbox's outbound traffic, from outside and with no firewall.
//!
//! The sandbox's default route leads back into its own namespace. The kernel does not answer for an
//! address that it does not own, so it drops an outbound packet, but raw sockets in the namespace see it
//! first. To accept a connection, we bind its destination address and connect back to the caller, which
//! TCP knows as a simultaneous open. So `connect` inside returns only when we have decided, and from then
//! on the kernel's own TCP carries the bytes.
//!
//! Only the route is kept in the sandbox, so any later server can resume the capture.

mod packet;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use arenite_sys::descriptors::watch_own;
use rustix::net::SendFlags;
use socket2::{SockFilter, SockRef};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::Semaphore;

pub use self::packet::{Attempt, Rejection};
use crate::{ADDRESS, Running};

/// Longer than any DNS query.
const MAX_PACKET: usize = 1500;

pub struct Capture {
    sandbox: Arc<Running>,
    /// Bounds the threads that a slow sandbox can keep waiting.
    blocking_calls: Semaphore,
    segments: AsyncFd<OwnedFd>,
    datagrams: AsyncFd<OwnedFd>,
}

impl Capture {
    /// Gives the sandbox its route. Until they are read, its attempts wait in the returned sockets.
    pub fn open_sockets(sandbox: &Running) -> io::Result<[OwnedFd; 2]> {
        let [segments, datagrams] = sandbox.network()?.open()?;
        for (socket, only_syn) in [(&segments, true), (&datagrams, false)] {
            let socket = SockRef::from(socket);
            socket.attach_filter(&filter(only_syn))?;
            socket.set_header_included_v4(true)?;
            socket.set_recv_buffer_size(1 << 20)?;
        }
        Ok([segments, datagrams])
    }

    /// Reads the sockets of [`Self::open_sockets`]. Needs a Tokio runtime.
    pub fn new(sandbox: Arc<Running>, [segments, datagrams]: [OwnedFd; 2]) -> io::Result<Self> {
        Ok(Self {
            sandbox,
            blocking_calls: Semaphore::new(4),
            segments: watch_own(segments)?,
            datagrams: watch_own(datagrams)?,
        })
    }

    pub fn into_sockets(self) -> [OwnedFd; 2] {
        [self.segments.into_inner(), self.datagrams.into_inner()]
    }

    /// The next attempt to reach the outside, with its content if it is a datagram. One that is left
    /// unanswered may come again. Safe to cancel.
    pub async fn next(&self) -> io::Result<(Attempt, Vec<u8>)> {
        let read = |socket: &OwnedFd| {
            let mut packet = [0; MAX_PACKET];
            let len = rustix::io::read(socket, &mut packet)?;
            Ok(Attempt::read(&packet[..len]).map(|(attempt, content)| (attempt, content.to_vec())))
        };
        loop {
            let packet = tokio::select! {
                packet = self.segments.async_io(Interest::READABLE, read) => packet?,
                packet = self.datagrams.async_io(Interest::READABLE, read) => packet?,
            };
            // A packet may have come before the filter did.
            if let Some((attempt, content)) = packet
                && is_outbound(*attempt.to.ip())
            {
                return Ok((attempt, content));
            }
        }
    }

    /// Completes a connection, and gives the end that stands for its destination.
    pub async fn accept(&self, attempt: &Attempt) -> io::Result<TcpStream> {
        let sandbox = self.sandbox.clone();
        let address = attempt.to;
        let permit = self.blocking_calls.acquire().await;
        let socket =
            tokio::task::spawn_blocking(move || sandbox.network()?.bind_transparent(address)).await??;
        drop(permit);
        let socket = TcpSocket::from_std_stream(socket.into());
        tokio::time::timeout(Duration::from_secs(10), socket.connect(attempt.from.into())).await?
    }

    /// A socket in the sandbox's network, whose connections to [`ADDRESS`] seem to come from `source`. The sandbox
    /// needs its route to answer them. Blocks.
    pub fn socket_from(sandbox: &Running, source: Ipv4Addr) -> io::Result<TcpSocket> {
        let socket = sandbox.network()?.bind_transparent(SocketAddrV4::new(source, 0))?;
        Ok(TcpSocket::from_std_stream(socket.into()))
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

fn is_outbound(destination: Ipv4Addr) -> bool {
    !(destination == ADDRESS
        || destination.is_loopback()
        || destination.is_multicast()
        || destination.is_broadcast())
}

/// Keeps the sandbox's traffic with itself, and the bulk of its connections, from waking us.
fn filter(only_syn: bool) -> Vec<SockFilter> {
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
    if only_syn {
        program.extend([
            step(BPF_LDX | BPF_B | BPF_MSH, 0),
            step(BPF_LD | BPF_B | BPF_IND, FLAGS),
            step(BPF_ALU | BPF_AND, packet::OPENING.0.into()),
            branch(packet::OPENING.1.into(), 1, 0),
            step(BPF_RET, 0),
        ]);
    }
    program.push(step(BPF_RET, MAX_PACKET as u32));
    program
}
