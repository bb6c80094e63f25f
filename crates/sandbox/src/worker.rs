//! Work on trees of files, done by a process of its own.
//!
//! Without root, only the root of a user namespace can read and make files of a sandbox's ids, and a
//! process with threads cannot become that. A process can also be killed halfway, and ends with its parent.

use std::fs::File;
use std::io::{self, BufRead, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::SystemTime;

use arenite_common::{Context, Error, ErrorKind, Result};
use arenite_image::tree::{self, Copier, Origin, Size, Unpacking};
use arenite_isolation::{self as isolation, Area};
use rustix::process::{Pid, Resource, Rlimit};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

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

/// For another crate's tasks. When this executable is started under `name`, it must call [`serve`].
pub async fn run_as<T: DeserializeOwned>(name: &str, task: &impl Serialize) -> Result<T> {
    let mut command = tokio::process::Command::new("/proc/self/exe");
    command.arg0(name).process_group(0).kill_on_drop(true).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().step("start a worker")?;
    let died = || ErrorKind::Internal.error("the worker process died");
    let (mut stdin, mut stdout) = child.stdin.take().zip(child.stdout.take()).ok_or_else(died)?;
    if stdout.read_u8().await.map_err(|_| died())? == 1 {
        let pid = child.id().and_then(|id| Pid::from_raw(id as i32)).ok_or_else(died)?;
        // Where that is not allowed, the worker has at least the caller's own rights.
        let _ = tokio::task::spawn_blocking(move || isolation::grant_ownership(pid)).await;
    }
    let mut bytes = serde_json::to_vec(task).step("brief the worker")?;
    bytes.push(b'\n');
    stdin.write_all(&bytes).await.map_err(|_| died())?;
    bytes.clear();
    stdout.read_to_end(&mut bytes).await.map_err(|_| died())?;
    let _ = child.wait().await;
    serde_json::from_slice(&bytes).map_err(|_| died())?
}

pub fn main() -> io::Result<()> {
    serve(perform)
}

/// A worker's whole life: it reads one task, and answers with what `perform` makes of it.
pub fn serve<T: DeserializeOwned, A: Serialize>(perform: fn(T) -> io::Result<A>) -> io::Result<()> {
    let _ = rustix::thread::set_name(c"arenite-worker");
    let most = rustix::process::getrlimit(Resource::Nofile).maximum;
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let mut stdout = io::stdout();
    stdout.write_all(&[isolation::seek_ownership().into()]).and_then(|()| stdout.flush())?;
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(1)
    });
    let outcome = perform(serde_json::from_str(&line)?).map_err(|cause| Error::from_cause(&cause));
    stdout.write_all(&serde_json::to_vec(&outcome)?).and_then(|()| stdout.flush())
}

fn perform(task: Task) -> io::Result<Value> {
    Ok(match task {
        Task::Unpack(unpacking) => {
            let area = Area(unpacking.into.clone());
            let unpacked = unpacking.run()?;
            sync(&area, &[], SystemTime::UNIX_EPOCH)?;
            serde_json::to_value(unpacked)?
        }
        Task::SyncLayer(layer) => sync(&Area(layer), &[], SystemTime::UNIX_EPOCH)?.into(),
        Task::SyncAreas { areas, since } => {
            for (area, skip) in areas {
                sync(&area, &skip.iter().map(String::as_str).collect::<Vec<_>>(), since)?;
            }
            Value::Null
        }
        Task::Copy { parts, layer, on_host, reserve } => {
            let mut copier = Copier::new(&layer, isolation::overlay_marks(), reserve)?;
            for Part { area, folder, origin, at } in parts {
                let flags = rustix::fs::OFlags::DIRECTORY | rustix::fs::OFlags::CLOEXEC;
                match rustix::fs::openat(area.open()?, folder, flags, rustix::fs::Mode::empty()) {
                    // An upper layer has a folder only once something has changed in it.
                    Err(rustix::io::Errno::NOENT) => {}
                    from => copier.add(from?, origin, &at)?,
                }
            }
            // A launch takes this folder of every layer, whether or not anything has changed there.
            if on_host {
                std::fs::create_dir_all(layer.join("usr"))?;
            }
            copier.budget.spent.into()
        }
        Task::Measure { area, skip } => {
            let deepest = most_levels();
            match tree::measure(area.open()?, &skip.iter().map(String::as_str).collect::<Vec<_>>(), deepest) {
                // No honest tree is so deep, and anything could be hidden there.
                Err(error) if error.kind() == io::ErrorKind::InvalidFilename => {
                    serde_json::to_value(Size { bytes: 1 << 60, inodes: 1 << 60 })?
                }
                size => serde_json::to_value(size?)?,
            }
        }
    })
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
    match area.open().and_then(|top| tree::sync(top, skip, since, most_levels() / 2)) {
        // It is too deep, or has files that only Docker can open.
        Err(error) if matches!(error.kind(), InvalidFilename | PermissionDenied) => {
            Ok(rustix::fs::syncfs(parent)?)
        }
        synced => synced,
    }
}

fn most_levels() -> usize {
    rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).clamp(64, 8192) as usize - 32
}
