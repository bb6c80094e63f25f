//! Lets `nobody` reach its own folders, which lie behind folders that only root may enter.
//!
//! In a mount namespace of the sandbox's own, each such closed folder is covered by an open one that holds
//! nothing but the way to those. So the program needs no right to pass, and can read only what everyone may.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use arenite_sys::namespaces::{self, Namespaces};
use rustix::fs::{CWD, FileType, Mode};
use rustix::mount::{self, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags};

pub struct Bypass {
    closed: BTreeSet<PathBuf>,
    /// What lies behind them, each with a copy of its mounts. Parents come first.
    targets: Vec<(PathBuf, OwnedFd)>,
}

impl Bypass {
    /// Changes nothing that the caller can see. Fails where it may not mount, as in a default container.
    pub fn prepare(paths: &[&Path]) -> io::Result<Self> {
        let mut closed = BTreeSet::new();
        let mut behind = BTreeSet::new();
        for path in paths {
            for path in [path.to_path_buf(), path.canonicalize()?] {
                if let Some(folder) = first_closed(&path) {
                    closed.insert(folder.canonicalize()?);
                    behind.insert(path);
                }
            }
        }
        namespaces::unshare(Namespaces::MOUNT)?;
        mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        let whole =
            OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
        let mut targets = Vec::new();
        for path in behind {
            let tree = mount::open_tree(CWD, &path, whole)?;
            targets.push((path, tree));
        }
        Ok(Self { closed, targets })
    }

    pub fn mount(self) -> io::Result<()> {
        rustix::process::umask(Mode::from_raw_mode(0o022));
        for folder in &self.closed {
            // A link may lead to a closed folder within one that is covered already.
            fs::create_dir_all(folder)?;
            mount::mount("tmpfs", folder, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=755")?;
        }
        for (path, tree) in &self.targets {
            // It lies within one that has been mounted.
            if path.symlink_metadata().is_ok() {
                continue;
            }
            if FileType::from_raw_mode(rustix::fs::fstat(tree)?.st_mode).is_dir() {
                fs::create_dir_all(path)?;
            } else {
                fs::create_dir_all(path.parent().unwrap_or(path))?;
                fs::File::create(path)?;
            }
            mount::move_mount(tree, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        }
        Ok(())
    }
}

/// The highest folder above `path` that not everyone may enter.
fn first_closed(path: &Path) -> Option<&Path> {
    let is_closed = |folder: &&Path| folder.metadata().is_ok_and(|found| found.mode() & 0o001 == 0);
    path.ancestors().skip(1).filter(is_closed).last()
}
