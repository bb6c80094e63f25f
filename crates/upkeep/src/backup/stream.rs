//! Runs a backup for as long as someone reads it.

use std::io;
use std::pin::Pin;
use std::task::{Context as TaskContext, Poll};
use std::time::Duration;

use arenite_common::{Context, Error, ErrorKind, Result, on_disk};
use futures_util::Stream;
use rustix::fs::{CWD, Mode};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::mpsc;

use super::held::Sandboxes;
use super::packer::Task;
use super::take::Backup;
use crate::folder::Upkeep;
use crate::worker::UpkeepWorker;

const CHUNK: usize = 256 << 10;

/// A reader that takes nothing for this long must not keep layers, or a sandbox, for ever.
const LONGEST_STALL: Duration = Duration::from_secs(300);

/// The bytes of a backup, made as they are read. Dropping this ends the work. One that fails says why in its last block,
/// and then gives an error.
pub struct BackupStream(mpsc::Receiver<io::Result<Vec<u8>>>);

impl Stream for BackupStream {
    type Item = io::Result<Vec<u8>>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut TaskContext<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_recv(context)
    }
}

impl Upkeep {
    /// `with_memory` is for the sandboxes that are running. No copy takes the last `reserve` bytes of the disk.
    pub async fn back_up(
        &self,
        sandboxes: impl Sandboxes,
        with_memory: bool,
        reserve: u64,
    ) -> Result<BackupStream> {
        if self.catalog.lasting().is_some() {
            let why = "a temporary server has no backup, since its sandboxes end with it; give `serve` a --data-dir";
            return Err(Error::invalid(why));
        }
        let store = self.collector.store().clone();
        let (staging, path, output) = on_disk(|| {
            let staging = store.stage()?;
            let path = staging.fresh_path();
            rustix::fs::mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR)?;
            let output = pipe::OpenOptions::new().open_receiver(&path)?;
            let _ = rustix::pipe::fcntl_setpipe_size(&output, 4 * CHUNK);
            Ok((staging, path, output))
        })
        .map_err(|error| error.during("begin the backup"))?;
        let mut worker = UpkeepWorker::start().await?;
        worker.pack::<()>(Task::Begin(path)).await?;
        let mut backup = Backup {
            worker,
            copy: None,
            staging,
            upkeep: self.clone(),
            store,
            sandboxes,
            with_memory,
            reserve,
            sent_layers: Default::default(),
            summary: Default::default(),
        };
        let (sender, receiver) = mpsc::channel(4);
        tokio::spawn(async move {
            let write = async { Ok(backup.write_or_say_why().await) };
            let outcome = tokio::try_join!(write, forward(output, &sender));
            backup.worker.end().await;
            drop((backup.copy, backup.staging));
            // It may have been the last to need a layer.
            backup.upkeep.collect_layers().await;
            if let Ok((Err(error), ())) | Err(error) = outcome {
                tracing::warn!(%error, "a backup was not completed");
                let _ = sender.send_timeout(Err(io::Error::other(error)), LONGEST_STALL).await;
            }
        });
        Ok(BackupStream(receiver))
    }
}

/// Until the worker closes the pipe.
async fn forward(mut output: pipe::Receiver, sender: &mpsc::Sender<io::Result<Vec<u8>>>) -> Result<()> {
    let hung_up = || ErrorKind::Interrupted.error("its reader has hung up, or stopped reading");
    loop {
        let mut chunk = Vec::with_capacity(CHUNK);
        let length = tokio::select! {
            read = output.read_buf(&mut chunk) => read.step("read from the worker")?,
            () = sender.closed() => return Err(hung_up()),
        };
        if length == 0 {
            return Ok(());
        }
        sender.send_timeout(Ok(chunk), LONGEST_STALL).await.map_err(|_| hung_up())?;
    }
}
