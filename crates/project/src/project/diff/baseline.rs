//! How the real folder looked when a sandbox began. It tells the sandbox's changes from those made outside.
//!
//! Git has the content of most files. Only the others are copied, and nothing that git ignores is looked at.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use arenite_protocol::FileKind;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::notes::Notes;
use crate::project::checkout::Project;
use crate::project::git::command::Git;
use crate::project::git::index::{self, Tracked};
use crate::project::git::objects::ObjectFormat;
use crate::project::git::repository::work_tree_of;
use crate::project::tree::{Entry, Stamp, Tree, Version};

/// This is part of the data format. Other types need another name.
const NOTE: &str = "baseline-1";

pub const LARGEST_COPY: u64 = 1 << 20;
pub const MOST_COPIED: u64 = 32 << 20;
/// Of files that git has not seen since they were touched, as in a checkout that was copied.
const MOST_READ: u64 = 256 << 20;

#[derive(Default, Serialize, Deserialize)]
pub struct Baseline {
    project: PathBuf,
    /// In seconds and nanoseconds.
    taken: (i64, u32),
    files: BTreeMap<OsString, (Stamp, Content)>,
}

#[derive(Serialize, Deserialize)]
enum Content {
    InGit { mode: u32, blob: String },
    Copy(Version),
    Unknown,
}

/// Call it before a sandbox with a new upper layer runs anything.
pub fn record(project: &Project, notes: &Notes) -> io::Result<()> {
    notes.clear()?;
    let now = clock_gettime(ClockId::RealtimeCoarse);
    let scratch = notes.folder.join("scratch");
    let mut recorder = Recorder {
        project,
        real: &Tree::at(&project.path)?,
        hidden: project.hidden().into_iter().collect(),
        settings: project.checkout.git.write_to(&scratch)?,
        files: BTreeMap::new(),
        bytes_read: 0,
        bytes_copied: 0,
    };
    let git = match &project.top {
        Some(top) => Git::at(top).within(&project.path),
        None => Git::without_repository(&project.path, &scratch.join("empty"))?,
    };
    recorder.add_work_tree(git, "".as_ref())?;
    fs::remove_dir_all(scratch)?;
    let taken = (now.tv_sec, now.tv_nsec as u32);
    notes.write(NOTE, &Baseline { project: project.path.clone(), taken, files: recorder.files })
}

/// As [`record`], for a sandbox whose patch also has the changes of the snapshot that it began with.
pub fn record_or_inherit(project: &Project, notes: &Notes) -> io::Result<()> {
    if notes.is_in_snapshot(NOTE) { notes.clear() } else { record(project, notes) }
}

impl Baseline {
    /// If there is none, every real file counts as changed.
    pub fn read(project: &Project, notes: &Notes) -> Self {
        match notes.read::<Self>(NOTE) {
            Some(baseline) if baseline.project == project.path => baseline,
            _ => Self::default(),
        }
    }

    /// `now` is the stamp of the real file, if there is one.
    pub fn is_unchanged(&self, name: &Path, now: Option<Stamp>) -> bool {
        self.files.get(name.as_os_str()).map(|(stamp, _)| *stamp) == now
    }

    /// It may still have come here since, with a folder above it.
    pub fn is_unlisted_and_older(&self, name: &Path, now: Stamp) -> bool {
        !self.files.contains_key(name.as_os_str()) && now.changed < self.taken
    }

    /// The inner `None` is for a file that was not there, and the outer for one whose content is not known.
    pub fn version(&self, name: &Path) -> Option<Option<Version>> {
        let Some((stamp, content)) = self.files.get(name.as_os_str()) else { return Some(None) };
        match content {
            Content::Unknown => None,
            Content::Copy(version) => Some(Some(version.clone())),
            Content::InGit { mode, .. } => {
                let mut content = self.blob(name)?;
                if (content.len() as u64) < stamp.size {
                    content =
                        content.split(|byte| *byte == b'\n').collect::<Vec<_>>().join(b"\r\n".as_slice());
                }
                // Otherwise it was checked out through a filter.
                if content.len() as u64 == stamp.size {
                    Some(Some(Version { mode: *mode, content }))
                } else {
                    None
                }
            }
        }
    }

    /// The file as git has it.
    pub fn blob(&self, name: &Path) -> Option<Vec<u8>> {
        let (_, Content::InGit { blob, .. }) = self.files.get(name.as_os_str())? else { return None };
        let git = Git::at(work_tree_of(self.project.join(name).parent()?)?);
        let content = git.run(&["cat-file", "blob", "--", blob], b"").ok()?;
        if ObjectFormat::of_id(blob).id_of(&content) == *blob { Some(content) } else { None }
    }
}

struct Recorder<'a> {
    project: &'a Project,
    real: &'a Tree,
    hidden: BTreeSet<PathBuf>,
    settings: PathBuf,
    files: BTreeMap<OsString, (Stamp, Content)>,
    bytes_read: u64,
    bytes_copied: u64,
}

impl Recorder<'_> {
    /// `git` works in `folder`.
    fn add_work_tree(&mut self, git: Git, folder: &Path) -> io::Result<()> {
        let git = git.with_settings(&self.settings);
        let others = git.names(&["ls-files", "-z", "--others", "--exclude-standard"], b"");
        let (Ok(tracked), Ok(others)) = (index::list(&git), others) else { return self.add_all(folder) };
        for entry in &tracked {
            let name = folder.join(&entry.name);
            if entry.is_submodule { self.add_nested(&name, folder)? } else { self.add(&name, Some(entry))? }
        }
        for name in others {
            let is_repository = name.as_os_str().as_bytes().ends_with(b"/");
            let name: PathBuf = folder.join(name).components().collect();
            if is_repository { self.add_nested(&name, folder)? } else { self.add(&name, None)? }
        }
        Ok(())
    }

    fn add_nested(&mut self, folder: &Path, parent: &Path) -> io::Result<()> {
        // A damaged index can list its own work tree.
        let is_below = folder != parent && folder.file_name().is_some();
        if is_below && self.real.find(&folder.join(".git"))?.is_some() {
            return self.add_work_tree(Git::at(&self.project.path.join(folder)), folder);
        }
        self.add_all(folder)
    }

    /// For a folder of which git can tell nothing.
    fn add_all(&mut self, folder: &Path) -> io::Result<()> {
        let mut waiting = vec![folder.to_owned()];
        while let Some(path) = waiting.pop() {
            match self.real.find(&path)? {
                Some(entry) if entry.kind() == FileKind::Folder => {
                    let names = self.real.names(&path).unwrap_or_default();
                    waiting.extend(names.iter().filter(|name| *name != ".git").map(|name| path.join(name)));
                }
                _ => self.add(&path, None)?,
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &Path, tracked: Option<&Tracked>) -> io::Result<()> {
        if let Some(file) = self.real.find(name)?
            && let Some(mode) = file.git_mode()
            && !self.hidden.contains(&self.project.path.join(name))
        {
            let content = match tracked {
                Some(tracked) if tracked.is_still(&file) => {
                    Content::InGit { mode, blob: tracked.blob.clone() }
                }
                _ => self.read(&file, tracked),
            };
            self.files.insert(name.into(), (file.stamp, content));
        }
        Ok(())
    }

    fn read(&mut self, file: &Entry<'_>, tracked: Option<&Tracked>) -> Content {
        let size = file.stamp.size;
        let has_room = self.bytes_copied + size <= MOST_COPIED;
        if size > LARGEST_COPY || self.bytes_read > MOST_READ || (!has_room && tracked.is_none()) {
            return Content::Unknown;
        }
        self.bytes_read += size;
        let Ok(version) = file.read() else { return Content::Unknown };
        if let Some(Tracked { blob, .. }) = tracked
            && ObjectFormat::of_id(blob).id_of(&version.content) == *blob
        {
            return Content::InGit { mode: version.mode, blob: blob.clone() };
        }
        if !has_room {
            return Content::Unknown;
        }
        self.bytes_copied += size;
        Content::Copy(version)
    }
}
