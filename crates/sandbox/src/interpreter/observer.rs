//! How a cell is watched, and stopped, by someone other than its caller.

use arenite_protocol::Ending;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::types::{CellEvent, CellStatus};

/// Sees all of a cell, even after its caller has gone.
pub trait CellObserver: Send + Sync {
    /// The cell is about to be sent to its interpreter.
    fn sent(&self, place: CellPlace);
    /// Output, a result or an error.
    fn notice(&self, event: &CellEvent);
    /// Comes once, before the caller hears of the end.
    fn ended(&self, ending: CellEnding);
    /// A notification here interrupts the cell, or takes it off its context's queue.
    fn stop_request(&self) -> &Notify;
}

/// Where in the sandbox a later server finds a cell's output. This is part of the data format.
#[derive(Serialize, Deserialize)]
pub struct CellPlace {
    /// The id of the driver's command.
    pub(super) driver: String,
    /// The number of that command's last event before the cell.
    pub(super) after: u64,
}

pub struct CellEnding {
    pub status: CellStatus,
    /// Whether it was cut short by a stop request, or because its caller had gone.
    pub was_interrupted: bool,
    /// If its interpreter has ended during it.
    pub interpreter: Option<Ending>,
    /// How many processes the sandbox has lost at its memory limit since it started. Unknown after a quick cell.
    pub oom_kills: Option<u64>,
}
