//! The record of what has happened, and the transcripts of commands and cells.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::interpreter::CellEvent;

/// A field that does not apply is absent.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct RecordedEvent {
    /// Rises with each event of the workspace.
    pub sequence_number: u64,
    pub time: String,
    /// Such as `created`, `stopped`, `command` or `cell_ended`. Later versions may add more.
    pub event: String,
    pub workspace: String,
    /// The sandbox's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox_id: Option<String>,
    /// Such as `request`, `idle` or `out_of_memory`. The end of a command or a cell has none if nothing stood in its way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// Who asked: `owner`, or a token's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// For people to read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The id of the token that was created or revoked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// The same in the start and the end of a command or a cell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub execution_id: Option<String>,
    /// The first 1,024 bytes of the command line or the code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pty: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub language: Option<String>,
    /// `completed`, `failed` (a cell), `timed_out`, `out_of_memory`, `killed`, `failed_to_start` or `unknown`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_memory_bytes: Option<u64>,
    /// False if it had no output, and `text` has all of its code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub has_transcript: Option<bool>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct RecordedEventPage {
    pub events: Vec<RecordedEvent>,
    pub next_page_token: Option<String>,
    /// Of the whole workspace. To follow on from the first page of `order=newest`, or the last of `oldest`, stream
    /// `after` this.
    pub last_sequence_number: u64,
}

#[derive(Serialize, ToSchema)]
pub struct ExecutionList {
    /// The event of each one's start.
    pub executions: Vec<RecordedEvent>,
}

/// The code of a command or a cell, and the end of its output.
#[derive(Serialize, ToSchema)]
pub struct Transcript {
    pub code: String,
    pub code_truncated: bool,
    /// Each has the type `stdout`, `stderr`, `result` or `error`. A cell's clears and updates have been applied.
    pub outputs: Vec<CellEvent>,
    pub outputs_truncated: bool,
    pub finished: bool,
}
