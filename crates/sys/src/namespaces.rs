//! Making namespaces, and the little set-up that a new one needs.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use rustix::process::Uid;
use rustix::thread::{CapabilitiesSecureBits, UnshareFlags};

use crate::check;

/// A set of namespace kinds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Namespaces(pub(crate) u32);

impl Namespaces {
    pub const USER: Self = Self(libc::CLONE_NEWUSER as u32);
    pub const MOUNT: Self = Self(libc::CLONE_NEWNS as u32);
    pub const PID: Self = Self(libc::CLONE_NEWPID as u32);
    pub const NETWORK: Self = Self(libc::CLONE_NEWNET as u32);
    pub const IPC: Self = Self(libc::CLONE_NEWIPC as u32);
    pub const UTS: Self = Self(libc::CLONE_NEWUTS as u32);
    pub const CGROUP: Self = Self(libc::CLONE_NEWCGROUP as u32);
}

impl std::ops::BitOr for Namespaces {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Moves the calling thread into new namespaces.
pub fn unshare(kinds: Namespaces) -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table is unsound, and `Namespaces` cannot name that.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::from_bits_retain(kinds.0)) }?)
}

/// Makes `command` start in a user namespace of its own, with no ids mapped yet.
pub fn start_in_user_namespace(command: &mut Command) {
    // SAFETY: the hook makes one system call and allocates nothing.
    unsafe { command.pre_exec(|| unshare(Namespaces::USER)) };
}

/// Makes a user namespace that belongs to `owner`, with the given maps. Needs root.
///
/// The kernel charges a namespace's inotify watches, queued signals and so on to its owner, which is
/// whoever made it. So a short-lived child makes it, under that id.
pub fn user_namespace(owner: u32, uid_map: &str, gid_map: &str) -> io::Result<OwnedFd> {
    extern "C" fn child(owner: *mut libc::c_void) -> libc::c_int {
        let owner = Uid::from_raw_unchecked(owner.addr() as u32);
        let made = rustix::thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)
            .and_then(|()| rustix::thread::set_thread_res_uid(None, owner, None))
            // SAFETY: the descriptor table is not unshared.
            .and_then(|()| unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER) });
        made.err().map_or(0, |error| error.raw_os_error())
    }

    let mut stack = Vec::<u128>::with_capacity(4096);
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    // With no exit signal the child stays a zombie even where SIGCHLD is ignored, and a zombie keeps
    // its user namespace.
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES;
    let argument = std::ptr::without_provenance_mut(owner as usize);
    // SAFETY: the child runs on its own stack and only makes system calls. This thread sleeps until
    // the child has exited, so the stack outlives it.
    let pid = check(unsafe { libc::clone(child, top.cast(), flags, argument) })?;
    let namespace = fs::write(format!("/proc/{pid}/uid_map"), uid_map)
        .and_then(|()| fs::write(format!("/proc/{pid}/gid_map"), gid_map))
        .and_then(|()| File::open(format!("/proc/{pid}/ns/user")));
    let mut status = 0;
    // SAFETY: `status` is valid for the write.
    check(unsafe { libc::waitpid(pid, &mut status, libc::__WALL) })?;
    match libc::WEXITSTATUS(status) {
        0 => Ok(namespace?.into()),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}

/// Brings up the loopback interface of the calling thread's network namespace.
pub fn raise_loopback() -> io::Result<()> {
    let socket = socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    // SAFETY: zeros are a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as _;
    // SAFETY: this request reads one `ifreq`.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) })?;
    Ok(())
}
