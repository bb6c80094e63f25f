//! A sandbox's processes, and the disk use of theirs that no walk of its folders shows. It is read
//! from `/proc`, as far as this process may.

use std::collections::HashSet;
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use arenite_sys::descriptors::path_of;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::ids::is_host_root;

pub struct Processes {
    /// In `/proc`.
    folders: Vec<PathBuf>,
    /// Those whose list of descriptors is closed to this process, as they have another id.
    unreadable: Vec<Pid>,
    /// Where they see the sandbox's root.
    root: PathBuf,
}

impl Processes {
    /// Those in the `/proc` of the container whose first process is `agent`. They see the sandbox's files at `root`.
    pub(crate) fn in_container(agent: Pid, root: PathBuf) -> Self {
        let mut folders = Vec::new();
        for entry in fs::read_dir(folder_of(agent).join("root/proc")).into_iter().flatten().flatten() {
            let pid = entry.file_name().to_str().and_then(|name| name.parse::<u32>().ok());
            // The first is the agent.
            if pid.is_some_and(|pid| pid > 1) {
                folders.push(entry.path());
            }
        }
        Self { folders, unreadable: unreadable_below(agent), root }
    }

    /// The descendants of an agent that runs among the host's own processes.
    pub(crate) fn on_host(agent: Pid) -> Self {
        let folders = descendants(agent).into_iter().map(folder_of).collect();
        Self { folders, unreadable: unreadable_below(agent), root: "/".into() }
    }
}

fn unreadable_below(agent: Pid) -> Vec<Pid> {
    if is_host_root() {
        return Vec::new();
    }
    descendants(agent).into_iter().filter(|pid| fs::read_dir(folder_of(*pid).join("fd")).is_err()).collect()
}

/// The agent is a subreaper, so no process of the sandbox can leave these.
fn descendants(agent: Pid) -> HashSet<Pid> {
    let mut found = HashSet::new();
    let mut parents = vec![agent];
    while let Some(parent) = parents.pop() {
        for thread in fs::read_dir(folder_of(parent).join("task")).into_iter().flatten().flatten() {
            let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            for child in children.split_whitespace().flat_map(str::parse).filter_map(Pid::from_raw) {
                if found.insert(child) {
                    parents.push(child);
                }
            }
        }
    }
    found
}

/// Every thread of the agent's descendants.
pub(crate) fn threads_below(agent: Pid) -> Vec<Pid> {
    let mut threads = Vec::new();
    for process in descendants(agent) {
        for entry in fs::read_dir(folder_of(process).join("task")).into_iter().flatten().flatten() {
            if let Some(thread) =
                entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?))
            {
                threads.push(thread);
            }
        }
    }
    threads
}

fn folder_of(pid: Pid) -> PathBuf {
    format!("/proc/{}", pid.as_raw_pid()).into()
}

/// The owner of a user namespace may copy the descriptors of every process in it.
fn copied_descriptors(pid: Pid) -> impl Iterator<Item = OwnedFd> {
    let process = pidfd_open(pid, PidfdFlags::empty()).ok();
    let entries = fs::read_dir(folder_of(pid).join("fdinfo")).into_iter().flatten().flatten();
    entries.filter_map(move |entry| {
        let number = entry.file_name().to_str()?.parse().ok()?;
        pidfd_getfd(process.as_ref()?, number, PidfdGetfdFlags::empty()).ok()
    })
}

impl Processes {
    /// The bytes in open or mapped files that have been deleted: outside `home`, and in it.
    pub fn deleted_file_bytes(&self, home: &Path) -> [u64; 2] {
        let home = self.root.join(home.strip_prefix("/").unwrap_or(home));
        let mut seen = HashSet::new();
        let mut bytes = [0u64; 2];
        let mut count = |inode: u64, was: &Path, size: u64| {
            if seen.insert((inode, was.to_owned())) {
                let total = &mut bytes[usize::from(was.starts_with(&home))];
                *total = total.saturating_add(size);
            }
        };
        for copy in self.unreadable.iter().copied().flat_map(copied_descriptors) {
            let link = path_of(&copy);
            if let Ok(Some(file)) = deleted_file(&link)
                && let Ok(was) = fs::read_link(&link)
            {
                count(file.ino(), &was, file.blocks() * 512);
            }
        }
        for process in &self.folders {
            for open in fs::read_dir(process.join("fd")).into_iter().flatten().flatten() {
                if let Ok(Some(file)) = deleted_file(&open.path())
                    && let Ok(was) = fs::read_link(open.path())
                {
                    count(file.ino(), &was, file.blocks() * 512);
                }
            }
            let maps = fs::read(process.join("maps")).unwrap_or_default();
            for (start, end, inode, was) in String::from_utf8_lossy(&maps).lines().filter_map(deleted_mapping)
            {
                // Only root may look at the file. Anyone else has to take it for as long as its mapping.
                let in_memory =
                    ["/memfd:", "/dev/", "/SYSV", "/[aio]"].iter().any(|start| was.starts_with(start));
                let size = match deleted_file(&process.join(format!("map_files/{start:x}-{end:x}"))) {
                    Ok(file) => file.map_or(0, |file| file.blocks() * 512),
                    Err(error) if error.kind() == std::io::ErrorKind::NotFound || in_memory => 0,
                    Err(_) => end - start,
                };
                count(inode, was.as_ref(), size);
            }
        }
        bytes
    }

    /// A figure that rises as the living processes, and those that they waited for, write to any disk.
    /// A process that keeps its counter from us is taken to write whenever it computes.
    pub fn bytes_written(&self) -> u64 {
        let counted = |process: &Path| {
            let counters = fs::read_to_string(process.join("io")).ok()?;
            counters.lines().find_map(|line| line.strip_prefix("write_bytes: ")?.parse().ok())
        };
        let guessed = |process: &Path| {
            let stat = fs::read(process.join("stat")).ok()?;
            let after_name = String::from_utf8_lossy(stat.rsplit(|byte| *byte == b')').next()?).into_owned();
            Some(
                after_name.split_whitespace().skip(11).take(2).flat_map(str::parse::<u64>).sum::<u64>() << 17,
            )
        };
        self.folders.iter().filter_map(|process| counted(process).or_else(|| guessed(process))).sum()
    }
}

/// What a link in `/proc` leads to, if that is a deleted file on a disk.
fn deleted_file(link: &Path) -> std::io::Result<Option<fs::Metadata>> {
    let file = link.metadata()?;
    if !file.is_file() || file.nlink() > 0 {
        return Ok(None);
    }
    let on_disk = rustix::fs::statfs(link).is_ok_and(|found| found.f_type as u32 != libc::TMPFS_MAGIC as u32);
    Ok(on_disk.then_some(file))
}

/// The bounds, inode and path in a line of `maps`, if it is of a shared mapping of a deleted file.
fn deleted_mapping(line: &str) -> Option<(u64, u64, u64, &str)> {
    let [range, rights, _, _, inode, path] = line.splitn(6, ' ').collect::<Vec<_>>()[..] else { return None };
    if !rights.ends_with('s') || !path.ends_with(" (deleted)") {
        return None;
    }
    let (start, end) = range.split_once('-')?;
    Some((
        u64::from_str_radix(start, 16).ok()?,
        u64::from_str_radix(end, 16).ok()?,
        inode.parse().ok()?,
        path.trim_start(),
    ))
}
