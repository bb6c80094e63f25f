//! Making namespaces, and the little set-up that a new one needs.

use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::ioctl::{Opcode, Setter, ioctl};
use rustix::mount::{self, FsPickFlags};
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType, socket_with};
use rustix::process::Uid;
use rustix::thread::{
    CapabilitiesSecureBits, LinkNameSpaceType, ThreadNameSpaceType, UnshareFlags, move_into_link_name_space,
    move_into_thread_name_spaces,
};

use crate::helper::{Helper, Job, Slot};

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
    pub const TIME: Self = Self(UnshareFlags::NEWTIME.bits());
}

impl std::ops::BitOr for Namespaces {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Moves the calling thread into new namespaces.
pub fn unshare(kinds: Namespaces) -> io::Result<()> {
    Ok(unshare_directly(kinds)?)
}

fn unshare_directly(kinds: Namespaces) -> Result<(), Errno> {
    // SAFETY: only unsharing the descriptor table is unsound, and `Namespaces` cannot name that.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::from_bits_retain(kinds.0)) }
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
    let helper = Helper::start(MakeUser { owner: Uid::from_raw_unchecked(owner) })?;
    helper.wait()?;
    fs::write(format!("/proc/{}/uid_map", helper.pid()), uid_map)?;
    fs::write(format!("/proc/{}/gid_map", helper.pid()), gid_map)?;
    Ok(File::open(format!("/proc/{}/ns/user", helper.pid()))?.into())
}

struct MakeUser {
    owner: Uid,
}

// SAFETY: it makes three calls through `rustix`.
unsafe impl Job for MakeUser {
    fn run(&self) -> Result<(), Errno> {
        rustix::thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)?;
        rustix::thread::set_thread_res_uid(None, self.owner, None)?;
        unshare_directly(Namespaces::USER)
    }
}

pub type SocketKind = (AddressFamily, SocketType, Option<Protocol>);

/// Makes non-blocking sockets in the namespaces of the process behind a pidfd. A helper goes there,
/// since a process with threads cannot enter a user namespace, and no process can leave one.
pub fn sockets_in<const N: usize>(
    process: BorrowedFd<'_>,
    namespaces: Namespaces,
    kinds: [SocketKind; N],
) -> io::Result<[OwnedFd; N]> {
    let wanted = kinds.map(|kind| (kind, Slot::empty()));
    let helper = Helper::start(MakeSockets { process, namespaces, wanted: &wanted })?;
    helper.wait()?;
    let made: Vec<_> = wanted.iter().filter_map(|(_, slot)| slot.take()).collect();
    made.try_into().map_err(|_| Errno::BADF.into())
}

struct MakeSockets<'a> {
    process: BorrowedFd<'a>,
    namespaces: Namespaces,
    wanted: &'a [(SocketKind, Slot)],
}

// SAFETY: it calls only `rustix`, and each descriptor goes straight into a slot.
unsafe impl Job for MakeSockets<'_> {
    fn run(&self) -> Result<(), Errno> {
        move_into_thread_name_spaces(self.process, ThreadNameSpaceType::from_bits_retain(self.namespaces.0))?;
        for ((family, kind, protocol), slot) in self.wanted {
            slot.fill(socket_with(*family, *kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, *protocol)?);
        }
        Ok(())
    }
}

/// Resizes the tmpfs that the process behind a pidfd has at `mount_point`. Fails with `EINVAL` if its files take more.
pub fn resize_tmpfs_in(
    process: BorrowedFd<'_>,
    namespaces: Namespaces,
    mount_point: &CStr,
    bytes: u64,
) -> io::Result<()> {
    let size = CString::new(bytes.to_string())?;
    Helper::start(ResizeTmpfs { process, namespaces, mount_point, size: &size, context: Slot::empty() })?
        .wait()?;
    Ok(())
}

struct ResizeTmpfs<'a> {
    process: BorrowedFd<'a>,
    namespaces: Namespaces,
    mount_point: &'a CStr,
    size: &'a CStr,
    context: Slot,
}

// SAFETY: it calls only `rustix`, with C strings, and its descriptor goes into a slot on every path.
unsafe impl Job for ResizeTmpfs<'_> {
    fn run(&self) -> Result<(), Errno> {
        move_into_thread_name_spaces(self.process, ThreadNameSpaceType::from_bits_retain(self.namespaces.0))?;
        let flags = FsPickFlags::FSPICK_CLOEXEC | FsPickFlags::FSPICK_SYMLINK_NOFOLLOW;
        let context = mount::fspick(rustix::fs::CWD, self.mount_point, flags)?;
        let resized = mount::fsconfig_set_string(&context, c"size", self.size)
            .and_then(|()| mount::fsconfig_reconfigure(&context));
        self.context.fill(context);
        resized
    }
}

/// A network namespace, with its loopback up, that is being made on another core.
pub struct PendingNetwork(Helper<MakeNetwork>);

impl PendingNetwork {
    pub fn start() -> io::Result<Self> {
        let helper = Helper::start(MakeNetwork { made: Slot::empty() })?;
        if let Ok(mut elsewhere) = rustix::thread::sched_getaffinity(None) {
            // Left alone, it would often queue behind its parent. With one core this just fails.
            elsewhere.unset(rustix::thread::sched_getcpu());
            let _ = rustix::thread::sched_setaffinity(Some(helper.pid()), &elsewhere);
        }
        Ok(Self(helper))
    }

    /// Waits for the namespace, and moves the calling thread into it.
    pub fn enter(self) -> io::Result<()> {
        let network = self.0.wait()?.made.take().ok_or(Errno::BADF)?;
        Ok(move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?)
    }
}

struct MakeNetwork {
    made: Slot,
}

// SAFETY: it calls only `rustix`, as `bring_up_loopback` does, and its descriptor goes straight into a slot.
unsafe impl Job for MakeNetwork {
    fn run(&self) -> Result<(), Errno> {
        unshare_directly(Namespaces::NETWORK)?;
        bring_up_loopback()?;
        self.made.fill(rustix::fs::open(c"/proc/self/ns/net", OFlags::CLOEXEC, Mode::empty())?);
        Ok(())
    }
}

/// Brings up the loopback interface of the calling thread's network namespace.
pub fn bring_up_loopback() -> Result<(), Errno> {
    let socket = socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    // SAFETY: zeros are a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as _;
    // SAFETY: this request reads one `ifreq`.
    let raised = unsafe { ioctl(&socket, Setter::<{ libc::SIOCSIFFLAGS as Opcode }, _>::new(request)) };
    // SAFETY: its owner has just given it up. A helper runs this, and a drop would call the C library.
    unsafe { rustix::io::close(socket.into_raw_fd()) };
    raised
}
