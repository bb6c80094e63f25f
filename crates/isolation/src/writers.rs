//! What a `native` sandbox's processes do to the disk that no walk of its folders shows. It is read
//! from the sandbox's own `/proc`, as far as this process may.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::Running;

impl Running {
    fn processes(&self) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(format!("/proc/{}/root/proc", self.pid())).into_iter().flatten().flatten();
        // The first is the agent.
        let is_process = |entry: &fs::DirEntry| {
            entry.file_name().to_str().and_then(|name| name.parse::<u32>().ok()) > Some(1)
        };
        entries.filter(is_process).map(|entry| entry.path())
    }

    /// The bytes in open files that have no name: outside `home`, and in it.
    pub fn nameless_bytes(&self, home: &Path) -> [u64; 2] {
        let (mut seen, mut bytes) = (HashSet::new(), [0; 2]);
        for open in self.processes().flat_map(|process| fs::read_dir(process.join("fd"))).flatten().flatten()
        {
            let path = open.path();
            let Ok(file) = path.metadata() else { continue };
            let on_disk = || {
                rustix::fs::statfs(&path).is_ok_and(|found| found.f_type as u32 != libc::TMPFS_MAGIC as u32)
            };
            if file.is_file() && file.nlink() == 0 && seen.insert((file.dev(), file.ino())) && on_disk() {
                bytes[usize::from(fs::read_link(&path).is_ok_and(|was| was.starts_with(home)))] +=
                    file.blocks() * 512;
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
        self.processes().filter_map(|process| counted(&process).or_else(|| guessed(&process))).sum()
    }
}
