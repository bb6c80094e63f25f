//! What is stored of an event, and of a command's or a cell's output. This is part of the data format: a new field
//! needs a default.

use std::borrow::Cow;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// Something that has happened. A field that does not apply is `None`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    /// Its place among its workspace's events. It gets that when it is stored.
    #[serde(skip)]
    pub number: u64,
    pub time: SystemTime,
    /// Such as `stopped` or `command_ended`.
    pub name: Cow<'static, str>,
    pub workspace: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// Who asked: `owner`, or a token's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// For people to read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The id of the token that the event is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// Of the start and the end of a command or a cell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub execution: Option<ExecutionStart>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<ExecutionEnd>,
}

impl Event {
    /// One that happens now.
    pub fn new(name: &'static str) -> Self {
        Self {
            number: 0,
            time: SystemTime::now(),
            name: name.into(),
            workspace: String::new(),
            sandbox: None,
            sandbox_id: None,
            cause: None,
            by: None,
            detail: None,
            token: None,
            execution: None,
            end: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExecutionStart {
    /// Unlike a command's id, this is never used again.
    pub id: String,
    pub time: SystemTime,
    /// The start of the command line or the code.
    pub text: String,
    pub kind: ExecutionKind,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExecutionKind {
    Command { id: String, has_terminal: bool },
    Cell { context: String, language: String },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ExecutionEnd {
    pub status: EndStatus,
    pub exit_code: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<u8>,
    pub duration_ms: Option<f64>,
    pub cpu_ms: Option<f64>,
    pub peak_memory_bytes: Option<u64>,
    pub has_transcript: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EndStatus {
    Completed,
    /// Only of a cell.
    Failed,
    TimedOut,
    OutOfMemory,
    Killed,
    FailedToStart,
    #[default]
    Unknown,
}

impl EndStatus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::TimedOut => "timed_out",
            Self::OutOfMemory => "out_of_memory",
            Self::Killed => "killed",
            Self::FailedToStart => "failed_to_start",
            Self::Unknown => "unknown",
        }
    }
}

/// docs/events.md explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Request,
    Use,
    Idle,
    Lifetime,
    Timeout,
    PausedRetention,
    ClientGone,
    Shutdown,
    ServerRestart,
    Lost,
    StartCommand,
    Service,
    OutOfMemory,
    OutOfDisk,
    OutOfProcesses,
    TimedOut,
    Crash,
    Signal,
    FailedToStart,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Request => "request",
            Self::Use => "use",
            Self::Idle => "idle",
            Self::Lifetime => "lifetime",
            Self::Timeout => "timeout",
            Self::PausedRetention => "paused_retention",
            Self::ClientGone => "client_gone",
            Self::Shutdown => "shutdown",
            Self::ServerRestart => "server_restart",
            Self::Lost => "lost",
            Self::StartCommand => "start_command",
            Self::Service => "service",
            Self::OutOfMemory => "out_of_memory",
            Self::OutOfDisk => "out_of_disk",
            Self::OutOfProcesses => "out_of_processes",
            Self::TimedOut => "timed_out",
            Self::Crash => "crash",
            Self::Signal => "signal",
            Self::FailedToStart => "failed_to_start",
        }
    }
}

/// The code of a command or a cell, and the end of its output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Transcript {
    pub code: String,
    pub is_code_cut: bool,
    pub outputs: Vec<Output>,
    pub are_outputs_cut: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Output {
    Stdout(String),
    Stderr(String),
    Result { is_main: bool, formats: serde_json::Map<String, serde_json::Value> },
    Error { name: String, value: String, traceback: String },
}
