//! What a context's memory file has beside its process.

use std::ffi::OsString;
use std::os::fd::RawFd;

use arenite_protocol::{ByteBuf, Ids};
use serde::{Deserialize, Serialize};

use crate::format::Details;

#[derive(Debug, Serialize, Deserialize)]
pub struct Context {
    pub(super) machine: String,
    pub(super) executable: OsString,
    pub(super) user: Ids,
    /// `None` if it had been deleted.
    pub(super) workdir: Option<OsString>,
    pub(super) umask: u32,
    /// The soft and the hard limit of each of [`RESOURCES`].
    pub(super) limits: Vec<[u64; 2]>,
    /// Whether it may use the matrix registers, which a process has to ask for.
    pub(super) uses_matrix_registers: bool,
    pub(super) open_files: Vec<OpenFile>,
}

impl Details for Context {
    const SIGNATURE: [u8; 16] = *b"arenite context1";
}

pub(super) const RESOURCES: [rustix::process::Resource; 6] = {
    use rustix::process::Resource::{As, Cpu, Data, Fsize, Nofile, Stack};
    [As, Cpu, Data, Fsize, Nofile, Stack]
};

/// The number of the matrix registers among the processor's features.
pub(super) const MATRIX_REGISTERS: u64 = 18;

/// What one or more descriptors refer to.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct OpenFile {
    /// Each with whether it closes at `exec`.
    pub descriptors: Vec<(RawFd, bool)>,
    /// As for `open`.
    pub flags: u32,
    pub offset: u64,
    pub locks: Vec<Lock>,
    pub kind: Kind,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Kind {
    /// What a new command has under this number.
    Stream(RawFd),
    Path(OsString),
    /// One whose entries have all been read.
    ListedFolder(OsString),
    /// By its index among the process's unnamed files.
    Unnamed(usize),
    /// The flags say which end it is. If the process lacks the other, that is closed.
    Pipe {
        inode: u64,
        unread: ByteBuf,
    },
    /// An end of a pair of which the process has both.
    Socket {
        inode: u64,
        peer: u64,
        unread: ByteBuf,
    },
    /// Each descriptor that it watches, with the events and the data.
    Epoll(Vec<(RawFd, u32, u64)>),
    EventCounter {
        count: u64,
        is_semaphore: bool,
    },
    /// A socket whose peer has gone takes its place, so that the number is not given to another file.
    Lost {
        is_listener: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Lock {
    pub kind: LockKind,
    pub is_exclusive: bool,
    pub start: u64,
    /// Zero is up to any end.
    pub len: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum LockKind {
    /// By `flock`.
    WholeFile,
    /// These two are by `fcntl`.
    OfProcess,
    OfOpenFile,
}
