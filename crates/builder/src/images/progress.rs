//! What a pull, an import or a build says while it works.

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    Layer { id: String, stage: Stage, bytes: u64, total_bytes: u64 },
    Step { number: usize, of: usize, text: String, cached: bool },
    Output(String),
    Note(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    AlreadyStored,
    Downloading,
    Unpacking,
    Done,
}

/// Work waits for its listener, if it has one.
pub type Listener = mpsc::Sender<Progress>;

/// A listener that discards everything.
pub fn unheard() -> Listener {
    mpsc::channel(1).0
}
