//! Keeps a new command from writing to what is full. It can still read and delete there.
//!
//! A refusal has to come at `open`. One that came at the first `write` would find the file already truncated.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use arenite_protocol::{DiskAreas, Stdio};
use arenite_sys::filters;
use landlock::{
    AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, make_bitflags, path_beneath_rules,
};
use rustix::process::{Resource, Rlimit, Signal, setrlimit};

use super::full_paths::FullPaths;
use super::state::{Disk, Full};

impl Disk {
    /// For the calling process and all that it starts. It cannot be undone.
    pub fn restrict(&self, stdio: Stdio) -> io::Result<()> {
        // The first version forbids every move between folders.
        let has_landlock = || filters::landlock_version() >= Some(2);
        // These should be able to write again once they have made room, so they are only watched.
        let is_interactive = matches!(stdio, Stdio::Terminal(_) | Stdio::Driven);
        match &self.full {
            Full::Nothing => Ok(()),
            Full::Areas(areas) if !areas.strict && (is_interactive || !has_landlock()) => Ok(()),
            Full::Areas(areas) if has_landlock() => write_only_below(&paths_with_room(areas)),
            Full::Everything if has_landlock() => write_only_below(&["/dev".into(), "/proc".into()]),
            Full::Areas(_) | Full::Everything => write_no_file(),
        }
    }
}

fn paths_with_room(areas: &DiskAreas) -> Vec<PathBuf> {
    let home = areas.home.canonicalize().unwrap_or_else(|_| areas.home.clone());
    let mut paths = Vec::new();
    for folder in FullPaths::read(areas).with_room() {
        if areas.home_is_full {
            add_all_but(folder, &home, &mut paths);
        } else {
            paths.push(folder.to_owned());
        }
    }
    paths
}

/// A Landlock rule has no exceptions. So a folder above `excluded` is replaced by what it holds.
fn add_all_but(path: &Path, excluded: &Path, paths: &mut Vec<PathBuf>) {
    if !excluded.starts_with(path) {
        paths.push(path.to_owned());
    } else if path != excluded {
        for entry in std::fs::read_dir(path).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| !kind.is_symlink()) {
                add_all_but(&entry.path(), excluded, paths);
            }
        }
    }
}

fn write_only_below(paths: &[PathBuf]) -> io::Result<()> {
    let writing = make_bitflags!(AccessFs::{WriteFile | Truncate | MakeReg | MakeDir | MakeSym | Refer});
    let build = || -> Result<Option<OwnedFd>, RulesetError> {
        let ruleset = Ruleset::default().handle_access(writing)?.create()?;
        Ok(ruleset.add_rules(path_beneath_rules(paths, writing))?.into())
    };
    match build() {
        Ok(Some(ruleset)) => filters::enter_landlock(ruleset.as_fd()),
        _ => write_no_file(),
    }
}

/// Without Landlock, no refusal can depend on the path.
fn write_no_file() -> io::Result<()> {
    // A write then fails with an error, as on a disk that really is full.
    arenite_sys::signals::ignore(Signal::XFSZ);
    setrlimit(Resource::Fsize, Rlimit { current: Some(0), maximum: Some(0) })?;
    if filters::seccomp_available() {
        filters::forbid_truncation()?;
    }
    Ok(())
}
