//! The tasks that this crate gives to workers.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use arenite_common::Result;
use arenite_image::Layer;
use arenite_image::tree::{self, Copier, Copying, Origin, Packing, Size, Source, Unpacked, Unpacking};
use arenite_isolation::{self as isolation, AddedPath, Area};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags};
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
    /// Answers at once, and goes on unpacking. The same worker must take the next task.
    BeginUnpack(Unpacking),
    /// Gives an `Unpacked`, whose files have not been synced. `lowers` are the layers below, lowest first.
    FinishUnpack { lowers: Vec<PathBuf> },
    /// Gives a `Packed`.
    Pack(Packing),
    /// The first step of a snapshot. The same worker must take the next three.
    BeginCopy(Copying),
    /// While the sandbox runs. It may be left out.
    CopyAhead(Vec<Part>),
    /// Gives a `Copied`.
    Copy(Vec<Part>),
    /// Completes the new layer, if there is one, and brings it to the disk.
    FinishCopy { layer: Layer, on_host: bool, with_listing: bool, leave_out: Vec<AddedPath> },
    /// Gives a `Size`.
    Measure { area: Area, skip: Vec<String> },
    /// Brings what has changed in a sandbox's areas `since` then to the disk. Each comes with the
    /// entries of its top to leave out.
    SyncAreas { areas: Vec<(Area, Vec<String>)>, since: SystemTime },
}

#[derive(Clone, Serialize, Deserialize)]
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

/// A layer that a thread is unpacking.
struct Unpacker {
    lowers: mpsc::Sender<Vec<PathBuf>>,
    thread: JoinHandle<io::Result<Unpacked>>,
}

pub fn main() -> io::Result<()> {
    let mut copier = None;
    let mut unpacker = None;
    serve(|task| perform(task, &mut copier, &mut unpacker))
}

fn perform(task: Task, copier: &mut Option<Copier>, unpacker: &mut Option<Unpacker>) -> io::Result<Value> {
    let not_begun = || io::Error::other("the work has not begun");
    match task {
        Task::BeginUnpack(unpacking) => {
            let (lowers, given) = mpsc::channel();
            let unpack = move || unpacking.run(|| given.recv().unwrap_or_default());
            *unpacker = Some(Unpacker { lowers, thread: thread::Builder::new().spawn(unpack)? });
            Ok(Value::Null)
        }
        Task::FinishUnpack { lowers } => {
            let unpacker = unpacker.take().ok_or_else(not_begun)?;
            // It may have failed already.
            let _ = unpacker.lowers.send(lowers);
            let unpacked = unpacker.thread.join().map_err(|_| io::Error::other("the unpacking crashed"))?;
            Ok(serde_json::to_value(unpacked?)?)
        }
        Task::Pack(packing) => Ok(serde_json::to_value(packing.run()?)?),
        Task::BeginCopy(copying) => {
            *copier = Some(Copier::new(copying, isolation::overlay_marks())?);
            Ok(Value::Null)
        }
        Task::CopyAhead(parts) => {
            copier.as_mut().ok_or_else(not_begun)?.copy_ahead(&open_parts(parts)?)?;
            Ok(Value::Null)
        }
        Task::Copy(parts) => {
            Ok(serde_json::to_value(copier.as_mut().ok_or_else(not_begun)?.copy(&open_parts(parts)?)?)?)
        }
        Task::FinishCopy { layer, on_host, with_listing, leave_out } => {
            let draft = copier.take().ok_or_else(not_begun)?.finish(&layer, with_listing)?;
            for added in leave_out.iter().rev() {
                // It stays if the sandbox has moved it, or put something in it.
                let _ = remove_if_unchanged(&draft.files(), added);
            }
            // A launch takes this folder of every layer, whether or not anything has changed there.
            if on_host {
                std::fs::create_dir_all(draft.files().join("usr"))?;
            }
            sync_tree(&Area(draft.folder().into()), &[], SystemTime::UNIX_EPOCH)?;
            Ok(Value::Null)
        }
        Task::SyncAreas { areas, since } => {
            for (area, skip) in areas {
                sync(&area, &borrowed(&skip), since)?;
            }
            Ok(Value::Null)
        }
        Task::Measure { area, skip } => Ok(serde_json::to_value(measure(&area, &borrowed(&skip))?)?),
    }
}

fn remove_if_unchanged(layer: &Path, AddedPath { path, bytes }: &AddedPath) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    let inside = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let parent = Path::new(".").join(parent);
    let parent = rustix::fs::openat2(File::open(layer)?, parent, flags, Mode::empty(), inside)?;
    let found = rustix::fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
    match FileType::from_raw_mode(found.st_mode) {
        FileType::Directory => rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?,
        FileType::RegularFile if found.st_size as u64 == *bytes => {
            rustix::fs::unlinkat(parent, name, AtFlags::empty())?
        }
        _ => {}
    }
    Ok(())
}

fn borrowed(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}

/// For a worker.
pub fn open_parts(parts: Vec<Part>) -> io::Result<Vec<Source>> {
    let mut sources = Vec::new();
    for Part { area, folder, origin, at } in parts {
        let mut top = None;
        if area.exists() {
            match rustix::fs::openat(area.open()?, folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
            {
                // An upper layer has a folder only once something has changed in it.
                Err(Errno::NOENT) => {}
                opened => top = Some(opened?),
            }
        }
        sources.push(Source { top, origin, at });
    }
    Ok(sources)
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

fn open_parent(area: &Area) -> io::Result<File> {
    File::open(area.0.parent().unwrap_or(&area.0))
}

fn sync(area: &Area, skip: &[&str], since: SystemTime) -> io::Result<()> {
    open_parent(area)?.sync_all()?;
    if area.image().exists() {
        // It is a file system of its own.
        rustix::fs::syncfs(area.open()?)?;
        return File::open(area.image())?.sync_all();
    }
    sync_tree(area, skip, since)
}

fn sync_tree(area: &Area, skip: &[&str], since: SystemTime) -> io::Result<()> {
    use io::ErrorKind::{InvalidFilename, PermissionDenied};
    match area.open().and_then(|top| tree::sync(top, skip, since, max_depth() / 2)) {
        // It is too deep, or has files that only Docker can open.
        Err(error) if matches!(error.kind(), InvalidFilename | PermissionDenied) => {
            Ok(rustix::fs::syncfs(open_parent(area)?)?)
        }
        synced => synced,
    }
}

/// A walk keeps a descriptor open for each level.
fn max_depth() -> usize {
    rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).clamp(64, 8192) as usize - 32
}
