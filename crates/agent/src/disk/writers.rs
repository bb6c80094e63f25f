//! Finds the commands that have written to a full area, from what `/proc` shows of their processes.
//!
//! To miss one is safe, since the host asks again if the area grows. To blame the wrong one is not.

use std::fs;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use arenite_protocol::{DiskKill, frame};
use arenite_sys::process::Fork;
use rustix::fs::OFlags;
use rustix::process::{self, Gid, Signal, Uid, WaitOptions};
use rustix::thread;
use serde::{Deserialize, Serialize};

use super::full_paths::FullPaths;

/// A file that is smaller is taken for a log or a lock, and not for what has filled the area.
const LARGE: u64 = 1 << 20;

/// Longer than the host takes to notice a write.
const RECENT: Duration = Duration::from_secs(5);

/// The workload is stopped meanwhile.
const TIMEOUT: Duration = Duration::from_secs(2);

/// A command that has processes.
pub struct Suspect {
    pub serial: u64,
    pub pids: Vec<i32>,
    pub age: Duration,
}

#[derive(Default, Serialize, Deserialize)]
struct Evidence {
    /// The largest file in a full area that it has open or mapped for writing, and that has changed of late.
    largest_file: Option<u64>,
    /// What its processes, and those that they waited for, have written to any disk.
    bytes_written: u64,
}

/// `alone_for` is how long nothing but the suspects has been running.
pub fn choose(suspects: &[Suspect], alone_for: Duration, full_paths: &FullPaths, kill: DiskKill) -> Vec<u64> {
    let evidence = gather(suspects, full_paths).unwrap_or_default();
    let with = |is_guilty: &dyn Fn(&Suspect, &Evidence) -> bool| -> Vec<u64> {
        let both = suspects.iter().zip(&evidence);
        both.filter(|(suspect, found)| is_guilty(suspect, found)).map(|(suspect, _)| suspect.serial).collect()
    };
    let (DiskKill::Culprit(growth) | DiskKill::Writers(growth)) = kill else { return Vec::new() };
    let mut chosen = with(&|_, found| found.largest_file >= Some(LARGE));
    if chosen.is_empty() {
        // It may have closed the file, or left the writing to a child that has ended.
        chosen = with(&|suspect, found| {
            suspect.age < growth.within + RECENT && found.bytes_written > growth.least_written
        });
    }
    if chosen.is_empty() && matches!(kill, DiskKill::Writers(_)) {
        chosen = with(&|_, found| found.largest_file.is_some());
    }
    if let [only] = suspects
        && alone_for > growth.within
    {
        chosen = vec![only.serial];
    }
    chosen
}

/// Only a process's own user may see its files, so a child does the looking, and changes its ids as it goes.
fn gather(suspects: &[Suspect], full_paths: &FullPaths) -> io::Result<Vec<Evidence>> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(TIMEOUT))?;
    let child = Fork { keep: &[theirs.as_fd()], ..Fork::default() }.run(|| {
        let evidence: Vec<_> = suspects.iter().map(|suspect| examine(suspect, full_paths)).collect();
        frame::send(&theirs, &evidence).is_err().into()
    })?;
    drop(theirs);
    let evidence = frame::receive(&ours, frame::MAX_REPLY);
    process::kill_process(child, Signal::KILL)?;
    process::waitpid(Some(child), WaitOptions::empty())?;
    evidence
}

fn examine(suspect: &Suspect, full_paths: &FullPaths) -> Evidence {
    let mut evidence = Evidence::default();
    for pid in &suspect.pids {
        let process = PathBuf::from(format!("/proc/{pid}"));
        // Where there is only one id, this fails and is not needed.
        let _ = take_ids_of(&process);
        let written = field(&process.join("io"), "write_bytes:").and_then(|text| text.parse().ok());
        evidence.bytes_written = evidence.bytes_written.saturating_add(written.unwrap_or(0));
        let largest = largest_open_file(&process, full_paths).max(largest_mapping(&process, full_paths));
        evidence.largest_file = evidence.largest_file.max(largest);
    }
    evidence
}

/// Keeps its capabilities, for the next process.
fn take_ids_of(process: &Path) -> io::Result<()> {
    let id = |name| field(&process.join("status"), name)?.parse().ok();
    let (uid, gid) = id("Uid:").zip(id("Gid:")).ok_or(io::ErrorKind::NotFound)?;
    let (uid, gid) = (Uid::from_raw_unchecked(uid), Gid::from_raw_unchecked(gid));
    let held = thread::capabilities(None)?;
    thread::set_keep_capabilities(true)?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_thread_res_uid(uid, uid, uid)?;
    process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable)?;
    Ok(thread::set_capabilities(None, held)?)
}

/// The first word after `name`, in a file of `/proc`.
fn field(file: &Path, name: &str) -> Option<String> {
    let bytes = fs::read(file).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
    rest.split_whitespace().next().map(Into::into)
}

fn largest_open_file(process: &Path, full_paths: &FullPaths) -> Option<u64> {
    let size_if_written = |link: fs::DirEntry| {
        let path = fs::read_link(link.path()).ok()?;
        if !full_paths.is_full(&path) || is_in_memory(&path.to_string_lossy()) {
            return None;
        }
        let flags = field(&process.join("fdinfo").join(link.file_name()), "flags:")?;
        let flags = OFlags::from_bits_retain(u32::from_str_radix(&flags, 8).ok()?);
        if !flags.intersects(OFlags::WRONLY | OFlags::RDWR) {
            return None;
        }
        size_if_fresh(&fs::metadata(link.path()).ok()?)
    };
    fs::read_dir(process.join("fd")).ok()?.flatten().filter_map(size_if_written).max()
}

fn largest_mapping(process: &Path, full_paths: &FullPaths) -> Option<u64> {
    let size_if_written = |line: &str| {
        let [range, rights, _, _, _, path] = line.splitn(6, ' ').collect::<Vec<_>>()[..] else { return None };
        let path = path.trim_start();
        let (start, end) = range.split_once('-')?;
        if !rights.contains('w')
            || !rights.ends_with('s')
            || is_in_memory(path)
            || !full_paths.is_full(path.as_ref())
        {
            return None;
        }
        if let Ok(file) = fs::metadata(path) {
            return size_if_fresh(&file);
        }
        // It has been deleted, so there is only the mapping's length to go by.
        u64::from_str_radix(end, 16).ok()?.checked_sub(u64::from_str_radix(start, 16).ok()?)
    };
    let maps = fs::read(process.join("maps")).ok()?;
    String::from_utf8_lossy(&maps).lines().filter_map(size_if_written).max()
}

/// What a file takes on the disk, if it has changed of late. A database keeps its files open while it is idle.
fn size_if_fresh(file: &fs::Metadata) -> Option<u64> {
    let is_fresh = file.modified().ok()?.elapsed().unwrap_or_default() < RECENT;
    (file.is_file() && is_fresh).then_some(file.blocks() * 512)
}

/// The kernel shows these as if they lay in the root folder.
fn is_in_memory(path: &str) -> bool {
    ["/memfd:", "/SYSV", "/[aio]"].iter().any(|start| path.starts_with(start))
}
