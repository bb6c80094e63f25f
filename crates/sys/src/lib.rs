//! Safe wrappers over the kernel calls that `rustix` lacks or marks unsafe. All `unsafe` code is
//! here, and no policy.

#![allow(unsafe_code)]

pub mod bpf;
pub mod clocks;
pub mod credentials;
pub mod descriptors;
pub mod disks;
pub mod edits;
mod errno;
pub mod filters;
mod helper;
pub mod leases;
pub mod memory;
pub mod mount_table;
pub mod mounts;
pub mod namespaces;
pub mod process;
#[cfg(target_arch = "x86_64")]
pub mod restorer;
pub mod routes;
pub mod seccomp_notify;
pub mod shared_child;
pub mod signals;
pub mod sockets;
pub mod space;
#[cfg(target_arch = "x86_64")]
pub mod trace;
