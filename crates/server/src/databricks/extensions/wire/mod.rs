//! The JSON of the `/arenite/v1/` routes, for the server and its command-line client. Durations read
//! `90s`, and times follow RFC 3339. An unknown field in a request is refused.

mod images;
mod interpreter;
mod network;
mod screen;
mod workspaces;

use std::collections::BTreeMap;

use arenite_engine::Verdict;
use arenite_engine::network::Policy;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::images::*;
pub use self::interpreter::*;
pub use self::network::*;
pub use self::screen::*;
pub use self::workspaces::*;

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewSandbox {
    /// By default the sandbox's id.
    pub name: Option<String>,
    /// `host` by default. One that is not stored is pulled.
    pub image: Option<String>,
    pub snapshot: Option<String>,
    /// `gvisor`, `native`, `docker` or `process`, if the operator allows it. By default the server's.
    pub backend: Option<String>,
    /// By default the image's; else root, or on `host` sandbox-agent.
    pub user: Option<String>,
    /// Given to every command.
    pub envs: BTreeMap<String, String>,
    pub memory_bytes: Option<u64>,
    pub cpus: Option<f64>,
    /// Processes and threads together.
    pub pids: Option<u32>,
    /// Outside the home, and in it too unless that has its own.
    pub disk_bytes: Option<u64>,
    pub inodes: Option<u64>,
    pub home_disk_bytes: Option<u64>,
    pub home_inodes: Option<u64>,
    pub idle_timeout: Option<String>,
    /// The sandbox is deleted after this long. None by default.
    pub lifetime: Option<String>,
    /// Public by default.
    #[schema(value_type = Option<NetworkPolicy>)]
    pub network: Option<Policy>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SandboxDetails {
    pub name: String,
    pub id: String,
    /// `starting`, `running`, `paused`, `stopping` or `stopped`.
    pub state: String,
    pub backend: Option<String>,
    pub user: String,
    pub home: Option<String>,
    pub memory_bytes: u64,
    pub cpus: Option<f64>,
    pub pids: u32,
    pub disk_bytes: u64,
    pub inodes: u64,
    pub home_disk_bytes: u64,
    pub home_inodes: u64,
    /// The name that its image or snapshot had.
    pub image: String,
    pub idle_timeout: Option<String>,
    pub persistent: bool,
    pub display_name: Option<String>,
    pub tags: BTreeMap<String, String>,
    pub envs: BTreeMap<String, String>,
    pub create_time: String,
    pub expire_time: Option<String>,
    #[schema(value_type = NetworkPolicy)]
    pub network: Policy,
    /// The address of each published port.
    pub published: BTreeMap<String, String>,
    /// Over all its starts.
    pub command_count: u64,
    /// What could not be enforced at the latest start.
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SandboxPage {
    pub sandboxes: Vec<SandboxDetails>,
    pub next_page_token: Option<String>,
}

/// Since the latest start. A figure is null where no cgroup counts it, or the sandbox is stopped.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Usage {
    pub cpu_ms: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub peak_memory_bytes: Option<u64>,
    pub oom_kills: Option<u64>,
    pub pids: Option<u64>,
    pub running_commands: u32,
    /// What it has written outside its home, and in it. Its image does not count.
    pub disk_bytes: Option<u64>,
    pub home_disk_bytes: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub struct Sample {
    pub time: String,
    /// How many were busy, on average, since the sample before.
    pub cores: Option<f64>,
    /// Without the cache of files.
    pub memory_bytes: Option<u64>,
    pub disk_bytes: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub struct SampleList {
    pub samples: Vec<Sample>,
}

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

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewLink {
    pub path: String,
    pub target: String,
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
