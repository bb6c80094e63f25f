//! What the host remembers of a running sandbox's contexts. No I/O.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::types::Context;

const MOST_LOSSES: usize = 32;

/// Oldest first. The agent is asked once for those of an earlier server.
#[derive(Default)]
pub struct ContextTable(pub(super) OnceCell<Mutex<Vec<Arc<ContextEntry>>>>);

pub(super) struct ContextEntry {
    pub context: Context,
    /// Cells wait for this lock, in order.
    pub state: tokio::sync::Mutex<ContextState>,
    /// The id of the driver's command, so that it can be killed without that lock.
    pub command: Mutex<Option<String>>,
    pub history: Mutex<History>,
    /// Whether it came with a driver, which may have run cells that are not counted.
    pub was_adopted: bool,
    /// For a kernel's default context: the names of languages that have been found to mean it.
    pub aliases: Mutex<BTreeSet<String>>,
}

impl ContextEntry {
    /// A `driver` is one that an earlier server started.
    pub fn new(context: Context, driver: Option<Driver>) -> Arc<Self> {
        Self::with_history(context, driver, History::default())
    }

    /// A `driver` may also have been restored.
    pub fn with_history(context: Context, driver: Option<Driver>, history: History) -> Arc<Self> {
        let command = driver.as_ref().map(|driver| driver.command.clone()).into();
        let was_adopted = driver.is_some();
        let state = ContextState { is_adopted: was_adopted, driver, is_deleted: false }.into();
        Arc::new(Self {
            context,
            state,
            command,
            history: history.into(),
            was_adopted,
            aliases: Mutex::default(),
        })
    }
}

/// What a copy of the context begins with too. This is part of the data format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct History {
    pub cell_count: u64,
    /// Whether the interpreter's state was lost, and no caller has been told.
    pub has_unreported_restart: bool,
    /// What was not carried over when the sandbox was saved, of which no cell has told yet.
    pub unreported_losses: Vec<String>,
}

impl History {
    pub fn add_losses(&mut self, losses: impl IntoIterator<Item = String>) {
        for loss in losses {
            if !self.unreported_losses.contains(&loss) {
                self.unreported_losses.push(loss);
            }
        }
        let surplus = self.unreported_losses.len().saturating_sub(MOST_LOSSES);
        self.unreported_losses.drain(..surplus);
    }
}

#[derive(Default)]
pub(super) struct ContextState {
    pub driver: Option<Driver>,
    /// Whether the driver is an earlier server's or has been restored, so that its last cell may still be running.
    pub is_adopted: bool,
    pub is_deleted: bool,
}

/// A driver that has been started.
pub(super) struct Driver {
    /// Its id holds the context, so the agent's list is all that a later server needs.
    pub command: String,
    /// The number of the last event that has been read.
    pub last_event: u64,
    /// Whether it has yet to send its first message.
    pub is_starting: bool,
    /// Whether it runs Python cells, and has started from a memory file.
    pub is_warm: bool,
}
