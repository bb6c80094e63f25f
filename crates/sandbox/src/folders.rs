//! The folders of a sandbox that outlives its launcher.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use arenite_common::SANDBOXES;
use arenite_isolation::Area;

const POOL: &str = "pool";
const BUILDS: &str = "builds";

#[derive(Clone)]
pub struct Folders(PathBuf);

impl Folders {
    /// Where a snapshot's layer has [`Self::project_notes`]. No sandbox can write there.
    pub const NOTES_IN_LAYER: &str = "dev/project";

    pub fn of(data: &Path, id: &str) -> Self {
        Self(data.join(SANDBOXES).join(id))
    }

    /// Of a sandbox in the pool, which has no owner yet.
    pub fn of_spare(data: &Path, id: &str) -> Self {
        Self(data.join(POOL).join(id))
    }

    pub fn of_build_step(data: &Path, id: &str) -> Self {
        Self(data.join(BUILDS).join(id))
    }

    pub fn all_in(data: &Path) -> Vec<Self> {
        let mut all = Vec::new();
        for parent in [SANDBOXES, POOL, BUILDS] {
            if let Ok(entries) = fs::read_dir(data.join(parent)) {
                all.extend(entries.flatten().map(|entry| Self(entry.path())));
            }
        }
        all
    }

    fn is_under(&self, name: &str) -> bool {
        self.0.parent().is_some_and(|parent| parent.ends_with(name))
    }

    /// Whether its files are of no use to a later server.
    pub fn is_temporary(&self) -> bool {
        !self.is_under(SANDBOXES)
    }

    /// The sandbox may be running.
    pub fn move_to(&self, other: &Self) -> io::Result<()> {
        if let Some(parent) = other.0.parent() {
            fs::create_dir_all(parent)?;
        }
        fs::rename(&self.0, &other.0)
    }

    pub fn id(&self) -> &str {
        self.0.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// Holds what lasts only while the sandbox runs.
    pub fn live(&self) -> PathBuf {
        self.0.join("live")
    }

    /// For what it writes outside its home.
    pub fn rootfs(&self) -> Area {
        Area::within(&self.0)
    }

    pub fn home(&self) -> Area {
        Area(self.0.join("home"))
    }

    /// For what the host keeps about its project, if it has one.
    pub fn project_notes(&self) -> PathBuf {
        self.0.join("project")
    }

    /// A file that says which layers its last snapshot had. `None` for a build's step, which has no second one.
    pub(crate) fn snapshot_history(&self) -> Option<PathBuf> {
        if self.is_under(BUILDS) { None } else { Some(self.0.join("history.json")) }
    }

    /// `None` for a build's step, which has its home in its layer, as any other folder.
    pub(crate) fn separate_home(&self) -> Option<Area> {
        if self.is_under(BUILDS) { None } else { Some(self.home()) }
    }

    pub(crate) fn prepare(&self) -> io::Result<()> {
        if self.live().exists() {
            self.end()?;
        }
        fs::create_dir_all(self.live())
    }

    /// Ends the sandbox if it runs. Its files stay.
    pub fn end(&self) -> io::Result<()> {
        arenite_isolation::clean(&self.live())
    }

    pub fn remove(&self) -> io::Result<()> {
        self.end()?;
        self.rootfs().remove()?;
        self.home().remove()?;
        arenite_isolation::remove_tree(&self.0)
    }
}
