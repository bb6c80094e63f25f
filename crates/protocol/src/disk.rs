//! What the host tells the agent about a sandbox's two disk areas, and its volumes.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiskAreas {
    /// Where the sandbox sees the area for all but its home.
    pub root: PathBuf,
    pub home: PathBuf,
    pub root_is_full: bool,
    pub home_is_full: bool,
    /// No new command may write to a full area, even if it can then write nowhere.
    pub strict: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum VolumeState {
    HasRoom,
    Full,
    /// No new command may write to it, even if it can then write nowhere.
    StrictlyFull,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DiskKill {
    Nobody,
    /// The commands that have clearly filled an area.
    Culprit(Growth),
    /// Those, or failing that, any that is writing to a full area.
    Writers(Growth),
    Everyone,
}

/// What the host knows of the writes that it has found.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Growth {
    /// They are no older than this.
    pub within: Duration,
    /// A command that has written more bytes than this has not put them all in the other area.
    pub least_written: u64,
}
