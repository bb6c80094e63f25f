//! A named sandbox's place in the data folder.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const PARENT: &str = "sandboxes";

#[derive(Clone)]
pub(crate) struct Folders(PathBuf);

impl Folders {
    pub fn of(data: &Path, id: &str) -> Self {
        Self(data.join(PARENT).join(id))
    }

    pub fn all_in(data: &Path) -> impl Iterator<Item = Self> {
        fs::read_dir(data.join(PARENT)).into_iter().flatten().flatten().map(|entry| Self(entry.path()))
    }

    pub fn id(&self) -> &str {
        self.0.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// Holds what lasts only while the sandbox runs.
    pub fn live(&self) -> PathBuf {
        self.0.join("live")
    }

    pub fn home(&self) -> PathBuf {
        self.0.join("home")
    }

    pub fn prepare(&self) -> io::Result<()> {
        if self.live().exists() {
            self.clear(true)?;
        }
        fs::create_dir_all(self.live())?;
        fs::create_dir_all(self.home())?;
        // A user who has closed its own home could not even run the command that opens it.
        let mode = self.home().metadata()?.permissions().mode();
        fs::set_permissions(self.home(), fs::Permissions::from_mode(mode | 0o700))
    }

    /// Ends the sandbox if it runs, and removes what a stop does not keep.
    pub fn clear(&self, keep_home: bool) -> io::Result<()> {
        arenite_isolation::clean(&self.live())?;
        if keep_home { Ok(()) } else { arenite_isolation::remove_tree(&self.home()) }
    }

    pub fn remove(&self) -> io::Result<()> {
        arenite_isolation::clean(&self.live())?;
        arenite_isolation::remove_tree(&self.0)
    }
}
