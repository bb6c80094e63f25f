//! Making namespaces, and the little set-up that a new one needs.

use std::fs::{self, File};
use std::io;
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::ioctl::{Opcode, Setter, ioctl};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use rustix::process::{Pid, Uid, WaitId, WaitIdOptions, WaitOptions, waitid, waitpid};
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

/// Namespaces that a short-lived helper is making while the caller does other things. Needs root.
///
/// The kernel charges a user namespace's inotify watches, queued signals and so on to its owner,
/// which is whoever made it. So the helper takes that id first.
pub struct Preparation {
    helper: Pid,
    order: Box<Order>,
    _stack: Vec<u128>,
}

struct Order {
    owner: Uid,
    with_network: bool,
    network: AtomicI32,
}

pub struct Prepared {
    pub user: OwnedFd,
    /// Has its loopback up, and belongs to the caller's user namespace.
    pub network: Option<OwnedFd>,
}

impl Preparation {
    pub fn start(owner: u32, with_network: bool) -> io::Result<Self> {
        extern "C" fn helper(order: *mut libc::c_void) -> libc::c_int {
            // SAFETY: `start` passes an `Order` that lives until this process has been reaped.
            Order::fill(unsafe { &*order.cast() }).err().map_or(0, Errno::raw_os_error)
        }

        let order = Box::new(Order {
            owner: Uid::from_raw_unchecked(owner),
            with_network,
            network: AtomicI32::new(-1),
        });
        let mut stack = Vec::<u128>::with_capacity(4096);
        let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
        // With no exit signal the helper stays a zombie even where SIGCHLD is ignored, and a zombie
        // keeps its user namespace.
        let flags = libc::CLONE_VM | libc::CLONE_FILES;
        // SAFETY: the helper has its own stack, and only makes raw system calls, which touch neither
        // the allocator nor `errno`. Dropping `Self` waits for it, so its stack and order outlive it.
        let pid =
            check(unsafe { libc::clone(helper, top.cast(), flags, (&raw const *order).cast_mut().cast()) })?;
        let helper = Pid::from_raw(pid).expect("only the helper sees zero");
        if let Some(mut elsewhere) = rustix::thread::sched_getaffinity(None).ok().filter(|_| with_network) {
            // Left alone, it would often queue behind its parent. With one core this just fails.
            elsewhere.unset(rustix::thread::sched_getcpu());
            let _ = rustix::thread::sched_setaffinity(Some(helper), &elsewhere);
        }
        Ok(Self { helper, order, _stack: stack })
    }

    /// Waits for the namespaces, and gives the user namespace its maps.
    pub fn finish(self, uid_map: &str, gid_map: &str) -> io::Result<Prepared> {
        let helper = self.helper;
        let exited = WaitIdOptions::EXITED
            | WaitIdOptions::NOWAIT
            | WaitIdOptions::from_bits_retain(libc::__WALL as u32);
        let status =
            retry_on_intr(|| waitid(WaitId::Pid(helper), exited))?.and_then(|status| status.exit_status());
        let network = self.order.take_network();
        if status != Some(0) {
            return Err(io::Error::from_raw_os_error(status.unwrap_or(libc::EINTR)));
        }
        fs::write(format!("/proc/{helper}/uid_map"), uid_map)?;
        fs::write(format!("/proc/{helper}/gid_map"), gid_map)?;
        Ok(Prepared { user: File::open(format!("/proc/{helper}/ns/user"))?.into(), network })
    }
}

impl Drop for Preparation {
    fn drop(&mut self) {
        let _ =
            retry_on_intr(|| waitpid(Some(self.helper), WaitOptions::from_bits_retain(libc::__WALL as u32)));
        self.order.take_network();
    }
}

impl Order {
    fn fill(&self) -> Result<(), Errno> {
        let unshare = |flags| {
            // SAFETY: the descriptor table is not unshared.
            unsafe { rustix::thread::unshare_unsafe(flags) }
        };
        if self.with_network {
            unshare(UnshareFlags::NEWNET)?;
            raise_loopback()?;
            let network = rustix::fs::open(c"/proc/self/ns/net", OFlags::CLOEXEC, Mode::empty())?;
            self.network.store(network.into_raw_fd(), Ordering::Release);
        }
        rustix::thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)?;
        rustix::thread::set_thread_res_uid(None, self.owner, None)?;
        unshare(UnshareFlags::NEWUSER)
    }

    fn take_network(&self) -> Option<OwnedFd> {
        let number = self.network.swap(-1, Ordering::Acquire);
        // SAFETY: the helper opened it in the table that we share, and gave it up.
        (number >= 0).then(|| unsafe { OwnedFd::from_raw_fd(number) })
    }
}

/// Brings up the loopback interface of the calling thread's network namespace.
pub fn raise_loopback() -> Result<(), Errno> {
    let socket = socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    // SAFETY: zeros are a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as _;
    // SAFETY: this request reads one `ifreq`.
    unsafe { ioctl(socket, Setter::<{ libc::SIOCSIFFLAGS as Opcode }, _>::new(request)) }
}
