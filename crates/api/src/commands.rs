//! Commands, and their events.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::Simd;
use base64::engine::general_purpose::PAD;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Give one of `cmd`, `shell` and `code`.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewCommand {
    /// A program, which runs with `args` and no shell.
    pub cmd: Option<String>,
    pub args: Vec<String>,
    /// A line for bash, or for `sh` in an image without bash.
    pub shell: Option<String>,
    /// Source code, which runs in a new process. For state that lasts, run a cell.
    pub code: Option<String>,
    /// Of `code`: `python`, which is the default, `javascript` or `bash`.
    pub language: Option<String>,
    /// Any user of the sandbox, by name or number. By default the sandbox's own.
    pub user: Option<String>,
    /// Made up by default. An id that is in use is refused, so a request that has one is safe to send again.
    pub command_id: Option<String>,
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
    /// Null while it runs.
    pub result: Option<CommandResult>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CommandStatus {
    Completed,
    TimedOut,
    OutOfMemory,
    Killed,
    FailedToStart,
}

/// How a command ended.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct CommandResult {
    pub status: CommandStatus,
    /// The program's own, if it exited.
    pub exit_code: Option<u8>,
    pub signal: Option<u8>,
    /// The code that a shell would give: the program's own, 124, 126, 127, or 128 plus a signal.
    pub shell_code: u8,
    /// Why the program could not start.
    pub error: Option<String>,
    pub duration_ms: f64,
    pub cpu_ms: f64,
    pub peak_memory_bytes: u64,
    /// Whether it was the CPU time that ran out, and not the timeout.
    pub out_of_cpu_time: bool,
    /// How often the sandbox reached its memory limit while the command ran.
    pub oom_kills: u64,
    /// How often it reached its process limit.
    pub refused_forks: u64,
    /// Whether it was killed at a disk limit, or was started past one and could not write.
    pub out_of_disk: bool,
}

/// A command that has ended. Bytes that are not UTF-8 become U+FFFD; its events have the exact bytes.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct CommandOutput {
    pub command_id: String,
    pub stdout: String,
    pub stderr: String,
    /// Whether some output is missing. Each stream is cut at 16 MiB.
    pub truncated: bool,
    pub result: CommandResult,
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
        result: CommandResult,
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

impl Event {
    /// An [`Event::Output`] as a line of JSON. Base64 has nothing to escape, and the search for it would take
    /// longer than all else.
    pub fn output_line(
        sequence_number: u64,
        stream: OutputStream,
        bytes: &[u8],
    ) -> serde_json::Result<Vec<u8>> {
        const CLOSING: &[u8] = b"\"}}";
        let head =
            serde_json::to_vec(&Self::Output { sequence_number, stream, data: Base64(String::new()) })?;
        let (start, len) = (head.len() - CLOSING.len(), bytes.len().div_ceil(3) * 4);
        let mut line = vec![0; head.len() + len + 1];
        line[..start].copy_from_slice(&head[..start]);
        QUICK.encode_slice(bytes, &mut line[start..]).map_err(serde::ser::Error::custom)?;
        line[start + len..].copy_from_slice(&[CLOSING, b"\n"].concat());
        Ok(line)
    }
}

static QUICK: LazyLock<Simd> = LazyLock::new(|| Simd::standard(PAD));

impl Base64 {
    pub fn decode(&self) -> Option<Vec<u8>> {
        QUICK.decode(&self.0).ok()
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

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::STANDARD;

    use super::*;

    #[test]
    fn an_output_line_is_what_serde_would_write() {
        for len in 0..=200 {
            let bytes: Vec<u8> = (0..len).map(|at: u8| at.wrapping_mul(37)).collect();
            let (sequence_number, stream, data) = (7, OutputStream::Stderr, Base64(STANDARD.encode(&bytes)));
            let usual =
                serde_json::to_string(&Event::Output { sequence_number, stream, data }).unwrap() + "\n";
            assert_eq!(Event::output_line(sequence_number, stream, &bytes).unwrap(), usual.as_bytes());
        }
    }
}
