//! A socket option that `rustix` and `socket2` lack.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::check;

/// Runs `bind` so that it succeeds whatever else is bound to the port. Needs `CAP_NET_ADMIN` over
/// the socket's network namespace, and clears `SO_REUSEADDR`.
pub fn sharing_the_port(socket: BorrowedFd<'_>, bind: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let repair = |on: libc::c_int| {
        let (value, len) = ((&raw const on).cast(), size_of_val(&on) as libc::socklen_t);
        // SAFETY: the kernel reads `len` bytes from `on`.
        check(unsafe {
            libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_REPAIR, value, len)
        })
    };
    repair(1)?;
    bind()?;
    repair(0).map(drop)
}
