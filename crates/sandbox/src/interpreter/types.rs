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
}

pub struct Cell {
    pub code: String,
    /// For this cell alone.
    pub env: BTreeMap<String, String>,
    /// From when its turn has come.
    pub timeout: Option<Duration>,
}

/// A value's forms, by media type. `text/plain` is always there, and what is binary is in base64.
pub type Formats = serde_json::Map<String, serde_json::Value>;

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

/// A cell has `Begun`, then any of the next three, and last `Ended`.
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
    /// The `main` one is the value of the last expression.
    Result {
        main: bool,
        formats: Formats,
    },
    Error(CellError),
    Ended {
        status: CellStatus,
        restarted: bool,
    },
}

/// Dropping this interrupts the cell.
pub type CellEvents = mpsc::Receiver<CellEvent>;
