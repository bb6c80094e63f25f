//! The messages between the host and a sandbox's agent.
//!
//! A launch begins on a socket pair, with [`Boot`] and [`Launch`]. After that each operation has a
//! connection of its own to the agent's socket, so the kernel does the flow control and a slow
//! operation delays no other. A connection begins with an [`Opening`].
//!
//! The encoding names nothing: it goes by position. Within one [`VERSION`], add variants only at the
//! end of an enum, and change no struct.

// Elsewhere the build stops in crates/sys, with a word of explanation.
#![cfg(target_os = "linux")]

mod boot;
mod command;
mod disk;
mod files;
pub mod frame;

pub use boot::*;
pub use command::*;
pub use disk::*;
pub use files::*;
use serde::{Deserialize, Serialize};
pub use serde_bytes::ByteBuf;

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
    /// Is answered with `Done`, and followed by [`Input`] frames.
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
        only: Only,
    },
    /// Is followed by [`FileRequest`] frames, each carried out with this user's rights, or `as_root` with root's.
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
    /// Is answered with the ids of the [`Stdio::Driven`] commands that run.
    Driven,
    /// Sends SIGTERM to every program, and hangs up on all readers. The agent exits when the last program has.
    Terminate,
    /// As `Disk`, for each area apart. Either replaces the other.
    DiskAreas {
        areas: DiskAreas,
        kill: DiskKill,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum NetworkRequest {
    /// Routes everything to the loopback from this address, and gives a raw socket for TCP and one for UDP.
    Open(std::net::Ipv4Addr),
    Close,
    /// Gives a TCP socket that is bound to this foreign address.
    StandIn(std::net::SocketAddrV4),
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
}

impl From<std::io::Error> for Refusal {
    fn from(error: std::io::Error) -> Self {
        error.raw_os_error().map_or(Self::Malformed, Self::Os)
    }
}

/// A user and group, as the sandbox sees them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ids {
    pub uid: u32,
    pub gid: u32,
}

impl Ids {
    pub const ROOT: Self = Self { uid: 0, gid: 0 };
}

/// A user, as the sandbox's own tables have it now.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    pub ids: Ids,
    /// Beside its own. `None` leaves it to [`Boot::groups`].
    pub groups: Option<Vec<u32>>,
    pub home: String,
    pub shell: String,
}

/// Figures for the whole workload. Each is absent where no cgroup counts it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub cpu_nanos: Option<u64>,
    pub memory_bytes: Option<u64>,
    /// The part of that which holds files.
    pub cache_bytes: Option<u64>,
    pub peak_memory_bytes: Option<u64>,
    pub oom_kills: Option<u64>,
    pub tasks: Option<u64>,
    pub refused_forks: Option<u64>,
    pub running_commands: u32,
    /// How long ago the last command ended.
    pub since_last_command: Option<std::time::Duration>,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A new server adopts the agents of the one before, so a change to these bytes needs a new [`VERSION`].
    #[test]
    fn version_1_keeps_its_encoding() {
        fn hex(message: &impl Serialize) -> String {
            let mut bytes = Vec::new();
            frame::encode(message, &mut bytes);
            bytes[frame::HEADER..].iter().map(|byte| format!("{byte:02x}")).collect()
        }
        let opening = |request| hex(&Opening { version: VERSION, request });
        let spec = CommandSpec {
            id: "c".into(),
            argv: vec![b"a".to_vec().into()],
            env: vec![b"e".to_vec().into()],
            workdir: b"/".to_vec().into(),
            user: Ids { uid: 2, gid: 3 },
            groups: Some(vec![4]),
            note: "n".into(),
            stdio: Stdio::Pipes { stdin: true, merged: false },
            timeout: Some(std::time::Duration::from_secs(5)),
            cpu_time: None,
        };
        let ending = Ending {
            outcome: Outcome::Exited(7),
            duration: std::time::Duration::from_secs(1),
            cpu: std::time::Duration::from_secs(2),
            peak_resident_bytes: 3,
            oom_kills: 4,
            refused_forks: 5,
            sandbox: Usage { tasks: Some(6), running_commands: 8, ..Usage::default() },
            disk_was_full: true,
        };
        let options = WriteOptions { overwrite: true, mode: Some(9), modified: None };
        let encodings = [
            opening(Request::Start(spec.into())),
            opening(Request::Attach { command: "c".into(), after: 2, follow: true }),
            opening(Request::Files { user: Ids::ROOT, as_root: true }),
            opening(Request::Shutdown),
            opening(Request::Driven),
            hex(&FileRequest::Write { path: b"/".to_vec().into(), options }),
            hex(&FileRequest::Changes { wait: true }),
            hex(&Reply::Event { number: 2, event: Event::Ended(ending) }),
            hex(&Reply::Refused(Refusal::Version(2))),
            hex(&Reply::Refused(Refusal::Overflow)),
            hex(&Reply::Driven(Vec::new())),
        ];
        assert_eq!(
            encodings.join(" "),
            "01000163010161010165012f0203010104016e00010001050000 010101630201 0107000001 010c 010f 07012f01010900 1101 \
             0202020007010002000304050000000000010600080001 010002 010d 0900"
        );
    }
}
