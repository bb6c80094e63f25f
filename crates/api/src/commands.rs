//! Commands, and their events.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use arenite_engine::Verdict;
use base64::Engine;
use base64::engine::Simd;
use base64::engine::general_purpose::PAD;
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
