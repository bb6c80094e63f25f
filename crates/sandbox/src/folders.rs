//! A named sandbox's place in the data folder.

use std::{fs, io};
use std::path::{Path, PathBuf};

use arenite_builder::images::PIN;
use arenite_common::SANDBOXES;
use arenite_isolation::Area;

const POOL: &str = "pool";

#[derive(Clone)]
pub(crate) struct Folders(PathBuf);

impl Folders {
    pub fn of(data: &Path, id: &str) -> Self {
        Self(data.join(SANDBOXES).join(id))
    }

    /// Of a sandbox that is nobody's yet.
    pub fn of_spare(data: &Path, id: &str) -> Self {
        Self(data.join(POOL).join(id))
    }

    pub fn all_in(data: &Path) -> impl Iterator<Item = Self> {
        [SANDBOXES, POOL]
            .map(|parent| fs::read_dir(data.join(parent)))
            .into_iter()
            .flatten()
            .flatten()
            .flatten()
            .map(|entry| Self(entry.path()))
    }

    pub fn is_spare(&self) -> bool {
        self.0.parent().is_some_and(|parent| parent.ends_with(POOL))
    }

    /// The sandbox may be running.
    pub fn move_to(&self, other: &Self) -> io::Result<()> {
        fs::rename(&self.0, &other.0)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn id(&self) -> &str {
        self.0.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// Holds what lasts only while the sandbox runs.
    pub fn live(&self) -> PathBuf {
        self.0.join("live")
    }

    pub fn rest(&self) -> Area {
        Area::within(&self.0)
    }

    pub fn home_area(&self) -> Area {
        Area(self.0.join("home"))
    }

    pub fn pin(&self) -> PathBuf {
        self.0.join(PIN)
    }

    pub fn prepare(&self) -> io::Result<()> {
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
        self.rest().remove()?;
        self.home_area().remove()?;
        arenite_isolation::remove_tree(&self.0)
    }
}
