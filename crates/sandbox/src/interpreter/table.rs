//! What the host remembers of a running sandbox's contexts. No I/O.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use tokio::sync::OnceCell;

use super::types::Context;

/// Oldest first. The agent is asked once for those of an earlier server.
#[derive(Default)]
pub struct ContextTable(pub(super) OnceCell<Mutex<Vec<Arc<ContextEntry>>>>);

pub(super) struct ContextEntry {
    pub context: Context,
    /// Cells wait for this lock, in order.
    pub state: tokio::sync::Mutex<ContextState>,
    /// The id of the driver's command, so that it can be killed without that lock.
    pub command: Mutex<Option<String>>,
    /// For a kernel's default context: the names of languages that have been found to mean it.
    pub aliases: Mutex<BTreeSet<String>>,
}

impl ContextEntry {
    /// A `driver` is one that an earlier server started.
    pub fn new(context: Context, driver: Option<Driver>) -> Arc<Self> {
        let command = driver.as_ref().map(|driver| driver.command.clone()).into();
        let state = ContextState { is_adopted: driver.is_some(), driver, ..ContextState::default() };
        Arc::new(Self { context, state: state.into(), command, aliases: Mutex::default() })
    }
}

#[derive(Default)]
pub(super) struct ContextState {
    pub driver: Option<Driver>,
    /// Whether the driver is an earlier server's, whose last cell may still be running.
    pub is_adopted: bool,
    pub cell_count: u64,
    /// Whether the interpreter's state was lost, and no caller has been told.
    pub has_unreported_restart: bool,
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
