//! Making namespaces, and the little set-up that a new one needs.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::ioctl::{Opcode, Setter, ioctl};
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType, socket_with};
use rustix::process::{Pid, Uid, WaitId, WaitIdOptions, WaitOptions, waitid, waitpid};
use rustix::thread::{
    CapabilitiesSecureBits, LinkNameSpaceType, ThreadNameSpaceType, UnshareFlags, move_into_link_name_space,
    move_into_thread_name_spaces,
};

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
/// whoever made it. So a helper makes it, under that id.
pub fn user_namespace(owner: u32, uid_map: &str, gid_map: &str) -> io::Result<OwnedFd> {
    let helper = Helper::start(Job::User { owner: Uid::from_raw_unchecked(owner) })?;
    helper.wait()?;
    fs::write(format!("/proc/{}/uid_map", helper.pid), uid_map)?;
    fs::write(format!("/proc/{}/gid_map", helper.pid), gid_map)?;
    Ok(File::open(format!("/proc/{}/ns/user", helper.pid))?.into())
}

pub type SocketKind = (AddressFamily, SocketType, Option<Protocol>);

/// Makes non-blocking sockets in the namespaces of the process behind a pidfd. A helper goes there,
/// since a process with threads cannot enter a user namespace, and no process can leave one.
pub fn sockets_in<const N: usize>(
    process: BorrowedFd<'_>,
    namespaces: Namespaces,
    kinds: [SocketKind; N],
) -> io::Result<[OwnedFd; N]> {
    let wanted = kinds.map(|kind| (kind, Slot::empty())).into();
    let helper = Helper::start(Job::Sockets { process, namespaces, wanted })?;
    helper.wait()?;
    let Job::Sockets { wanted, .. } = &*helper.job else { return Err(Errno::BADF.into()) };
    let made: Vec<_> = wanted.iter().filter_map(|(_, slot)| slot.take()).collect();
    made.try_into().map_err(|_| Errno::BADF.into())
}

/// A network namespace, with its loopback up, that is being made on another core.
pub struct PendingNetwork(Helper<'static>);

impl PendingNetwork {
    pub fn start() -> io::Result<Self> {
        let helper = Helper::start(Job::Network { made: Slot::empty() })?;
        if let Ok(mut elsewhere) = rustix::thread::sched_getaffinity(None) {
            // Left alone, it would often queue behind its parent. With one core this just fails.
            elsewhere.unset(rustix::thread::sched_getcpu());
            let _ = rustix::thread::sched_setaffinity(Some(helper.pid), &elsewhere);
        }
        Ok(Self(helper))
    }

    /// Waits for the namespace, and moves the calling thread into it.
    pub fn enter(self) -> io::Result<()> {
        self.0.wait()?;
        let Job::Network { made } = &*self.0.job else { return Err(Errno::BADF.into()) };
        let network = made.take().ok_or(Errno::BADF)?;
        Ok(move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?)
    }
}

/// A short-lived process that shares our memory and descriptors, and so costs little to start.
struct Helper<'a> {
    pid: Pid,
    job: Box<Job<'a>>,
    _stack: Vec<u128>,
}

enum Job<'a> {
    User { owner: Uid },
    Network { made: Slot },
    Sockets { process: BorrowedFd<'a>, namespaces: Namespaces, wanted: Vec<(SocketKind, Slot)> },
}

/// Where a helper leaves a descriptor.
struct Slot(AtomicI32);

impl Slot {
    fn empty() -> Self {
        Self(AtomicI32::new(-1))
    }

    fn fill(&self, descriptor: OwnedFd) {
        self.0.store(descriptor.into_raw_fd(), Ordering::Release);
    }

    fn take(&self) -> Option<OwnedFd> {
        let number = self.0.swap(-1, Ordering::Acquire);
        // SAFETY: `fill` gave it up, in the table that we share.
        (number >= 0).then(|| unsafe { OwnedFd::from_raw_fd(number) })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.take();
    }
}

impl<'a> Helper<'a> {
    fn start(job: Job<'a>) -> io::Result<Self> {
        extern "C" fn run(job: *mut libc::c_void) -> libc::c_int {
            // SAFETY: `start` passes a `Job` that lives until this process has been reaped.
            Job::run(unsafe { &*job.cast() }).err().map_or(0, Errno::raw_os_error)
        }

        let (job, mut stack) = (Box::new(job), Vec::<u128>::with_capacity(4096));
        let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
        // With no exit signal it stays a zombie even where SIGCHLD is ignored, and a zombie keeps its
        // user namespace.
        let flags = libc::CLONE_VM | libc::CLONE_FILES;
        let pid = crate::signals::with_all_blocked(|| {
            // SAFETY: the helper has its own stack, runs no signal handler, and only makes raw system
            // calls, which touch neither the allocator nor `errno`. Dropping `Self` waits for it, so its
            // stack and job outlive it.
            check(unsafe { libc::clone(run, top.cast(), flags, (&raw const *job).cast_mut().cast()) })
        })?;
        Ok(Self { pid: Pid::from_raw(pid).expect("only the helper sees zero"), job, _stack: stack })
    }

    /// Waits for it to exit, and leaves it a zombie.
    fn wait(&self) -> io::Result<()> {
        let exited = WaitIdOptions::EXITED
            | WaitIdOptions::NOWAIT
            | WaitIdOptions::from_bits_retain(libc::__WALL as u32);
        match retry_on_intr(|| waitid(WaitId::Pid(self.pid), exited))?.and_then(|status| status.exit_status())
        {
            Some(0) => Ok(()),
            errno => Err(io::Error::from_raw_os_error(errno.unwrap_or(libc::EINTR))),
        }
    }
}

impl Drop for Helper<'_> {
    fn drop(&mut self) {
        let _ = retry_on_intr(|| waitpid(Some(self.pid), WaitOptions::from_bits_retain(libc::__WALL as u32)));
    }
}

impl Job<'_> {
    fn run(&self) -> Result<(), Errno> {
        let unshare = |flags| {
            // SAFETY: the descriptor table is not unshared.
            unsafe { rustix::thread::unshare_unsafe(flags) }
        };
        match self {
            Self::User { owner } => {
                rustix::thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)?;
                rustix::thread::set_thread_res_uid(None, *owner, None)?;
                unshare(UnshareFlags::NEWUSER)
            }
            Self::Network { made } => {
                unshare(UnshareFlags::NEWNET)?;
                raise_loopback()?;
                let network = rustix::fs::open(c"/proc/self/ns/net", OFlags::CLOEXEC, Mode::empty())?;
                made.fill(network);
                Ok(())
            }
            Self::Sockets { process, namespaces, wanted } => {
                move_into_thread_name_spaces(*process, ThreadNameSpaceType::from_bits_retain(namespaces.0))?;
                for ((family, kind, protocol), slot) in wanted {
                    slot.fill(socket_with(
                        *family,
                        *kind,
                        SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
                        *protocol,
                    )?);
                }
                Ok(())
            }
        }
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
