//! Opens a saved context's files again, and lists the calls that give them their old numbers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use arenite_sys::descriptors::path_of;
use rustix::event::{EventfdFlags, epoll, eventfd};
use rustix::fs::{Mode, OFlags, RawDir, SeekFrom};
use rustix::net::sockopt;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};

use super::format::{Kind, Lock, LockKind, OpenFile};
use crate::plan::Call;
use crate::restore::{cannot_open, keep_for_restorer};

/// The others act only on the call that opens a file.
const LASTING_FLAGS: OFlags = OFlags::RWMODE
    .union(OFlags::APPEND)
    .union(OFlags::DIRECT)
    .union(OFlags::NONBLOCK)
    .union(OFlags::PATH)
    .union(OFlags::SYNC);

pub struct Reopened {
    /// This is above all of the context's own numbers.
    pub first_free_descriptor: RawFd,
    /// These give each file its numbers.
    pub placing: Vec<Call>,
    /// These come once no other descriptor is open, since closing any of a file's ends the process's locks on it.
    pub finishing: Vec<Call>,
    _files: Vec<OwnedFd>,
}

pub fn reopen(open_files: &[OpenFile], unnamed_files: &[File]) -> io::Result<Reopened> {
    let numbers = open_files.iter().flat_map(|file| &file.descriptors).map(|(number, _)| *number);
    let first_free = numbers.fold(3, RawFd::max).saturating_add(1);
    let mut placing = vec![Call::new(libc::SYS_close_range, &[0, first_free as u64 - 1])];
    let (mut finishing, mut files) = (Vec::new(), Vec::new());
    let mut pairs = Pairs::default();
    let watchable = watchable_descriptors(open_files);
    for saved in open_files {
        let file = keep_for_restorer(open(saved, unnamed_files, &mut pairs)?, first_free)?;
        for &(number, closes_at_exec) in &saved.descriptors {
            let flags = if closes_at_exec { libc::O_CLOEXEC as u64 } else { 0 };
            placing.push(Call::new(libc::SYS_dup3, &[file.as_raw_fd() as u64, number as u64, flags]));
        }
        files.push(file);
        let Some(&(number, _)) = saved.descriptors.first() else { continue };
        finishing.extend(saved.locks.iter().map(|lock| take_lock(number, lock)));
        if let Kind::Epoll(watched) = &saved.kind {
            let mut left = watchable.clone();
            for &(target, events, data) in watched.iter().filter(|(target, ..)| left.remove(target)) {
                finishing.push(Call {
                    data: [&events.to_ne_bytes()[..], &data.to_ne_bytes()].concat(),
                    ..Call::new(
                        libc::SYS_epoll_ctl,
                        &[number as u64, libc::EPOLL_CTL_ADD as u64, target as u64],
                    )
                });
            }
        }
    }
    Ok(Reopened { first_free_descriptor: first_free, placing, finishing, _files: files })
}

/// A listener's stand-in is left out, since it would be ready for ever.
fn watchable_descriptors(open_files: &[OpenFile]) -> BTreeSet<RawFd> {
    let mut numbers = BTreeSet::new();
    for file in open_files {
        match file.kind {
            Kind::Path(_) | Kind::ListedFolder(_) | Kind::Unnamed(_) | Kind::Lost { is_listener: true } => {}
            _ => numbers.extend(file.descriptors.iter().map(|(number, _)| *number)),
        }
    }
    numbers
}

fn open(saved: &OpenFile, unnamed_files: &[File], pairs: &mut Pairs) -> io::Result<OwnedFd> {
    let flags = OFlags::from_bits_retain(saved.flags) & LASTING_FLAGS;
    let open_at_offset = |path: &Path, offset| -> io::Result<OwnedFd> {
        let file = rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::empty())
            .map_err(|errno| cannot_open(path, errno.into()))?;
        if offset != 0 {
            rustix::fs::seek(&file, SeekFrom::Start(offset))?;
        }
        Ok(file)
    };
    let file = match &saved.kind {
        Kind::Path(path) => return open_at_offset(path.as_ref(), saved.offset),
        Kind::Unnamed(index) => {
            let file = unnamed_files.get(*index).ok_or(io::ErrorKind::InvalidData)?;
            return open_at_offset(&path_of(file), saved.offset);
        }
        Kind::ListedFolder(path) => {
            let folder = open_at_offset(path.as_ref(), 0)?;
            let mut buffer = Vec::with_capacity(32 << 10);
            let mut entries = RawDir::new(&folder, buffer.spare_capacity_mut());
            while entries.next().transpose()?.is_some() {}
            return Ok(folder);
        }
        Kind::Stream(number) => {
            pidfd_getfd(pidfd_open(getpid(), PidfdFlags::empty())?, *number, PidfdGetfdFlags::empty())?
        }
        Kind::Pipe { inode, unread } => {
            pairs.pipe_end(*inode, flags & OFlags::RWMODE == OFlags::RDONLY, unread)?
        }
        Kind::Socket { inode, peer, unread } => pairs.socket_end(*inode, *peer, unread)?,
        Kind::Epoll(_) => epoll::create(epoll::CreateFlags::CLOEXEC)?,
        Kind::EventCounter { count, is_semaphore } => {
            let kind = if *is_semaphore { EventfdFlags::SEMAPHORE } else { EventfdFlags::empty() };
            let counter = eventfd(0, kind | EventfdFlags::CLOEXEC)?;
            rustix::io::write(&counter, &count.to_ne_bytes())?;
            counter
        }
        Kind::Lost { .. } => UnixStream::pair()?.0.into(),
    };
    rustix::fs::fcntl_setfl(&file, flags & OFlags::NONBLOCK)?;
    Ok(file)
}

/// The new pipes and socket pairs, by the inodes of the old ones. An end that nobody asks for closes with this.
#[derive(Default)]
struct Pairs {
    pipes: BTreeMap<u64, (io::PipeReader, io::PipeWriter)>,
    /// Each comes with its peer.
    sockets: BTreeMap<u64, (UnixStream, UnixStream)>,
}

impl Pairs {
    fn pipe_end(&mut self, inode: u64, is_read_end: bool, unread: &[u8]) -> io::Result<OwnedFd> {
        let (reader, writer) = match self.pipes.remove(&inode) {
            Some(pipe) => pipe,
            None => io::pipe()?,
        };
        if unread.len() > rustix::pipe::fcntl_getpipe_size(&writer)? {
            rustix::pipe::fcntl_setpipe_size(&writer, unread.len())?;
        }
        (&writer).write_all(unread)?;
        let end = if is_read_end { reader.try_clone()?.into() } else { writer.try_clone()?.into() };
        self.pipes.insert(inode, (reader, writer));
        Ok(end)
    }

    fn socket_end(&mut self, inode: u64, peer_inode: u64, unread: &[u8]) -> io::Result<OwnedFd> {
        let (own, peer) = match self.sockets.remove(&inode) {
            Some(pair) => pair,
            None => UnixStream::pair()?,
        };
        if !unread.is_empty() {
            sockopt::set_socket_send_buffer_size(
                &peer,
                unread.len().max(sockopt::socket_send_buffer_size(&peer)?),
            )?;
            if rustix::net::send(&peer, unread, rustix::net::SendFlags::DONTWAIT)? < unread.len() {
                return Err(io::Error::other("one of its sockets holds too much unread data"));
            }
        }
        self.sockets.insert(peer_inode, (peer, own.try_clone()?));
        Ok(own.into())
    }
}

fn take_lock(descriptor: RawFd, lock: &Lock) -> Call {
    let command = match lock.kind {
        LockKind::WholeFile => {
            let kind = if lock.is_exclusive { libc::LOCK_EX } else { libc::LOCK_SH };
            return Call::new(libc::SYS_flock, &[descriptor as u64, (kind | libc::LOCK_NB) as u64]);
        }
        LockKind::OfProcess => libc::F_SETLK,
        LockKind::OfOpenFile => libc::F_OFD_SETLK,
    };
    // A `struct flock` that counts from the start of the file.
    let kind = if lock.is_exclusive { libc::F_WRLCK } else { libc::F_RDLCK };
    let data = [kind as u64, lock.start, lock.len, 0].map(u64::to_le_bytes).concat();
    Call { data, ..Call::new(libc::SYS_fcntl, &[descriptor as u64, command as u64]) }
}
