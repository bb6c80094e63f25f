//! Moves a home or volumes into and out of tar archives. Only the engine can read and make files of any owner.
//!
//! It works on a container that has nothing else mounted, and never starts. The sandbox's own container would also give,
//! and take, the files of the host's folders that are mounted below those.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use arenite_image::tree::Budget;
use rustix::thread::CapabilitySet;
use serde_json::{Value, json};

use super::client::{Answer, Client};
use super::container::{self, Container};
use super::images::HostSkeleton;
use super::settings;
use crate::Area;

/// The files of [`Area::pending_import`].
pub const CONTAINER_ARCHIVE: &str = "container.tar";
pub const MOUNTS_ARCHIVE: &str = "mounts.tar";
/// Where the sandbox sees each of the volumes in the last.
pub const VOLUME_TARGETS: &str = "volumes.json";

pub struct Mounted<'a> {
    client: &'a Client,
    area: &'a Area,
    images: &'a Path,
    mounts: Vec<Value>,
}

impl<'a> Mounted<'a> {
    pub fn home(client: &'a Client, area: &'a Area, images: &'a Path) -> io::Result<Self> {
        let mount = settings::bind(&area.0, "/mnt/home".as_ref(), true).map_err(io::Error::other)?;
        Ok(Self { client, area, images, mounts: vec![mount] })
    }

    /// The engine makes those that do not exist.
    pub fn volumes(client: &'a Client, area: &'a Area, images: &'a Path, names: &[String]) -> Self {
        let mount =
            |(number, name)| json!({"Type": "volume", "Source": name, "Target": format!("/mnt/{number}")});
        Self { client, area, images, mounts: names.iter().enumerate().map(mount).collect() }
    }

    pub fn save(self, folder: &Path, reserve: u64) -> io::Result<()> {
        self.with_container(|container| {
            save(container.archive("GET", "mnt")?, folder, MOUNTS_ARCHIVE, reserve)
        })
    }

    pub fn load(self, folder: &Path) -> io::Result<()> {
        self.with_container(|container| container.extract("", &File::open(folder.join(MOUNTS_ARCHIVE))?))
    }

    fn with_container(self, work: impl FnOnce(&Container<'_>) -> io::Result<()>) -> io::Result<()> {
        let beside = self.area.0.parent().ok_or(io::ErrorKind::NotFound)?;
        container::release(beside)?;
        let skeleton = HostSkeleton::import(self.client, self.images)?;
        let settings = settings::base(&skeleton.name, &["none"], CapabilitySet::empty(), self.mounts);
        let container = Container::create(self.client, beside, "files", &settings, None)?;
        work(&container).and(container.remove())
    }
}

/// Writes the tar archive that the engine is sending.
pub fn save(mut answer: Answer, folder: &Path, name: &str, reserve: u64) -> io::Result<()> {
    let mut file = File::options().read(true).write(true).create_new(true).open(folder.join(name))?;
    let mut budget = Budget::new(folder, reserve)?;
    let mut buffer = vec![0; 256 << 10];
    loop {
        let length = answer.body.read(&mut buffer)?;
        if length == 0 {
            break;
        }
        budget.spend(length as u64)?;
        file.write_all(&buffer[..length])?;
    }
    // An engine that fails only closes the connection. A whole archive ends in two empty blocks.
    let mut end = [1; 1024];
    let _ = file.read_exact_at(&mut end, budget.spent.saturating_sub(1024));
    if end != [0; 1024] {
        return Err(io::Error::other("Docker broke off the archive of its files"));
    }
    Ok(())
}
