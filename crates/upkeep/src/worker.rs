//! The worker process of this crate. Without root, only a worker can read and make the files of a sandbox's ids.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use arenite_common::Result;
use arenite_sandbox::worker::{Worker, serve};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::backup::{packer, unpacker};

/// When this executable is started under this name, it must call [`main`] and nothing else.
pub const NAME: &str = "arenite-upkeep";

/// A walk keeps a descriptor open for each level.
const DEEPEST_MEASURED: usize = 900;

#[derive(Serialize, Deserialize)]
enum Task {
    /// Gives the bytes that each file or tree takes, where it can be read.
    Measure(Vec<PathBuf>),
    /// Gives whether any process has the file open, or is running it.
    IsOpen(PathBuf),
    Pack(packer::Task),
    Unpack(unpacker::Task),
}

pub(crate) struct UpkeepWorker(Worker);

impl UpkeepWorker {
    pub async fn start() -> Result<Self> {
        Ok(Self(Worker::start(NAME).await?))
    }

    pub async fn measure(&mut self, paths: &[PathBuf]) -> Result<Vec<Option<u64>>> {
        self.0.ask(&Task::Measure(paths.into())).await
    }

    pub async fn total(&mut self, paths: &[PathBuf]) -> Result<u64> {
        Ok(self.measure(paths).await?.into_iter().flatten().sum())
    }

    pub async fn is_open(&mut self, path: &Path) -> Result<bool> {
        self.0.ask(&Task::IsOpen(path.into())).await
    }

    pub async fn pack<T: serde::de::DeserializeOwned>(&mut self, task: packer::Task) -> Result<T> {
        self.0.ask(&Task::Pack(task)).await
    }

    pub async fn unpack<T: serde::de::DeserializeOwned>(&mut self, task: unpacker::Task) -> Result<T> {
        self.0.ask(&Task::Unpack(task)).await
    }

    /// Breaks off its task, and returns once it has let go of every file.
    pub async fn end(self) {
        self.0.end().await;
    }
}

pub fn main() -> io::Result<()> {
    let mut packer = packer::Packer::default();
    serve(|task| -> io::Result<Value> {
        match task {
            Task::Measure(paths) => Ok(paths.iter().map(|path| measure(path).ok()).collect()),
            Task::IsOpen(path) => Ok(is_open(&path).into()),
            Task::Pack(task) => packer.perform(task),
            Task::Unpack(task) => Ok(serde_json::to_value(task.run()?)?),
        }
    })
}

fn measure(path: &Path) -> io::Result<u64> {
    let found = match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(0),
        found => found?,
    };
    let mut bytes = found.blocks() * 512;
    if found.is_dir() {
        bytes += arenite_image::tree::measure(File::open(path)?.into(), &[], DEEPEST_MEASURED)?.bytes;
    }
    Ok(bytes)
}

/// The kernel refuses a write lease on such a file, in whatever namespace its user is.
fn is_open(path: &Path) -> bool {
    // This comes if someone opens the file while we have the lease.
    arenite_sys::signals::ignore(Signal::IO);
    let leased = File::open(path).and_then(|file| arenite_sys::leases::hold_back_opens(file.as_fd()));
    leased.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}
