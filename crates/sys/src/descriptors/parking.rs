//! A thread that holds descriptors until one of them is readable.
//!
//! `RLIMIT_NOFILE` bounds a table of descriptors, and this thread has a table of its own. There, a number means
//! another file than in the rest of the process. So the thread runs only the code in this file, handles no signal,
//! and is reached only through its socket.

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::mpsc;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use crate::errno::check;
use crate::sockets::{receive_with_descriptors, send_with_descriptors};

/// How many descriptors the thread needs for itself.
pub const OWN_DESCRIPTORS: usize = 5;

/// No set of descriptors may have this ticket.
const SOCKET: u64 = u64::MAX;

/// Starts a thread, which ends when the returned socket is closed. That socket does not block.
///
/// [`send`] parks descriptors under a ticket, or with none, closes those of that ticket. [`receive`] gives them back
/// once one is readable.
pub fn start() -> io::Result<OwnedFd> {
    let (ours, theirs) =
        rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    rustix::io::ioctl_fionbio(&ours, true)?;
    let number = theirs.as_raw_fd();
    let (report, reports) = mpsc::channel();
    let run = move || match leave_the_table(number) {
        Ok(socket) => {
            let _ = report.send(Ok(()));
            // The other end learns of a failure when this one closes.
            let _ = serve(socket.as_fd());
        }
        Err(error) => drop(report.send(Err(error))),
    };
    let thread = std::thread::Builder::new().name("arenite-parking".into());
    crate::signals::with_all_blocked(|| thread.spawn(run))?;
    reports.recv().map_err(io::Error::other)??;
    Ok(ours)
}

/// Gives the calling thread a table with only the standard three and a copy of `kept`, which is above those.
fn leave_the_table(kept: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the first call gives this thread its own table before it closes anything, so no other thread loses a
    // descriptor. This thread is new, owns none, and uses none of theirs. The copy of `kept` has no other owner.
    unsafe {
        check(libc::syscall(libc::SYS_close_range, kept + 1, RawFd::MAX, libc::CLOSE_RANGE_UNSHARE))?;
        if kept > 3 {
            check(libc::syscall(libc::SYS_close_range, 3, kept - 1, 0))?;
        }
        Ok(OwnedFd::from_raw_fd(kept))
    }
}

pub fn send(socket: BorrowedFd<'_>, ticket: u64, descriptors: &[OwnedFd]) -> io::Result<()> {
    let message = [ticket, descriptors.len() as u64].map(u64::to_ne_bytes);
    let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
    send_with_descriptors(socket, message.as_flattened(), &descriptors)
}

/// A ticket and its descriptors. They are `None` if the receiver's table had no room for them.
pub fn receive(socket: BorrowedFd<'_>) -> io::Result<(u64, Option<Vec<OwnedFd>>)> {
    let mut message = [[0; 8]; 2];
    let descriptors = receive_with_descriptors(socket, message.as_flattened_mut())?;
    let [ticket, count] = message.map(u64::from_ne_bytes);
    let is_whole = descriptors.len() as u64 == count;
    Ok((ticket, is_whole.then_some(descriptors)))
}

struct Parked {
    epoll: OwnedFd,
    by_ticket: HashMap<u64, Vec<OwnedFd>>,
}

impl Parked {
    fn add(&mut self, ticket: u64, descriptors: Vec<OwnedFd>) -> Result<(), Errno> {
        for descriptor in self.by_ticket.entry(ticket).insert_entry(descriptors).get() {
            epoll::add(&self.epoll, descriptor, EventData::new_u64(ticket), EventFlags::IN)?;
        }
        Ok(())
    }

    fn remove(&mut self, ticket: u64) -> Option<Vec<OwnedFd>> {
        let descriptors = self.by_ticket.remove(&ticket)?;
        // Closing would not do this, since the files may live on in the other table.
        for descriptor in &descriptors {
            let _ = epoll::delete(&self.epoll, descriptor);
        }
        Some(descriptors)
    }
}

fn serve(socket: BorrowedFd<'_>) -> io::Result<()> {
    let mut parked = Parked { epoll: epoll::create(CreateFlags::CLOEXEC)?, by_ticket: HashMap::new() };
    epoll::add(&parked.epoll, socket, EventData::new_u64(SOCKET), EventFlags::IN)?;
    loop {
        let mut room = [MaybeUninit::uninit(); 64];
        let events = match epoll::wait(&parked.epoll, &mut room, None) {
            Ok((events, _)) => events,
            Err(Errno::INTR) => continue,
            Err(error) => return Err(error.into()),
        };
        for event in events {
            let ticket = event.data.u64();
            if ticket == SOCKET {
                take_request(socket, &mut parked)?;
            } else if let Some(descriptors) = parked.remove(ticket) {
                give_back(socket, ticket, &descriptors)?;
            }
        }
    }
}

fn take_request(socket: BorrowedFd<'_>, parked: &mut Parked) -> io::Result<()> {
    match receive(socket)? {
        (ticket, None) => give_back(socket, ticket, &[])?,
        (ticket, Some(descriptors)) if descriptors.is_empty() => drop(parked.remove(ticket)),
        (ticket, Some(descriptors)) => {
            if parked.add(ticket, descriptors).is_err() {
                give_back(socket, ticket, &parked.remove(ticket).unwrap_or_default())?;
            }
        }
    }
    Ok(())
}

/// If the descriptors cannot be sent, the ticket comes back with none.
fn give_back(socket: BorrowedFd<'_>, ticket: u64, descriptors: &[OwnedFd]) -> io::Result<()> {
    send(socket, ticket, descriptors).or_else(|_| send(socket, ticket, &[]))
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn a_descriptor_comes_back_when_it_is_readable_and_is_closed_when_it_is_given_up() {
        let (mut earlier, earlier_peer) = UnixStream::pair().unwrap();
        let thread = start().unwrap();
        rustix::io::ioctl_fionbio(&thread, false).unwrap();
        let [mut quiet, mut loud] = [1, 2].map(|ticket| {
            let (near, far) = UnixStream::pair().unwrap();
            send(thread.as_fd(), ticket, &[far.into()]).unwrap();
            near
        });

        loud.write_all(b"!").unwrap();
        let (ticket, descriptors) = receive(thread.as_fd()).unwrap();
        let mut byte = [0];
        UnixStream::from(descriptors.unwrap().remove(0)).read_exact(&mut byte).unwrap();
        assert_eq!((ticket, &byte), (2, b"!"));

        send(thread.as_fd(), 1, &[]).unwrap();
        assert_eq!(quiet.read(&mut byte).unwrap(), 0);
        // The thread has kept no copy of what was open when it started.
        drop(earlier_peer);
        assert_eq!(earlier.read(&mut byte).unwrap(), 0);
    }
}
