//! What a pull, a push, an import or a build reports while it works.

use tokio::sync::mpsc;

#[derive(Clone, Debug)]
pub enum Progress {
    Layer { id: String, stage: Stage, bytes: u64, total_bytes: u64 },
    Step { number: usize, of: usize, text: String, cached: bool },
    Output(String),
    Warning(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    AlreadyStored,
    Downloading,
    Unpacking,
    Uploading,
    Done,
}

/// Work waits while the channel is full, unless its receiver has been dropped.
pub type ProgressSender = mpsc::Sender<Progress>;

/// A progress_sender that discards everything.
pub fn discard_progress() -> ProgressSender {
    mpsc::channel(1).0
}
