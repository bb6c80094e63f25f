//! Contexts and cells.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewContext {
    /// `python`, which is the default, `javascript`, `typescript`, `bash`, or the name or the language of a
    /// Jupyter kernel in the sandbox.
    pub language: Option<String>,
    pub cwd: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct ContextDetails {
    pub id: String,
    pub language: String,
    pub cwd: String,
}

#[derive(Serialize, ToSchema)]
pub struct ContextList {
    pub contexts: Vec<ContextDetails>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCell {
    pub code: String,
    /// Takes that language's own context. Python's by default.
    pub language: Option<String>,
    pub context_id: Option<String>,
    /// For this cell alone.
    #[serde(default)]
    pub envs: BTreeMap<String, String>,
    /// None by default.
    pub timeout: Option<String>,
    /// How long the cell has to end after an interrupt, before its context is restarted. The server's
    /// `--interrupt-grace` by default.
    pub interrupt_grace: Option<String>,
    /// Whether to send `clear` events.
    #[serde(default)]
    pub clear_events: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum CellEvent {
    /// With `restarted`, the context has lost its state since a caller was last told so.
    Start {
        execution_count: u64,
        restarted: bool,
    },
    Stdout {
        text: String,
    },
    Stderr {
        text: String,
    },
    /// The main one is the value of the last expression. Binary forms are in base64, and `text/plain` may be
    /// missing.
    Result {
        is_main: bool,
        #[schema(value_type = Object)]
        formats: serde_json::Map<String, serde_json::Value>,
        /// Present if the code may update this result later.
        #[serde(skip_serializing_if = "Option::is_none")]
        display_id: Option<String>,
        /// Present, and true, if it replaces the earlier results that have its `display_id`.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        is_update: bool,
    },
    /// Withdraws the cell's output so far: with `wait`, once more output comes. Sent only with `clear_events`.
    Clear {
        wait: bool,
    },
    Error {
        name: String,
        value: String,
        traceback: String,
    },
    /// Always the last.
    End {
        status: CellStatus,
        restarted: bool,
    },
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CellStatus {
    Completed,
    Failed,
    TimedOut,
}
