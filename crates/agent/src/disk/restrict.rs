//! Keeps a new command from writing to what is full. It can still read and delete there.
//!
//! A refusal has to come at `open`. One that came at the first `write` would find the file already truncated.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use arenite_protocol::{DiskAreas, Stdio, VolumeState};
use arenite_sys::filters;
use landlock::{
    AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, make_bitflags, path_beneath_rules,
};
use rustix::process::{Resource, Rlimit, Signal, setrlimit};

use super::full_paths::{FullPaths, real};
use super::state::{Disk, Full};

impl Disk {
    /// For the calling process and all that it starts. It cannot be undone.
    pub fn restrict(&self, stdio: Stdio) -> io::Result<()> {
        // These should be able to write again once they have made room, so they are only watched.
        let is_interactive = matches!(stdio, Stdio::Terminal(_) | Stdio::Driven);
        self.restrict_areas(is_interactive)?;
        self.restrict_volumes(is_interactive)
    }

    fn restrict_volumes(&self, is_interactive: bool) -> io::Result<()> {
        let is_strict = self.volumes.values().any(|state| *state == VolumeState::StrictlyFull);
        if self.volumes.is_empty() || (!is_strict && (is_interactive || !has_landlock())) {
            return Ok(());
        }
        if !has_landlock() {
            return write_no_file();
        }
        let full: Vec<_> = self.volumes.keys().map(|path| real(path)).collect();
        let mut paths = Vec::new();
        add_all_but("/".as_ref(), &full, &mut paths);
        write_only_below(&paths)
    }

    fn restrict_areas(&self, is_interactive: bool) -> io::Result<()> {
        match &self.full {
            Full::Nothing => Ok(()),
            Full::Areas(areas) if !areas.strict && (is_interactive || !has_landlock()) => Ok(()),
            Full::Areas(areas) if has_landlock() => write_only_below(&paths_with_room(areas)),
            Full::Everything if has_landlock() => write_only_below(&["/dev".into(), "/proc".into()]),
            Full::Areas(_) | Full::Everything => write_no_file(),
        }
    }
}

/// The first version forbids every move between folders.
fn has_landlock() -> bool {
    filters::landlock_version() >= Some(2)
}

fn paths_with_room(areas: &DiskAreas) -> Vec<PathBuf> {
    let home = [real(&areas.home)];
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

/// A Landlock rule has no exceptions. So a folder above an `excluded` one is replaced by what it holds.
fn add_all_but(path: &Path, excluded: &[PathBuf], paths: &mut Vec<PathBuf>) {
    if !excluded.iter().any(|folder| folder.starts_with(path)) {
        paths.push(path.to_owned());
    } else if !excluded.iter().any(|folder| folder == path) {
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
