//! Contexts, cells and their events, as callers see them.

use std::collections::BTreeMap;
use std::time::Duration;

use arenite_protocol::Stream;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::language::CellLanguage;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Context {
    /// A language's own context has that language's name.
    pub id: String,
    pub language: CellLanguage,
    pub cwd: String,
    /// What runs a language that is not one of Arenite's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) kernel: Option<Kernel>,
}

/// A Jupyter kernel that a sandbox has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Kernel {
    pub name: String,
    /// In lower case.
    pub language: String,
    /// The Python whose `jupyter_client` has found it.
    pub python: String,
}

/// Enough for a busy interpreter to unwind. With MCP's default timeout, it stays under a client's minute.
pub const DEFAULT_INTERRUPT_GRACE: Duration = Duration::from_secs(3);

pub struct Cell {
    pub code: String,
    /// For this cell alone.
    pub env: BTreeMap<String, String>,
    /// From when its turn has come, and its interpreter has started.
    pub timeout: Option<Duration>,
    /// How long it has to end after an interrupt, before its context is restarted.
    pub interrupt_grace: Duration,
}

/// A value's forms, by media type. Even `text/plain` may be missing. What is binary is in base64.
pub type Formats = serde_json::Map<String, serde_json::Value>;

#[derive(Debug, Deserialize)]
pub struct CellResult {
    /// Whether it is the value of the last expression.
    #[serde(rename = "main")]
    pub is_main: bool,
    pub formats: Formats,
    pub display_id: Option<String>,
    /// Whether it replaces the earlier results that have its `display_id`.
    #[serde(rename = "update", default)]
    pub is_update: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CellError {
    pub name: String,
    pub value: String,
    pub traceback: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CellStatus {
    Completed,
    Failed,
    TimedOut,
}

/// A cell has `Begun`, then any of the next four, and last `Ended`. One that is stopped before its turn has no `Begun`.
#[derive(Debug)]
pub enum CellEvent {
    /// With `restarted`, the context has lost its state since anyone was last told so.
    Begun {
        count: u64,
        restarted: bool,
    },
    Output {
        stream: Stream,
        text: String,
    },
    Result(CellResult),
    /// Withdraws the cell's output so far. With `wait`, it does so only once more output comes.
    Clear {
        wait: bool,
    },
    Error(CellError),
    Ended {
        status: CellStatus,
        restarted: bool,
    },
}

/// Dropping this interrupts the cell.
pub type CellEvents = mpsc::Receiver<CellEvent>;
