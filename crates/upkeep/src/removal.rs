//! Removes a data folder, and what its sandboxes have outside it: processes, cgroups and Docker's containers.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use arenite_common::{Context, Error, ErrorKind, Result, SCRATCH};
use arenite_image::store::entries;
use arenite_isolation::remove_tree;
use arenite_sandbox::warm::cache::Group;
use arenite_sandbox::{Folders, VolumeFolder};

use crate::folder::{INPUT_PIPE, STAGING, UNFINISHED_RESTORE, WARM_STARTS, is_locked};

/// All that any version has put at the top of a data folder, in the order of removal. While `format` is there, a removal
/// that has failed can be tried again.
const OWN_ENTRIES: &[&str] = &[
    "sandboxes",
    "pool",
    "builds",
    SCRATCH,
    "volumes",
    "snapshots",
    "workspaces",
    "images",
    "cache",
    "unanswered",
    "ballast",
    "sandboxes.db",
    "sandboxes.db-wal",
    "sandboxes.db-shm",
    "secrets.key",
    "token",
    "authority.pem",
    "authority.key",
    "roots.pem",
    "published.port",
    "ssh_known_hosts",
    "arenite.toml",
    "server.url",
    INPUT_PIPE,
    "server.lock",
    "format",
];

/// How long the clean-up of a run that has just returned may take.
const FINISHERS_END: Duration = Duration::from_secs(3);

/// The user may keep other files in the folder, and may have named one that is no data folder at all.
pub struct Removal {
    folder: PathBuf,
}

impl Removal {
    pub fn of(folder: &Path) -> Result<Self> {
        let cannot_read = |cause| Error::of_file(format_args!("read {folder:?}"), &cause);
        let folder = folder.canonicalize().map_err(cannot_read)?;
        let format = match fs::read_to_string(folder.join("format")) {
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => return Err(cannot_read(cause)),
            format => format.unwrap_or_default(),
        };
        if format.trim().parse::<u32>().is_err() && format != UNFINISHED_RESTORE {
            return Err(Error::invalid(format!("{folder:?} is not a data folder of arenite")));
        }
        // Its files say which processes and containers to end.
        if folder.metadata().map_err(|cause| Error::from_cause(&cause))?.uid()
            != rustix::process::geteuid().as_raw()
        {
            return Err(ErrorKind::PermissionDenied
                .error(format!("{folder:?} is another user's; run this as that user")));
        }
        Ok(Self { folder })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The names of the entries that go, and of those that stay.
    pub fn entries(&self) -> Result<(Vec<String>, Vec<String>)> {
        let paths = entries(&self.folder).step(format_args!("read {:?}", self.folder))?;
        let mut names: Vec<_> = paths
            .iter()
            .map(|path| path.file_name().unwrap_or_default().to_string_lossy().into_owned())
            .collect();
        names.sort();
        Ok(names.into_iter().partition(|name| OWN_ENTRIES.contains(&name.as_str())))
    }

    /// Leaves the folder itself. The caller sees to it that no server runs. This blocks.
    pub fn run(&self) -> Result<()> {
        self.wait_for_jobs()?;
        arenite_sandbox::scratch::sweep(&self.folder);
        for folders in Folders::all_in(&self.folder) {
            folders.remove().step(format_args!("remove the sandbox {}", folders.id()))?;
        }
        for folder in VolumeFolder::all_in(&self.folder) {
            folder.remove().step(format_args!("remove the volume {}", folder.id()))?;
        }
        for name in OWN_ENTRIES {
            let path = self.folder.join(name);
            let removed = match path.symlink_metadata() {
                Ok(found) if found.is_dir() => remove_tree(&path),
                Ok(_) => fs::remove_file(&path),
                Err(_) => Ok(()),
            };
            removed.step(format_args!("remove {path:?}"))?;
        }
        Ok(())
    }

    fn wait_for_jobs(&self) -> Result<()> {
        let give_up = Instant::now() + FINISHERS_END;
        for parent in [SCRATCH, STAGING] {
            for folder in entries(&self.folder.join(parent)).step("look for running jobs")? {
                while is_locked(&folder) {
                    if Instant::now() > give_up {
                        return Err(ErrorKind::WrongState.error(format!(
                            "an arenite command, such as `run` or `mcp`, is still using {:?}; end it first",
                            self.folder
                        )));
                    }
                    std::thread::sleep(Duration::from_millis(20));
                }
            }
        }
        Ok(())
    }
}

/// Of a workspace that has been deleted. They hold what its images and packages had. This blocks.
pub fn remove_warm_starts(data: &Path, workspace: &str) -> io::Result<()> {
    for folder in entries(&data.join(WARM_STARTS))? {
        if Group(folder.clone()).spec().is_ok_and(|spec| spec.owner.workspace == workspace) {
            remove_tree(&folder)?;
        }
    }
    Ok(())
}
