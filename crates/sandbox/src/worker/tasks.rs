//! The tasks that this crate gives to workers.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use arenite_common::Result;
use arenite_image::tree::{self, Copier, Origin, Size, Unpacking};
use arenite_isolation::{self as isolation, Area};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::Resource;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::process::{run_as, serve};

/// When this executable is started under this name, it must call [`main`] and nothing else.
pub const NAME: &str = "arenite-worker";

#[derive(Serialize, Deserialize)]
pub enum Task {
    /// Gives an `Unpacked`, once its files are on the disk.
    Unpack(Unpacking),
    /// Makes the folder `layer`, and gives its size in bytes.
    Copy { parts: Vec<Part>, layer: PathBuf, on_host: bool, reserve: u64 },
    /// Gives a `Size`.
    Measure { area: Area, skip: Vec<String> },
    /// Brings a layer to the disk.
    SyncLayer(PathBuf),
    /// Brings what has changed in a sandbox's areas `since` then to the disk. Each comes with the
    /// entries of its top to leave out.
    SyncAreas { areas: Vec<(Area, Vec<String>)>, since: SystemTime },
}

#[derive(Serialize, Deserialize)]
pub struct Part {
    pub area: Area,
    pub folder: PathBuf,
    pub origin: Origin,
    /// Its place in the layer.
    pub at: PathBuf,
}

/// A task's own error does not say what was being done.
pub async fn run<T: DeserializeOwned>(task: &Task) -> Result<T> {
    run_as(NAME, task).await
}

pub fn main() -> io::Result<()> {
    serve(perform)
}

fn perform(task: Task) -> io::Result<Value> {
    match task {
        Task::Unpack(unpacking) => {
            let area = Area(unpacking.into.clone());
            let unpacked = unpacking.run()?;
            sync(&area, &[], SystemTime::UNIX_EPOCH)?;
            Ok(serde_json::to_value(unpacked)?)
        }
        Task::SyncLayer(layer) => {
            sync(&Area(layer), &[], SystemTime::UNIX_EPOCH)?;
            Ok(Value::Null)
        }
        Task::SyncAreas { areas, since } => {
            for (area, skip) in areas {
                sync(&area, &borrowed(&skip), since)?;
            }
            Ok(Value::Null)
        }
        Task::Copy { parts, layer, on_host, reserve } => Ok(copy(parts, &layer, on_host, reserve)?.into()),
        Task::Measure { area, skip } => Ok(serde_json::to_value(measure(&area, &borrowed(&skip))?)?),
    }
}

fn borrowed(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}

fn copy(parts: Vec<Part>, layer: &Path, on_host: bool, reserve: u64) -> io::Result<u64> {
    let mut copier = Copier::new(layer, isolation::overlay_marks(), reserve)?;
    for Part { area, folder, origin, at } in parts {
        match rustix::fs::openat(area.open()?, folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()) {
            // An upper layer has a folder only once something has changed in it.
            Err(Errno::NOENT) => {}
            from => copier.add(from?, origin, &at)?,
        }
    }
    // A launch takes this folder of every layer, whether or not anything has changed there.
    if on_host {
        std::fs::create_dir_all(layer.join("usr"))?;
    }
    Ok(copier.budget.spent)
}

fn measure(area: &Area, skip: &[&str]) -> io::Result<Size> {
    match tree::measure(area.open()?, skip, max_depth()) {
        // A tree that is too deep to walk could hide anything, so it counts as past every limit.
        Err(error) if error.kind() == io::ErrorKind::InvalidFilename => {
            Ok(Size { bytes: 1 << 60, inodes: 1 << 60 })
        }
        size => size,
    }
}

fn sync(area: &Area, skip: &[&str], since: SystemTime) -> io::Result<()> {
    use io::ErrorKind::{InvalidFilename, PermissionDenied};
    let parent = File::open(area.0.parent().unwrap_or(&area.0))?;
    parent.sync_all()?;
    if area.image().exists() {
        // It is a file system of its own.
        rustix::fs::syncfs(area.open()?)?;
        return File::open(area.image())?.sync_all();
    }
    match area.open().and_then(|top| tree::sync(top, skip, since, max_depth() / 2)) {
        // It is too deep, or has files that only Docker can open.
        Err(error) if matches!(error.kind(), InvalidFilename | PermissionDenied) => {
            Ok(rustix::fs::syncfs(parent)?)
        }
        synced => synced,
    }
}

/// A walk keeps a descriptor open for each level.
fn max_depth() -> usize {
    rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).clamp(64, 8192) as usize - 32
}
