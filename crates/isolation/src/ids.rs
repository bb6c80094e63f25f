//! Which host ids stand behind the ids of a sandbox in a container of ours.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::{Pid, getegid, geteuid};
use rustix::thread::CapabilitySet;

use crate::Backend;
use crate::error::{Context, Error};
use crate::nested::{container_fix, in_container};

/// The ids that a sandbox can use: 0 to 65534.
pub const MAPPED: u32 = 65_535;
pub const NOBODY: u32 = 65_534;

/// The blocks lie above those that `useradd` and systemd hand out, and below 2^31.
const FIRST_BLOCK: u32 = 0x7000_0000;
const BLOCKS: u32 = 4094;
const LEASES: &str = "/run/arenite/ids";

pub const NEEDS_IDS: &str = "without root it needs subordinate ids; install newuidmap, and add ranges of 65536 to \
                             /etc/subuid and /etc/subgid";

pub enum HostIds {
    /// No other sandbox on this machine has them while the file is open.
    Own(Block, File),
    /// The sandbox's user is the caller. Other users exist if the caller has subordinate ids.
    Callers(Option<Subordinate>),
}

impl HostIds {
    pub fn choose(backend: Backend) -> Result<Self, Error> {
        if !is_host_root() {
            return Ok(Self::Callers(Subordinate::find()));
        }
        let held = rustix::thread::capabilities(None).step("read this process's capabilities")?.effective;
        if held.contains(CapabilitySet::SYS_ADMIN)
            && fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| map.contains("4294967295"))
        {
            let (block, lease) = Block::lease().step(format_args!("lease a block of ids in {LEASES}"))?;
            return Ok(Self::Own(block, lease));
        }
        // Mapping the sandbox to our own id would make it the host's root.
        let fix = if in_container() {
            format!("run as an ordinary user; {}", container_fix())
        } else {
            "give it CAP_SYS_ADMIN, or run as an ordinary user".into()
        };
        Err(Error::unavailable(
            backend,
            format_args!("this process is root but cannot make namespaces with ids of their own; {fix}"),
        ))
    }

    pub fn describe(&self) -> &'static str {
        match self {
            Self::Own(..) => "65,536 host ids of its own",
            Self::Callers(Some(_)) => "your id and your subordinate ids",
            Self::Callers(None) => {
                "your id alone (for more users inside, install newuidmap where it can gain privileges, and add ranges to /etc/subuid and /etc/subgid)"
            }
        }
    }
}

/// Whether this is the real root, which owns the kernel's settings, and not the root of a user namespace.
pub fn is_host_root() -> bool {
    match fs::metadata("/proc/sys") {
        Ok(settings) => settings.uid() == geteuid().as_raw() && settings.uid() != NOBODY,
        Err(_) => geteuid().is_root(),
    }
}

/// 65,536 ids of the host.
#[derive(Clone, Copy)]
pub struct Block {
    pub first: u32,
}

impl Block {
    fn lease() -> io::Result<(Self, File)> {
        let start =
            std::process::id() ^ rustix::time::clock_gettime(rustix::time::ClockId::Monotonic).tv_nsec as u32;
        // A few blocks serve while few sandboxes live, so their lease files usually exist.
        let likely = (0..16).map(|offset| start.wrapping_add(offset) % 16);
        for block in likely.chain((0..BLOCKS).map(|offset| (start % BLOCKS + offset) % BLOCKS)) {
            let path = Path::new(LEASES).join(block.to_string());
            // The agent gets this descriptor, so it is open for reading only.
            let lease = File::open(&path).or_else(|_| {
                fs::DirBuilder::new().recursive(true).mode(0o700).create(LEASES)?;
                File::create(&path).and_then(|_| File::open(&path))
            })?;
            if lease.try_lock().is_ok() {
                return Ok((Self { first: FIRST_BLOCK + (block << 16) }, lease));
            }
        }
        Err(io::Error::other(format!("all {BLOCKS} are in use; delete some sandboxes")))
    }

    /// The last id is left out of the map, so nothing in the sandbox can become it.
    pub fn agent(&self) -> u32 {
        self.first + MAPPED
    }

    pub fn map(&self) -> String {
        format!("0 {} {MAPPED}\n", self.first)
    }
}

/// The caller's subordinate user ids and group ids.
pub struct Subordinate([Range; 2]);

struct Range {
    helper: PathBuf,
    own: u32,
    first: u32,
}

impl Subordinate {
    pub fn find() -> Option<Self> {
        let uid = geteuid().as_raw().to_string();
        let mut name = None;
        let mut range = |helper: &str, table: &str, own| {
            let helper = ["/usr/bin", "/bin", "/run/wrappers/bin"]
                .iter()
                .map(|folder| Path::new(folder).join(helper))
                .find(|path| path.exists())?;
            let table = fs::read_to_string(table).ok().filter(|table| !table.is_empty())?;
            let name: &Option<String> = name.get_or_insert_with(|| user_name(&uid));
            let first = table.lines().find_map(|line| match *line.split(':').collect::<Vec<_>>() {
                [owner, first, count]
                    if (owner == uid || Some(owner) == name.as_deref())
                        && count.parse().is_ok_and(|n: u32| n >= NOBODY) =>
                {
                    first.parse().ok()
                }
                _ => None,
            })?;
            Some(Range { helper, own, first })
        };
        Some(Self([
            range("newuidmap", "/etc/subuid", geteuid().as_raw())?,
            range("newgidmap", "/etc/subgid", getegid().as_raw())?,
        ]))
    }

    /// Maps `user` in the namespace of `pid` to the caller, and the other ids to subordinate ones.
    /// Returns whether that worked for the user ids and for the group ids.
    pub fn map(&self, pid: Pid, user: u32) -> [bool; 2] {
        let start = |Range { helper, own, first }: &Range| {
            let lines = [[0, *first, user], [user, *own, 1], [user + 1, first + user, NOBODY - user]];
            let numbers = lines.into_iter().filter(|[.., count]| *count > 0).flatten();
            let mut command = Command::new(helper);
            command.arg(pid.to_string()).args(numbers.map(|number| number.to_string()));
            command.env_clear().stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
        };
        self.0
            .each_ref()
            .map(start)
            .map(|helper| helper.and_then(|mut helper| helper.wait()).is_ok_and(|status| status.success()))
    }
}

fn user_name(uid: &str) -> Option<String> {
    let passwd = fs::read_to_string("/etc/passwd").unwrap_or_default();
    let listed = passwd
        .lines()
        .find(|line| line.split(':').nth(2) == Some(uid))
        .and_then(|line| line.split(':').next());
    listed.map(str::to_owned).or_else(|| std::env::var("USER").ok())
}

/// Maps ids in the new namespace of `pid`: `callers_id` to the caller and the others to subordinate
/// ids, or failing that `user` alone to the caller. Returns whether there are other ids.
pub fn map_to_caller(
    pid: Pid,
    user: arenite_protocol::Ids,
    callers_id: u32,
    subordinate: Option<&Subordinate>,
) -> io::Result<bool> {
    // The helpers are set-uid, which `no_new_privs` or a `nosuid` mount defeats.
    let [users, groups] = match subordinate {
        Some(subordinate) => subordinate.map(pid, callers_id),
        None => [false; 2],
    };
    if !users {
        fs::write(format!("/proc/{pid}/uid_map"), format!("{} {} 1\n", user.uid, geteuid().as_raw()))?;
    }
    if !groups {
        fs::write(format!("/proc/{pid}/setgroups"), "deny")?;
        fs::write(format!("/proc/{pid}/gid_map"), format!("{} {} 1\n", user.gid, getegid().as_raw()))?;
    }
    Ok(users && groups)
}

/// For a process with one thread that is to work on sandboxes' files. Without root it enters a user
/// namespace, in which [`grant_ownership`] then makes it their root. Returns whether it did.
pub fn seek_ownership() -> bool {
    use arenite_sys::namespaces::{Namespaces, unshare};
    !is_host_root() && unshare(Namespaces::USER).is_ok()
}

pub fn grant_ownership(pid: Pid) -> io::Result<()> {
    map_to_caller(pid, arenite_protocol::Ids::ROOT, 0, Subordinate::find().as_ref()).map(drop)
}

/// Where the overlays of this process's sandboxes keep their marks.
pub fn overlay_marks() -> arenite_image::tree::Marks {
    use arenite_image::tree::Marks;
    if is_host_root() { Marks::Trusted } else { Marks::User }
}
