//! The requests that open a connection to the agent, and its replies.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::{
    Account, Change, ColdStart, CommandFilter, CommandInfo, CommandSpec, DiskAreas, DiskKill, Event,
    FileInfo, HeldContext, Ids, PythonStart, SaveContext, Scope, SocketAddress, Stream, Survey, TerminalSize,
    TreePart, Usage, VolumeState,
};

pub const VERSION: u32 = 1;

/// The most bytes of output, input or file content in one frame.
pub const CHUNK: usize = 256 * 1024;

/// What the sender of a file asks its socket to hold. With the usual room, the two ends take turns instead of working at once.
pub const IN_FLIGHT: usize = 4 * CHUNK;

/// The first frame on a connection.
#[derive(Debug, Serialize, Deserialize)]
pub struct Opening {
    pub version: u32,
    pub request: Request,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Starts a command, and is answered with its events. Every run of events closes with `Done`.
    Start(Box<CommandSpec>),
    /// Is answered with `Done`, then the events that are numbered above `after`: to the command's
    /// end with `follow`, and else those that there are now.
    Attach {
        command: String,
        after: u64,
        follow: bool,
    },
    /// Is answered with `Done`, and followed by [`crate::Input`] frames.
    Input {
        command: String,
    },
    Signal {
        command: String,
        signal: i32,
        scope: Scope,
    },
    Resize {
        command: String,
        size: TerminalSize,
    },
    /// Closes our end of an output pipe, so that the command's next write meets SIGPIPE.
    CloseOutput {
        command: String,
        stream: Stream,
    },
    /// Lists commands, newest first, from just below a [`CommandInfo::serial`].
    Commands {
        before: Option<u64>,
        limit: u32,
        only: CommandFilter,
    },
    /// Is followed by [`crate::FileRequest`] frames, each carried out with this user's rights, or `as_root` with root's.
    /// What is made is the user's either way.
    Files {
        user: Ids,
        as_root: bool,
    },
    /// Connects to a port on the sandbox's loopback. After `Done`, the connection carries raw bytes.
    Dial {
        port: u16,
    },
    Usage,
    /// Holds all deadlines until `Resume`. Without `by_signal`, the host freezes the processes.
    Pause {
        by_signal: bool,
    },
    Resume,
    /// Ends every process, then the agent.
    Shutdown,
    /// While the disk is `full`, new commands can write to no file. `kill` ends all that run now.
    Disk {
        full: bool,
        kill: bool,
    },
    /// For a host that cannot enter the sandbox's network. The answer is a byte that is zero or an
    /// `errno`, and with it any sockets.
    Network(NetworkRequest),
    /// Is answered with the ids of the [`crate::Stdio::Driven`] commands that run.
    Driven,
    /// Sends SIGTERM to every program, and hangs up on all readers. The agent exits when the last program has.
    Terminate,
    /// As `Disk`, for each area apart. Each of the two replaces what the other has set.
    DiskAreas {
        areas: DiskAreas,
        kill: DiskKill,
    },
    /// As `Input`, for data that starts at this offset among all that has been sent to the command this way.
    /// Bytes that have arrived before are skipped, so a client can send them again if it has lost the answer.
    InputAt {
        command: String,
        offset: u64,
    },
    /// As `Start`. [`Reply::ColdStart`] comes before the events, if the memory file was not used.
    StartPython(Box<CommandSpec>, PythonStart),
    Survey,
    /// Is answered with [`Reply::HeldContext`].
    SaveContext(SaveContext),
    /// As `Start`, for the context in this memory file. If it cannot be used, [`Reply::ColdStart`] says why, and the
    /// command fails to start.
    RestoreContext(Box<CommandSpec>, PathBuf),
    Clocks,
    /// Adds to a file in the agent's memory, which the next command gets as its stdin.
    AddToStdinFile(ByteBuf),
    /// For later commands, in bytes.
    SetStackLimit(u64),
    /// Is answered with `Done` by an agent that knows the requests from here to `Accept`, and those for trees.
    HasStreams,
    /// After `Done`, the connection carries SFTP, with this user's rights. Relative paths start at the home.
    Sftp(Account),
    /// As `Dial`, to any address that a program of this user could connect to.
    Connect(Account, SocketAddress),
    /// Is answered with [`Reply::Listening`]. The socket listens until the connection closes.
    Listen(Account, SocketAddress),
    /// Is answered with `Done` when a connection has come to that listener, and then carries its raw bytes.
    Accept {
        listener: i32,
    },
    /// As `Files`, with this folder as `/`. No path or link leads out of it, and owners are given as numbers.
    FilesWithin {
        folder: PathBuf,
        user: Ids,
        as_root: bool,
    },
    /// As `DiskAreas`, for the volume that is mounted at `path`.
    Volume {
        path: PathBuf,
        state: VolumeState,
        kill: DiskKill,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum NetworkRequest {
    /// Routes everything to the loopback from this address, and gives a raw socket for TCP and one for UDP.
    Open(std::net::Ipv4Addr),
    Close,
    /// Gives a TCP socket that is bound to this foreign address.
    BindTransparent(std::net::SocketAddrV4),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Refused(Refusal),
    Event {
        number: u64,
        event: Event,
    },
    /// The log no longer holds this many events, which would have come next.
    Dropped {
        events: u64,
    },
    Commands {
        commands: Vec<CommandInfo>,
        more: bool,
    },
    Usage(Usage),
    Entry(FileInfo),
    Data(ByteBuf),
    Written {
        replaced: bool,
    },
    Driven(Vec<String>),
    Account(Account),
    Change(Change),
    ColdStart(ColdStart),
    Survey(Survey),
    /// Or the reason why it cannot be saved.
    HeldContext(Result<HeldContext, String>),
    /// The monotonic clock, and the time since boot.
    Clocks([Duration; 2]),
    Tree(Vec<TreePart>),
    /// The port is zero for a Unix socket.
    Listening {
        listener: i32,
        port: u16,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    /// The agent speaks this other version. It stays the first variant in every version.
    Version(u32),
    Malformed,
    UnknownCommand,
    CommandExists,
    CommandEnded,
    TooManyCommands,
    NoTerminal,
    StdinClosed,
    /// The reader asked for events past the last one.
    BeyondLog,
    /// The reader stopped reading while another waited for it.
    Stalled,
    NotRegularFile,
    /// A system call failed with this `errno`.
    Os(i32),
    UnknownUser,
    /// More changed than a watch can hold.
    Overflow,
    /// The offset lies past the input that has arrived.
    BeyondInput,
}

impl From<std::io::Error> for Refusal {
    fn from(error: std::io::Error) -> Self {
        error.raw_os_error().map_or(Self::Malformed, Self::Os)
    }
}
