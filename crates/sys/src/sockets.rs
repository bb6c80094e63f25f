//! Descriptors that travel through a socket, a socket's peer, and sockets that bind a foreign address.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddrV4;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::retry_on_intr;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};

use crate::errno::check;

const ROOM: usize = rustix::cmsg_space!(ScmRights(16));

/// Sends one byte, and up to 16 descriptors with it.
pub fn send_descriptors(socket: BorrowedFd<'_>, byte: u8, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    send_with_descriptors(socket, &[byte], descriptors)
}

pub(crate) fn send_with_descriptors(
    socket: BorrowedFd<'_>,
    message: &[u8],
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let mut room = [MaybeUninit::uninit(); ROOM];
    let mut control = SendAncillaryBuffer::new(&mut room);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::Error::from_raw_os_error(libc::ETOOMANYREFS));
    }
    retry_on_intr(|| {
        rustix::net::sendmsg(socket, &[IoSlice::new(message)], &mut control, SendFlags::NOSIGNAL)
    })?;
    Ok(())
}

/// Receives what [`send_descriptors`] has sent. The end of the connection is an error.
pub fn receive_descriptors(socket: BorrowedFd<'_>) -> io::Result<(u8, Vec<OwnedFd>)> {
    let mut byte = [0];
    let descriptors = receive_with_descriptors(socket, &mut byte)?;
    Ok((byte[0], descriptors))
}

pub(crate) fn receive_with_descriptors(
    socket: BorrowedFd<'_>,
    message: &mut [u8],
) -> io::Result<Vec<OwnedFd>> {
    let mut room = [MaybeUninit::uninit(); ROOM];
    let mut control = RecvAncillaryBuffer::new(&mut room);
    let receive = || {
        rustix::net::recvmsg(socket, &mut [IoSliceMut::new(message)], &mut control, RecvFlags::CMSG_CLOEXEC)
    };
    if retry_on_intr(receive)?.bytes == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let descriptors = control.drain().filter_map(|message| match message {
        RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
        _ => None,
    });
    Ok(descriptors.flatten().collect())
}

/// The process at the other end of a Unix socket, unless it lies outside our PID namespace.
pub fn peer(socket: BorrowedFd<'_>) -> io::Result<Option<rustix::process::Pid>> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of::<libc::ucred>() as libc::socklen_t;
    // SAFETY: the kernel writes at most `len` bytes to `peer`.
    check(unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut len,
        )
    })?;
    Ok(rustix::process::Pid::from_raw(peer.pid))
}

/// Binds a TCP socket to any address, whatever else has the port now or later. Needs `CAP_NET_ADMIN`
/// over the socket's network namespace.
pub fn bind_transparent(socket: BorrowedFd<'_>, address: SocketAddrV4) -> io::Result<()> {
    let set = |level, option, on: libc::c_int| {
        let (value, len) = ((&raw const on).cast(), size_of_val(&on) as libc::socklen_t);
        // SAFETY: the kernel reads `len` bytes from `on`.
        check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, value, len) })
    };
    set(libc::IPPROTO_IP, libc::IP_TRANSPARENT, 1)?;
    set(libc::IPPROTO_TCP, libc::TCP_REPAIR, 1)?;
    rustix::net::bind(socket, &address)?;
    set(libc::IPPROTO_TCP, libc::TCP_REPAIR, 0)?;
    set(libc::SOL_SOCKET, libc::SO_REUSEADDR, 1).map(drop)
}

/// The inode of the socket that a Unix socket is connected to, given its own. `None` if there is none any more.
pub fn unix_peer_inode(inode: u32) -> io::Result<Option<u32>> {
    const BY_FAMILY: u32 = 20;
    const SHOW_PEER: u32 = 4;
    const PEER_ATTRIBUTE: u32 = 2;
    let netlink = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        Some(rustix::net::netlink::SOCK_DIAG),
    )?;
    let header = [40, BY_FAMILY | (libc::NLM_F_REQUEST as u32) << 16, 0, 0];
    // A `struct unix_diag_req`, for a socket in any state and with any cookie.
    let request = [libc::AF_UNIX as u32, u32::MAX, inode, SHOW_PEER, u32::MAX, u32::MAX];
    let message: Vec<u8> = header.into_iter().chain(request).flat_map(u32::to_le_bytes).collect();
    rustix::net::send(&netlink, &message, SendFlags::empty())?;
    let mut answer = [[0; 4]; 16];
    rustix::net::recv(&netlink, answer.as_flattened_mut(), RecvFlags::DONTWAIT)?;
    // The header and a `struct unix_diag_msg` take eight words. An attribute begins with its length and its type.
    let [_, kind, _, _, _, _, _, _, attribute, peer, ..] = answer.map(u32::from_le_bytes);
    if kind & 0xffff != BY_FAMILY {
        return Err(io::ErrorKind::Unsupported.into());
    }
    Ok(if attribute >> 16 == PEER_ATTRIBUTE && peer != 0 { Some(peer) } else { None })
}
