//! Which host ids stand behind the ids of a sandbox in a container of ours.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use arenite_image::owners::HighIds;
use rustix::process::{Pid, getegid, geteuid};
use rustix::thread::CapabilitySet;

use crate::Backend;
use crate::error::{Context, Error};
use crate::nested::{container_fix, in_container};

/// The ids that a sandbox can use: 0 to 65534. An image's higher ones take the places of some.
pub const MAPPED: u32 = 65_535;
pub const NOBODY: u32 = 65_534;

/// The blocks lie above those that `useradd` and systemd hand out. A block's number names its lease, so it has to
/// mean the same ids to every version of Arenite.
const FIRST_BLOCK: u32 = 0x7000_0000;
const BLOCKS: u32 = 0x8000;
/// These lie below 2^31, and are preferred, since some programs and older kernels take higher ids for negative.
const LOW_BLOCKS: u32 = 4094;
/// systemd has the two blocks just below 2^31.
const SYSTEMD_IDS: IdRange = 0x7ffe_0000..0x8000_0000;
const LEASES: &str = "/run/arenite/ids";

pub const NEEDS_IDS: &str = "without root it needs subordinate ids; install newuidmap, and add ranges of 65536 to \
                             /etc/subuid and /etc/subgid";

type IdRange = std::ops::Range<u64>;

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
        let in_use = ids_of_the_host();
        let seed =
            std::process::id() ^ rustix::time::clock_gettime(rustix::time::ClockId::Monotonic).tv_nsec as u32;
        for number in search_order(seed) {
            let block = Self { first: FIRST_BLOCK + (number << 16) };
            if in_use.iter().any(|ids| block.overlaps(ids)) {
                continue;
            }
            let path = Path::new(LEASES).join(number.to_string());
            // The agent gets this descriptor, so it is open for reading only.
            let lease = File::open(&path).or_else(|_| {
                fs::DirBuilder::new().recursive(true).mode(0o700).create(LEASES)?;
                File::create(&path).and_then(|_| File::open(&path))
            })?;
            if lease.try_lock().is_ok() {
                return Ok((block, lease));
            }
        }
        let why = "sandboxes have all that /etc/subuid and /etc/subgid leave free; stop or delete some";
        Err(io::Error::new(io::ErrorKind::QuotaExceeded, why))
    }

    fn overlaps(&self, ids: &IdRange) -> bool {
        ids.start <= self.agent().into() && u64::from(self.first) < ids.end
    }

    /// The last id is left out of the map, so nothing in the sandbox can become it.
    pub fn agent(&self) -> u32 {
        self.first + MAPPED
    }

    pub fn map(&self, high_ids: &HighIds) -> String {
        map_text(&high_ids.insert_into(&[[0, self.first, MAPPED]]))
    }

    /// A map for a mount, on which each of two stored ids shows as the other.
    pub fn map_swapping(&self, one: u32, other: u32) -> String {
        let (low, high) = (one.min(other), one.max(other));
        if low == high || high >= MAPPED {
            return self.map(&HighIds::default());
        }
        let unchanged = |from: u32, to: u32| [from, self.first + from, to - from];
        let mut lines = vec![
            unchanged(0, low),
            [low, self.first + high, 1],
            unchanged(low + 1, high),
            [high, self.first + low, 1],
            unchanged(high + 1, MAPPED),
        ];
        lines.retain(|[_, _, count]| *count > 0);
        map_text(&lines)
    }
}

fn map_text(lines: &[[u32; 3]]) -> String {
    lines.iter().map(|[inside, outside, count]| format!("{inside} {outside} {count}\n")).collect()
}

/// Every block's number, after some guesses that find a free one quickly however many are taken. The first guesses
/// are among a few blocks, whose lease files usually exist.
fn search_order(seed: u32) -> impl Iterator<Item = u32> {
    // The step is a prime, so one round's guesses all differ.
    let guesses =
        move |(among, count): (u32, u32)| (0..count).map(move |step| (seed % among + step * 7919) % among);
    [(16, 4), (256, 4), (LOW_BLOCKS, 24), (BLOCKS, BLOCKS)].into_iter().flat_map(guesses)
}

/// The ids that the host's users and groups have, or may use, as far as they could lie in a block.
fn ids_of_the_host() -> Vec<IdRange> {
    let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    let mut ranges = vec![SYSTEMD_IDS];
    for table in ["/etc/subuid", "/etc/subgid"] {
        ranges.extend(read(table).lines().filter_map(subordinate_range));
    }
    for table in ["/etc/passwd", "/etc/group"] {
        ranges.extend(read(table).lines().flat_map(account_ids));
    }
    ranges.retain(|ids| ids.end > FIRST_BLOCK.into());
    ranges
}

fn subordinate_range(line: &str) -> Option<IdRange> {
    let mut numbers = line.trim().split(':').skip(1).map(str::parse::<u64>);
    let (first, count) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
    Some(first..first.saturating_add(count))
}

fn account_ids(line: &str) -> impl Iterator<Item = IdRange> {
    let ids = line.split(':').skip(2).take(2).filter_map(|field| field.parse::<u32>().ok());
    ids.map(|id| u64::from(id)..u64::from(id) + 1)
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
    pub fn map(&self, pid: Pid, user: u32, high_ids: &HighIds) -> [bool; 2] {
        let start = |Range { helper, own, first }: &Range| {
            let lines = [[0, *first, user], [user, *own, 1], [user + 1, first + user, NOBODY - user]];
            let numbers = high_ids.insert_into(&lines).into_iter().flatten();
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
    high_ids: &HighIds,
    subordinate: Option<&Subordinate>,
) -> io::Result<bool> {
    // The helpers are set-uid, which `no_new_privs` or a `nosuid` mount defeats.
    let [users, groups] = match subordinate {
        Some(subordinate) => subordinate.map(pid, callers_id, high_ids),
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
    map_to_caller(pid, arenite_protocol::Ids::ROOT, 0, &HighIds::default(), Subordinate::find().as_ref())
        .map(drop)
}

/// Where the overlays of this process's sandboxes keep their marks.
pub fn overlay_marks() -> arenite_image::tree::Marks {
    use arenite_image::tree::Marks;
    if is_host_root() { Marks::Trusted } else { Marks::User }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_search_reaches_every_block_and_begins_below_2_to_the_31() {
        for seed in [0, 12_345, u32::MAX] {
            assert!(search_order(seed).collect::<BTreeSet<_>>().into_iter().eq(0..BLOCKS));
            assert!(search_order(seed).take(32).all(|number| number < LOW_BLOCKS));
        }
    }

    #[test]
    fn a_block_overlaps_exactly_the_ranges_and_accounts_that_share_an_id_with_it() {
        let block = Block { first: FIRST_BLOCK };
        let has_range = |line| block.overlaps(&subordinate_range(line).unwrap());
        assert!(has_range("a:1879048191:2") && has_range("a:1879113727:1") && has_range("a:1:4294967295"));
        assert!(!has_range("a:1879048191:1") && !has_range("a:1879113728:65536"));
        let has_account = |line| account_ids(line).any(|ids| block.overlaps(&ids));
        assert!(has_account("a:x:1000:1879048200::/:") && has_account("a:x:1879048200:"));
        assert!(!has_account("a:x:1000:1000::/:") && !has_account("+"));
    }
}
