//! The worker's task after a run in a project: list what changed, and write the patch.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use arenite_isolation::Area;
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::changes::{self, Change, Tree};
use super::checkout::Project;
use super::{ignored, patch};

/// Both sides of a file are held in memory.
const LARGEST_FILE: u64 = 256 << 20;
/// Git takes no patch of 1 GiB.
const LARGEST_PATCH: u64 = 768 << 20;

/// When this executable is started under this name, it must call [`main`] and nothing else.
pub const NAME: &str = "arenite-diff";

pub fn main() -> io::Result<()> {
    arenite_sandbox::worker::serve(DiffRequest::run)
}

#[derive(Serialize, Deserialize)]
pub struct DiffRequest {
    pub project: Project,
    pub area: Area,
    /// By their full paths.
    pub hidden: Vec<OsString>,
    /// Where to write the patch, if one is wanted.
    pub patch: Option<PathBuf>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct DiffSummary {
    pub written: Vec<OsString>,
    pub deleted: Vec<OsString>,
    pub warnings: Vec<String>,
    pub is_incomplete: bool,
}

impl DiffRequest {
    fn run(self) -> io::Result<DiffSummary> {
        let upper = Path::new(Area::MOUNT_UPPERS).join("0");
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let upper = Tree(rustix::fs::openat(self.area.open()?, upper, flags, Mode::empty())?);
        let real = Tree(File::open(&self.project.path)?.into());
        let found = changes::between(&real, &upper)?;

        let mut summary = DiffSummary::default();
        if found.skipped_long_paths {
            summary.is_incomplete = self.patch.is_some();
            summary.warnings.push("files whose paths are over 4,000 bytes were left out".into());
        }
        let hidden: BTreeSet<&Path> = self.hidden.iter().map(Path::new).collect();
        let mut changes = Vec::new();
        for change in found.changes {
            let name = &change.name;
            if hidden.contains(self.project.path.join(name).as_path()) {
                if change.new.is_some() {
                    summary.warnings.push(format!(
                        "{name:?} was left out: the program wrote it, and the project's own is hidden"
                    ));
                }
                continue;
            }
            match change.new {
                Some(_) => summary.written.push(name.into()),
                None => summary.deleted.push(name.into()),
            }
            changes.push(change);
        }
        if let Some(path) = &self.patch {
            self.write_patch(path, &changes, &mut summary)?;
        }
        Ok(summary)
    }

    fn write_patch(&self, path: &Path, changes: &[Change<'_>], summary: &mut DiffSummary) -> io::Result<()> {
        let project = &self.project;
        // Anywhere in a work tree, git reads a patch's paths from the top.
        let top = project.top.as_ref().unwrap_or(&project.path);
        let prefix = project.path.strip_prefix(top).unwrap_or("".as_ref());
        let ignored = match ignored::among(changes, project, &path.with_extension("rules")) {
            Ok(ignored) => ignored,
            Err(cause) => {
                summary.warnings.push(format!("the patch also has the files that git would ignore: {cause}"));
                BTreeSet::new()
            }
        };
        let sha_256 = project.uses_sha_256();
        let mut patch = BufWriter::new(File::create(path)?);
        let mut room = LARGEST_PATCH;
        for change in changes {
            let name = &change.name;
            if ignored.contains(name) {
                continue;
            }
            let old_size = change.old.as_ref().map_or(0, |entry| entry.size);
            let new_size = change.new.as_ref().map_or(0, |entry| entry.size);
            if old_size.max(new_size) > LARGEST_FILE || old_size + new_size > room {
                summary.warnings.push(format!(
                    "{name:?} was left out of the patch, which takes files of 256M and 768M in all; fetch it with --out"
                ));
                summary.is_incomplete = true;
                continue;
            }
            room -= old_size + new_size;
            patch::write(&mut patch, &prefix.join(name), change, sha_256)?;
        }
        patch.flush()
    }
}
