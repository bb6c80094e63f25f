//! Sockets in the sandbox's network, for a host that cannot enter it. No packet passes through the agent.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use arenite_protocol::NetworkRequest;
use arenite_sys::{routes, sockets};
use rustix::net::{AddressFamily, SocketFlags, SocketType, ipproto};

pub fn serve(host: BorrowedFd<'_>, request: NetworkRequest) {
    let (errno, made) = match carry_out(request) {
        Ok(made) => (0, made),
        Err(error) => (error.raw_os_error().map_or(u8::MAX, |errno| errno as u8), Vec::new()),
    };
    // The connection is new, so it has room.
    let _ = sockets::send_descriptors(host, errno, &made.iter().map(AsFd::as_fd).collect::<Vec<_>>());
}

fn carry_out(request: NetworkRequest) -> io::Result<Vec<OwnedFd>> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = |kind, protocol| rustix::net::socket_with(AddressFamily::INET, kind, flags, Some(protocol));
    match request {
        NetworkRequest::Open(address) => {
            let raw = vec![socket(SocketType::RAW, ipproto::TCP)?, socket(SocketType::RAW, ipproto::UDP)?];
            routes::route_all_to_loopback(routes::socket()?.as_fd(), address)?;
            Ok(raw)
        }
        NetworkRequest::Close => {
            routes::remove_default_route(routes::socket()?.as_fd())?;
            Ok(Vec::new())
        }
        NetworkRequest::BindTransparent(address) => {
            let socket = socket(SocketType::STREAM, ipproto::TCP)?;
            sockets::bind_transparent(socket.as_fd(), address)?;
            Ok(vec![socket])
        }
    }
}
