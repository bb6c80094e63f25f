//! The packets of SFTP version 3: a length, a type, and fields that are big-endian numbers or counted strings.

use std::fs::Metadata;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;

/// As in OpenSSH.
pub const LONGEST_PACKET: usize = 256 * 1024;
pub const LONGEST_DATA: usize = LONGEST_PACKET - 1024;

pub mod request {
    pub const INIT: u8 = 1;
    pub const OPEN: u8 = 3;
    pub const CLOSE: u8 = 4;
    pub const READ: u8 = 5;
    pub const WRITE: u8 = 6;
    pub const LSTAT: u8 = 7;
    pub const FSTAT: u8 = 8;
    pub const SETSTAT: u8 = 9;
    pub const FSETSTAT: u8 = 10;
    pub const OPENDIR: u8 = 11;
    pub const READDIR: u8 = 12;
    pub const REMOVE: u8 = 13;
    pub const MKDIR: u8 = 14;
    pub const RMDIR: u8 = 15;
    pub const REALPATH: u8 = 16;
    pub const STAT: u8 = 17;
    pub const RENAME: u8 = 18;
    pub const READLINK: u8 = 19;
    pub const SYMLINK: u8 = 20;
    pub const EXTENDED: u8 = 200;
}

pub mod reply {
    pub const VERSION: u8 = 2;
    pub const STATUS: u8 = 101;
    pub const HANDLE: u8 = 102;
    pub const DATA: u8 = 103;
    pub const NAME: u8 = 104;
    pub const ATTRS: u8 = 105;
    pub const EXTENDED: u8 = 201;
}

/// The flags of `OPEN`.
pub mod open {
    pub const READ: u32 = 1;
    pub const WRITE: u32 = 2;
    pub const APPEND: u32 = 4;
    pub const CREATE: u32 = 8;
    pub const TRUNCATE: u32 = 16;
    pub const EXCLUSIVE: u32 = 32;
}

const HAS_SIZE: u32 = 1;
const HAS_OWNER: u32 = 2;
const HAS_MODE: u32 = 4;
const HAS_TIMES: u32 = 8;

/// What a client wants to set.
#[derive(Default)]
pub struct Attributes {
    pub size: Option<u64>,
    pub owner: Option<(u32, u32)>,
    pub mode: Option<u32>,
    /// Of the last access, and of the last change.
    pub times: Option<(u32, u32)>,
}

/// Reads one packet into `packet`, without its length.
pub fn receive(mut stream: impl Read, packet: &mut Vec<u8>) -> io::Result<()> {
    let mut len = [0; 4];
    stream.read_exact(&mut len)?;
    let len = u32::from_be_bytes(len) as usize;
    if len > LONGEST_PACKET {
        return Err(io::ErrorKind::InvalidData.into());
    }
    packet.resize(len, 0);
    stream.read_exact(packet)
}

/// The fields of a packet that have yet to be read.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    fn take<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk().ok_or(io::ErrorKind::InvalidData)?;
        self.0 = rest;
        Ok(*first)
    }

    pub fn u8(&mut self) -> io::Result<u8> {
        self.take().map(u8::from_be_bytes)
    }

    pub fn u32(&mut self) -> io::Result<u32> {
        self.take().map(u32::from_be_bytes)
    }

    pub fn u64(&mut self) -> io::Result<u64> {
        self.take().map(u64::from_be_bytes)
    }

    pub fn string(&mut self) -> io::Result<&'a [u8]> {
        let len = self.u32()? as usize;
        let (string, rest) = self.0.split_at_checked(len).ok_or(io::ErrorKind::InvalidData)?;
        self.0 = rest;
        Ok(string)
    }

    /// They are always a packet's last field, so extensions that follow them can be left unread.
    pub fn attributes(&mut self) -> io::Result<Attributes> {
        let flags = self.u32()?;
        let mut attributes = Attributes::default();
        if flags & HAS_SIZE != 0 {
            attributes.size = Some(self.u64()?);
        }
        if flags & HAS_OWNER != 0 {
            attributes.owner = Some((self.u32()?, self.u32()?));
        }
        if flags & HAS_MODE != 0 {
            attributes.mode = Some(self.u32()? & 0o7777);
        }
        if flags & HAS_TIMES != 0 {
            attributes.times = Some((self.u32()?, self.u32()?));
        }
        Ok(attributes)
    }
}

/// A reply that is being put together.
pub struct Packet(Vec<u8>);

impl Packet {
    /// Its length and its request's id are filled in by [`Self::finish`].
    pub fn new(kind: u8) -> Self {
        Self(vec![0, 0, 0, 0, kind, 0, 0, 0, 0])
    }

    pub fn ok() -> Self {
        Self::status(0, "Success")
    }

    pub fn end_of_file() -> Self {
        Self::status(1, "End of file")
    }

    pub fn failure(error: &io::Error) -> Self {
        let code = match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => 2,
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => 3,
            io::ErrorKind::InvalidData => 5,
            io::ErrorKind::Unsupported => 8,
            _ => 4,
        };
        Self::status(code, &error.to_string())
    }

    fn status(code: u32, message: &str) -> Self {
        Self::new(reply::STATUS).u32(code).string(message.as_bytes()).string(b"en")
    }

    /// One name, with no attributes.
    pub fn name(name: &[u8]) -> Self {
        Self::new(reply::NAME).u32(1).string(name).string(name).u32(0)
    }

    pub fn u32(mut self, number: u32) -> Self {
        self.0.extend(number.to_be_bytes());
        self
    }

    pub fn u64(mut self, number: u64) -> Self {
        self.0.extend(number.to_be_bytes());
        self
    }

    pub fn string(self, bytes: &[u8]) -> Self {
        let mut packet = self.u32(bytes.len() as u32);
        packet.0.extend_from_slice(bytes);
        packet
    }

    pub fn attributes(self, found: &Metadata) -> Self {
        let time = |seconds: i64| seconds.clamp(0, u32::MAX.into()) as u32;
        self.u32(HAS_SIZE | HAS_OWNER | HAS_MODE | HAS_TIMES)
            .u64(found.len())
            .u32(found.uid())
            .u32(found.gid())
            .u32(found.mode())
            .u32(time(found.atime()))
            .u32(time(found.mtime()))
    }

    pub fn finish(mut self, id: u32) -> Vec<u8> {
        let len = self.0.len() as u32 - 4;
        self.0[..4].copy_from_slice(&len.to_be_bytes());
        self.0[5..9].copy_from_slice(&id.to_be_bytes());
        self.0
    }
}
