//! Commands: how one is described, and what it gives rise to.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::{Ids, Usage};

pub const LONGEST_NOTE: usize = 16 * 1024;

#[derive(Debug, Serialize, Deserialize)]
pub struct CommandSpec {
    pub id: String,
    /// The program, which is looked up on the command's own `PATH`, then its arguments.
    pub argv: Vec<ByteBuf>,
    /// The whole environment, each entry as `NAME=value`.
    pub env: Vec<ByteBuf>,
    pub workdir: ByteBuf,
    pub user: Ids,
    pub groups: Option<Vec<u32>>,
    /// Means nothing to the agent, which gives it back in listings.
    pub note: String,
    pub stdio: Stdio,
    pub timeout: Option<Duration>,
    pub cpu_time: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stdio {
    /// Without `stdin` the command reads end-of-file. With `merged` both outputs share one pipe, and
    /// so keep their order.
    Pipes {
        stdin: bool,
        merged: bool,
    },
    Terminal(TerminalSize),
    /// For a program that works for the host. Its input and [`Stream::Side`] are a socket, as descriptor 3. Each
    /// line from there is logged after all that was written before it, and is then answered with a byte.
    /// Such a command is not listed, and does not count as running.
    Driven,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    pub columns: u16,
    pub rows: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
    Terminal,
    Side,
}

/// Whom a signal reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    /// The main process's group, as a terminal's Ctrl-C would.
    Group,
    /// Everything that the command started, even after its main process has exited.
    Tree,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Input {
    Data(ByteBuf),
    /// End-of-file. A terminal has none, and ignores it.
    Close,
    /// Is answered with `Done` once all earlier input has been passed on.
    Flush,
}

/// A command's events are numbered from 1: `Started`, any `Output`, then `Ended`. A command that
/// could not start has only `Ended`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Started { pid: u32 },
    Output { stream: Stream, bytes: ByteBuf },
    Ended(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub outcome: Outcome,
    pub duration: Duration,
    /// Of the main process and the descendants that it waited for.
    pub cpu: Duration,
    pub peak_resident_bytes: u64,
    /// How often the whole sandbox met its limits while this command ran.
    pub oom_kills: u64,
    pub refused_forks: u64,
    pub sandbox: Usage,
    /// Whether it was started with a full disk, and so could not write.
    pub disk_was_full: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Exited(u8),
    Signalled(u8),
    TimedOut,
    OutOfCpuTime,
    OutOfMemory,
    FailedToStart { step: StartStep, errno: i32 },
    OutOfDisk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StartStep {
    Fork,
    Confine,
    Workdir,
    Exec,
    /// The program is there, but the interpreter or loader that it names is not.
    Interpreter,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommandInfo {
    /// Counts commands in the order of their starts.
    pub serial: u64,
    pub id: String,
    /// Cut short past 16 KiB.
    pub argv: Vec<ByteBuf>,
    pub pid: Option<u32>,
    pub terminal: bool,
    /// Since the Unix epoch.
    pub started: Duration,
    pub ending: Option<Ending>,
    pub note: String,
    /// The number of its latest event.
    pub last_event: u64,
}

/// Which commands a listing has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CommandFilter {
    Any,
    Running,
    WithPid(u32),
}
