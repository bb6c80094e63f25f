//! Contexts and cells.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewContext {
    /// `python`, which is the default, `javascript` or `bash`.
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
    /// The main one is the value of the last expression. Binary forms are in base64.
    Result {
        is_main: bool,
        #[schema(value_type = Object)]
        formats: serde_json::Map<String, serde_json::Value>,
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
