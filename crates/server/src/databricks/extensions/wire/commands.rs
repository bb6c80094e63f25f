//! Commands, and their events.

use std::collections::BTreeMap;

use arenite_engine::Verdict;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewCommand {
    pub cmd: Option<String>,
    pub args: Vec<String>,
    pub envs: BTreeMap<String, String>,
    /// Absolute, or relative to the home.
    pub working_dir: Option<String>,
    /// None by default.
    pub timeout: Option<String>,
    /// Whether stdin is an open pipe. Otherwise the command reads end-of-file.
    pub stdin: bool,
    /// Whether stderr shares stdout's pipe, and so keeps its order with it.
    pub merge_stderr: bool,
    pub pty: Option<Size>,
}

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Size {
    pub cols: i64,
    pub rows: i64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Started {
    pub command_id: String,
    pub pid: u32,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct CommandDetails {
    pub command_id: String,
    pub cmd: String,
    pub args: Vec<String>,
    pub pid: Option<u32>,
    pub pty: bool,
    pub finished: bool,
    pub start_time: String,
    /// Null while it runs. `status`, `exit_code`, `signal` and the figures are those of a report.
    #[schema(value_type = Option<Object>)]
    pub result: Option<Verdict>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct CommandPage {
    pub commands: Vec<CommandDetails>,
    pub next_page_token: Option<String>,
}

/// One line of an event stream.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Start {
        sequence_number: u64,
        command_id: String,
        pid: u32,
    },
    Output {
        sequence_number: u64,
        stream: OutputStream,
        data: Base64,
    },
    /// The bounded log no longer holds this many events, which would have come next.
    Dropped {
        events: u64,
    },
    End {
        sequence_number: u64,
        #[schema(value_type = Object)]
        result: Verdict,
    },
    /// The stream ends here, though the command may not have.
    Error {
        message: String,
    },
}

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OutputStream {
    Stdout,
    Stderr,
    Pty,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Base64(String);

impl Base64 {
    pub fn encode(bytes: &[u8]) -> Self {
        Self(STANDARD.encode(bytes))
    }

    pub fn decode(&self) -> Option<Vec<u8>> {
        STANDARD.decode(&self.0).ok()
    }
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SignalRequest {
    /// A name such as `TERM` or `SIGINT`, or a number. `KILL` by default.
    pub signal: Option<String>,
    pub scope: Scope,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// Everything that the command started, even after its main process has exited.
    #[default]
    Tree,
    /// The main process's group, as a terminal's Ctrl-C would.
    Group,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CloseOutputRequest {
    pub stream: OutputStream,
}

impl From<arenite_engine::Stream> for OutputStream {
    fn from(stream: arenite_engine::Stream) -> Self {
        match stream {
            arenite_engine::Stream::Stdout | arenite_engine::Stream::Side => Self::Stdout,
            arenite_engine::Stream::Stderr => Self::Stderr,
            arenite_engine::Stream::Terminal => Self::Pty,
        }
    }
}

impl From<OutputStream> for arenite_engine::Stream {
    fn from(stream: OutputStream) -> Self {
        match stream {
            OutputStream::Stdout => Self::Stdout,
            OutputStream::Stderr => Self::Stderr,
            OutputStream::Pty => Self::Terminal,
        }
    }
}
