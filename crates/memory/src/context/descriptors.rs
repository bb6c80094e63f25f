//! Describes what a process has open, without disturbing the process that shares it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use arenite_protocol::ByteBuf;
use arenite_sys::descriptors::path_of;
use rustix::fs::{OFlags, RawDir, fcntl_getfl, fcntl_setfl};
use rustix::net::{self, AddressFamily, RecvFlags, SocketType, sockopt};
use rustix::pipe::{self, SpliceFlags};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::format::{Kind, Lock, LockKind, OpenFile};
use crate::child::Child;
use crate::mapped_files::is_in_memory;
use crate::save::Draft;

/// Every sandbox has these, and they have no state.
const PLAIN_DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// One of the child's descriptors.
struct Descriptor {
    number: RawFd,
    /// It shares its offset and its flags with the process.
    copy: File,
    status: Metadata,
    link: PathBuf,
    /// Its `fdinfo`.
    info: String,
}

impl Descriptor {
    fn field(&self, name: &str, radix: u32) -> u64 {
        let value = self.info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.and_then(|value| u64::from_str_radix(value.trim(), radix).ok()).unwrap_or(0)
    }

    fn flags(&self) -> OFlags {
        OFlags::from_bits_retain(self.field("flags", 8) as u32)
    }

    /// Whether one is a duplicate of the other, given that they have the same inode. Sandboxes lack `kcmp`.
    fn is_same_as(&self, other: &Self) -> io::Result<bool> {
        if self.flags() | OFlags::CLOEXEC != other.flags() | OFlags::CLOEXEC {
            return Ok(false);
        }
        let kind = self.status.file_type();
        if kind.is_fifo() || kind.is_socket() || kind.is_char_device() || self.flags().contains(OFlags::PATH)
        {
            return Ok(true);
        }
        // The process is stopped, and to a file on a disk this flag means nothing.
        let flags = fcntl_getfl(&self.copy)?;
        fcntl_setfl(&self.copy, flags ^ OFlags::NONBLOCK)?;
        let others_flags = fcntl_getfl(&other.copy);
        fcntl_setfl(&self.copy, flags)?;
        Ok(others_flags? != flags)
    }
}

/// Also returns what cannot be opened again. `streams` are the command's own descriptors, by their inodes.
pub fn describe(
    child: &Child,
    parent: Pid,
    streams: &BTreeMap<u64, RawFd>,
    draft: &mut Draft,
) -> io::Result<(Vec<OpenFile>, Vec<String>)> {
    let all = list(child)?;
    let sockets: BTreeSet<u64> =
        all.iter().filter(|it| it.status.file_type().is_socket()).map(|it| it.status.ino()).collect();
    let (mut open_files, mut lost) = (Vec::<OpenFile>::new(), Vec::new());
    // The first descriptor of each open file, and that file's index.
    let mut seen = BTreeMap::<(&Path, u64, u64), Vec<(&Descriptor, usize)>>::new();
    'descriptors: for descriptor in &all {
        let (flags, offset) = (descriptor.flags(), descriptor.field("pos", 10));
        let number = (descriptor.number, flags.contains(OFlags::CLOEXEC));
        let alike = seen.entry((&descriptor.link, descriptor.status.ino(), offset)).or_default();
        for (other, index) in alike.iter() {
            if descriptor.is_same_as(other)? {
                open_files[*index].descriptors.push(number);
                continue 'descriptors;
            }
        }
        alike.push((descriptor, open_files.len()));
        let kind = match kind_of(descriptor, streams, &sockets, draft)? {
            Some(kind) => kind,
            None => {
                let is_listener = sockopt::socket_acceptconn(&descriptor.copy) == Ok(true);
                lost.push(name_of(descriptor, is_listener));
                Kind::Lost { is_listener }
            }
        };
        // A child does not inherit every kind of lock.
        let info =
            fs::read_to_string(format!("/proc/{parent}/fdinfo/{}", descriptor.number)).unwrap_or_default();
        let locks = info.lines().filter_map(parse_lock).collect();
        open_files.push(OpenFile { descriptors: vec![number], flags: flags.bits(), offset, locks, kind });
    }
    Ok((open_files, lost))
}

fn list(child: &Child) -> io::Result<Vec<Descriptor>> {
    let process = pidfd_open(child.tracee.pid(), PidfdFlags::empty())?;
    let mut all = Vec::new();
    for entry in fs::read_dir(child.path("fd"))? {
        let entry = entry?;
        let Ok(number) = entry.file_name().to_string_lossy().parse() else { continue };
        let copy = File::from(pidfd_getfd(&process, number, PidfdGetfdFlags::empty())?);
        let info = String::from_utf8_lossy(&fs::read(child.path(&format!("fdinfo/{number}")))?).into();
        all.push(Descriptor {
            number,
            status: copy.metadata()?,
            copy,
            link: fs::read_link(entry.path())?,
            info,
        });
    }
    Ok(all)
}

/// `None` if it cannot be made again.
fn kind_of(
    descriptor: &Descriptor,
    streams: &BTreeMap<u64, RawFd>,
    sockets: &BTreeSet<u64>,
    draft: &mut Draft,
) -> io::Result<Option<Kind>> {
    let Descriptor { copy, status, link, .. } = descriptor;
    let inode = status.ino();
    let name = link.to_string_lossy();
    if name.starts_with("pipe:") || name.starts_with("socket:") {
        if let Some(number) = streams.get(&inode) {
            return Ok(Some(Kind::Stream(*number)));
        }
        if status.file_type().is_socket() {
            return describe_socket(copy, inode, sockets);
        }
        let is_read_end = descriptor.flags() & OFlags::RWMODE == OFlags::RDONLY;
        let unread = if is_read_end { peek_at_pipe(copy)? } else { ByteBuf::new() };
        return Ok(Some(Kind::Pipe { inode, unread }));
    }
    if name == "anon_inode:[eventpoll]" {
        return Ok(Some(Kind::Epoll(descriptor.info.lines().filter_map(parse_watched).collect())));
    }
    if name == "anon_inode:[eventfd]" {
        let is_semaphore = descriptor.field("eventfd-semaphore", 10) == 1;
        return Ok(Some(Kind::EventCounter { count: descriptor.field("eventfd-count", 16), is_semaphore }));
    }
    if PLAIN_DEVICES.contains(&&*name) {
        return Ok(Some(Kind::Path(link.into())));
    }
    if !link.is_absolute() || link.starts_with("/proc") || link.starts_with("/sys") {
        return Ok(None);
    }
    let has_path = !is_in_memory(link) && fs::symlink_metadata(link).is_ok_and(|found| found.ino() == inode);
    if status.is_file() && has_path {
        return Ok(Some(Kind::Path(link.into())));
    }
    if status.is_file() {
        return Ok(Some(Kind::Unnamed(draft.files.add_unnamed(link, copy, &mut draft.layout)?)));
    }
    if !status.is_dir() || !has_path {
        return Ok(None);
    }
    // An offset within a folder means nothing in a copy of it.
    match descriptor.field("pos", 10) {
        0 => Ok(Some(Kind::Path(link.into()))),
        offset if is_past_last_entry(copy, offset)? => Ok(Some(Kind::ListedFolder(link.into()))),
        _ => Ok(None),
    }
}

fn is_past_last_entry(folder: &File, offset: u64) -> io::Result<bool> {
    let mut own = File::open(path_of(folder))?;
    own.seek(SeekFrom::Start(offset))?;
    Ok(RawDir::new(own, Vec::with_capacity(1024).spare_capacity_mut()).next().is_none())
}

fn describe_socket(socket: &File, inode: u64, sockets: &BTreeSet<u64>) -> io::Result<Option<Kind>> {
    if sockopt::socket_domain(socket)? != AddressFamily::UNIX
        || sockopt::socket_type(socket)? != SocketType::STREAM
    {
        return Ok(None);
    }
    let Ok(Some(peer)) = arenite_sys::sockets::unix_peer_inode(inode as u32) else { return Ok(None) };
    if !sockets.contains(&peer.into()) {
        return Ok(None);
    }
    let mut unread = vec![0; rustix::io::ioctl_fionread(socket)? as usize];
    if !unread.is_empty() {
        let (len, _) = net::recv(socket, &mut unread[..], RecvFlags::PEEK | RecvFlags::DONTWAIT)?;
        unread.truncate(len);
    }
    Ok(Some(Kind::Socket { inode, peer: peer.into(), unread: unread.into() }))
}

fn peek_at_pipe(read_end: &File) -> io::Result<ByteBuf> {
    let mut unread = Vec::new();
    if rustix::io::ioctl_fionread(read_end)? > 0 {
        let (mut reader, writer) = io::pipe()?;
        let size = pipe::fcntl_getpipe_size(read_end)?;
        pipe::fcntl_setpipe_size(&writer, size)?;
        pipe::tee(read_end, writer, size, SpliceFlags::NONBLOCK)?;
        reader.read_to_end(&mut unread)?;
    }
    Ok(unread.into())
}

fn name_of(descriptor: &Descriptor, is_listener: bool) -> String {
    if !descriptor.status.file_type().is_socket() {
        let name = descriptor.link.to_string_lossy();
        return format!("descriptor {} ({})", descriptor.number, name.trim_start_matches("anon_inode:"));
    }
    let own = net::getsockname(&descriptor.copy).ok().and_then(|address| SocketAddr::try_from(address).ok());
    let peer = net::getpeername(&descriptor.copy)
        .ok()
        .flatten()
        .and_then(|address| SocketAddr::try_from(address).ok());
    match (own, peer) {
        (Some(own), _) if is_listener => format!("a socket that listens on port {}", own.port()),
        (_, Some(peer)) => format!("a socket that is connected to {peer}"),
        _ => format!("a socket (descriptor {})", descriptor.number),
    }
}

/// From a line such as `tfd: 5 events: 19 data: 5 pos:0 ino:9a sdev:8`.
fn parse_watched(line: &str) -> Option<(RawFd, u32, u64)> {
    let ["tfd:", number, "events:", events, "data:", data, ..] =
        line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    Some((number.parse().ok()?, u32::from_str_radix(events, 16).ok()?, u64::from_str_radix(data, 16).ok()?))
}

/// From a line such as `lock: 1: POSIX ADVISORY READ 7 00:2a:456 128 128`.
fn parse_lock(line: &str) -> Option<Lock> {
    let ["lock:", _, kind, _, access, _, _, first, last] = line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let kind = match kind {
        "FLOCK" => LockKind::WholeFile,
        "POSIX" => LockKind::OfProcess,
        "OFDLCK" => LockKind::OfOpenFile,
        _ => return None,
    };
    let start = first.parse().ok()?;
    let len = if last == "EOF" { 0 } else { last.parse::<u64>().ok()? + 1 - start };
    Some(Lock { kind, is_exclusive: access == "WRITE", start, len })
}
