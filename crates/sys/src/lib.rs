//! Safe wrappers over the kernel calls that `rustix` lacks or marks unsafe. All `unsafe` code is
//! here, and no policy.

#![allow(unsafe_code)]

pub mod credentials;
pub mod descriptors;
pub mod disks;
pub mod filters;
mod helper;
pub mod memory;
pub mod mounts;
pub mod namespaces;
pub mod process;
pub mod routes;
pub mod seccomp_notify;
pub mod signals;
pub mod sockets;
pub mod space;

use std::io;

/// Turns the C convention of -1 and `errno` into a result.
fn check<T: PartialEq + From<i8>>(returned: T) -> io::Result<T> {
    if returned == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(returned) }
}
