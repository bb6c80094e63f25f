//! The worker's task after a run in a project: list what changed, and write the patch.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use arenite_isolation::Area;
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::changes::{self, Change, Tree};
use super::{Project, ignored, patch};

/// Both sides of a file are held in memory.
const LARGEST_FILE: u64 = 256 << 20;
/// Git takes no patch of 1 GiB.
const LARGEST_PATCH: u64 = 768 << 20;

/// When this executable is started under this name, it must call [`main`] and nothing else.
pub const NAME: &str = "arenite-review";

pub fn main() -> io::Result<()> {
    arenite_sandbox::worker::serve(Review::run)
}

#[derive(Serialize, Deserialize)]
pub struct Review {
    pub project: Project,
    pub area: Area,
    /// By their full paths.
    pub hidden: Vec<OsString>,
    /// A new file's name.
    pub patch: Option<PathBuf>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    pub written: Vec<OsString>,
    pub deleted: Vec<OsString>,
    pub warnings: Vec<String>,
    pub is_incomplete: bool,
}

impl Review {
    pub fn run(self) -> io::Result<Findings> {
        let upper = Path::new(Area::MOUNT_UPPERS).join("0");
        let upper = Tree(rustix::fs::openat(
            self.area.open()?,
            upper,
            OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        )?);
        let real = Tree(File::open(&self.project.path)?.into());
        let hidden: std::collections::BTreeSet<&Path> = self.hidden.iter().map(Path::new).collect();
        let ((mut changes, is_incomplete), mut findings) =
            (changes::between(&real, &upper)?, Findings::default());
        findings.is_incomplete = is_incomplete && self.patch.is_some();
        findings
            .warnings
            .extend(is_incomplete.then(|| "files whose paths are over 4,000 bytes were left out".into()));
        changes.retain(|Change { name, new, .. }| {
            let is_hidden = hidden.contains(self.project.path.join(name).as_path());
            let note =
                || format!("{name:?} was left out: the program wrote it, and the project's own is hidden");
            findings.warnings.extend((is_hidden && new.is_some()).then(note));
            !is_hidden
        });
        for Change { name, new, .. } in &changes {
            if new.is_some() { &mut findings.written } else { &mut findings.deleted }.push(name.into());
        }
        self.patch.as_ref().map_or(Ok(()), |path| self.write_patch(path, &changes, &mut findings))?;
        Ok(findings)
    }

    fn write_patch(&self, path: &Path, changes: &[Change<'_>], findings: &mut Findings) -> io::Result<()> {
        // Anywhere in a work tree, git reads a patch's paths from the top.
        let prefix = self
            .project
            .top
            .as_ref()
            .and_then(|top| self.project.path.strip_prefix(top).ok())
            .unwrap_or("".as_ref());
        let ignored =
            ignored::among(changes, &self.project, &path.with_extension("rules")).unwrap_or_else(|cause| {
                findings
                    .warnings
                    .push(format!("the patch also has the files that git would ignore: {cause}"));
                Default::default()
            });
        let sha_256 = self.project.names_objects_by_sha_256();
        let (mut patch, mut room) = (BufWriter::new(File::create(path)?), LARGEST_PATCH);
        for change in changes.iter().filter(|change| !ignored.contains(&change.name)) {
            let sizes = || change.old.iter().chain(&change.new).map(|entry| entry.size);
            if sizes().any(|size| size > LARGEST_FILE) || sizes().sum::<u64>() > room {
                let name = &change.name;
                findings.warnings.push(format!("{name:?} was left out of the patch, which takes files of 256M and 768M in all; fetch it with --out"));
                findings.is_incomplete = true;
                continue;
            }
            room -= sizes().sum::<u64>();
            patch::write(&mut patch, &prefix.join(&change.name), change, sha_256)?;
        }
        patch.flush()
    }
}
