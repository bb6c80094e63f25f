//! The file that `save` writes. It gets its name only once it is whole.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use futures_util::{Stream, StreamExt};
use tokio::task::spawn_blocking;

pub struct ArchiveFile {
    file: File,
    path: PathBuf,
    /// Its name until then. A pipe or a device is written to directly.
    partial: Option<PathBuf>,
}

impl ArchiveFile {
    /// `-` is stdout.
    pub async fn create(path: &Path) -> Result<Self> {
        let owned = path.to_owned();
        // Opening a named pipe waits for its reader.
        let opened = spawn_blocking(move || Self::open(owned)).await?;
        let opened = opened.with_context(|| format!("cannot write {path:?}"))?;
        ensure!(!opened.file.is_terminal(), "an archive cannot go to a terminal; name a file, or use a pipe");
        Ok(opened)
    }

    fn open(path: PathBuf) -> io::Result<Self> {
        if path == Path::new("-") {
            return Ok(Self { file: io::stdout().as_fd().try_clone_to_owned()?.into(), path, partial: None });
        }
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            return Ok(Self { file: File::options().write(true).open(&path)?, path, partial: None });
        }
        // A link goes on leading to the file.
        let path = path.canonicalize().unwrap_or(path);
        let partial = path.with_file_name(format!(".arenite-{}.partial", arenite_common::random_hex::<8>()));
        let file = File::options().write(true).create_new(true).mode(0o600).open(&partial)?;
        Ok(Self { file, path, partial: Some(partial) })
    }

    pub async fn fill<B>(self, content: impl Stream<Item = io::Result<B>>) -> Result<()>
    where
        B: AsRef<[u8]> + Send + 'static,
    {
        let failure = || format!("cannot write {:?}", self.path);
        let mut file = self.file.try_clone()?;
        let mut content = std::pin::pin!(content);
        while let Some(chunk) = content.next().await {
            let chunk = chunk?;
            // A pipe may stay full, and a signal must still end the command.
            let written = spawn_blocking(move || file.write_all(chunk.as_ref()).map(|()| file));
            file = written.await?.with_context(failure)?;
        }
        if let Some(partial) = &self.partial {
            file.sync_all().and_then(|()| fs::rename(partial, &self.path)).with_context(failure)?;
        }
        Ok(())
    }
}

impl Drop for ArchiveFile {
    fn drop(&mut self) {
        if let Some(partial) = &self.partial {
            let _ = fs::remove_file(partial);
        }
    }
}
