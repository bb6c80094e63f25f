//! A worker that joins one connection from the host to a socket in the sandbox.

use std::fs::File;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use arenite_protocol::{CHUNK, Reply, frame};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{Shutdown, shutdown};

use crate::connection::Connection;

/// How long an app may leave the last of its input unread, once the host has gone.
const LINGER: Timespec = Timespec { tv_sec: 60, tv_nsec: 0 };

pub fn serve(connection: &Connection, port: u16) -> io::Result<()> {
    let dial = |address: IpAddr| connect_tcp((address, port).into());
    let app =
        dial(Ipv4Addr::LOCALHOST.into()).or_else(|error| dial(Ipv6Addr::LOCALHOST.into()).or(Err(error)));
    join(connection, app)
}

pub fn connect_tcp(address: SocketAddr) -> io::Result<OwnedFd> {
    let app = TcpStream::connect_timeout(&address, Duration::from_secs(10))?;
    app.set_nodelay(true)?;
    Ok(app.into())
}

/// Tells the host whether there is a socket, and then passes bytes both ways.
pub fn join(connection: &Connection, app: io::Result<OwnedFd>) -> io::Result<()> {
    let (host, early) = connection.blocking()?;
    let mut app = match app {
        Ok(app) => File::from(app),
        Err(error) => return frame::send(host, &Reply::Refused(error.into())),
    };
    frame::send(host, &Reply::Done)?;
    app.write_all(early)?;
    host.set_nonblocking(true)?;
    rustix::io::ioctl_fionbio(&app, true)?;
    let mut directions =
        [Direction::new(host.as_fd(), app.as_fd()), Direction::new(app.as_fd(), host.as_fd())];
    while directions.iter().any(|direction| !direction.done) {
        // With no interest in it, the host's socket still reports that the host has gone.
        let mut waits = vec![PollFd::new(&host, PollFlags::empty())];
        waits.extend(directions.iter().filter(|direction| !direction.done).map(Direction::interest));
        // But gVisor wakes nobody for that alone.
        let is_reading_host = !directions[0].done && directions[0].pending.is_empty();
        let timeout = if is_reading_host { None } else { Some(&Timespec { tv_sec: 1, tv_nsec: 0 }) };
        match poll(&mut waits, timeout) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let host_gone = waits[0].revents().contains(PollFlags::HUP);
        let moved = directions.each_mut().map(Direction::advance);
        if host_gone && !moved[0] {
            // After an orderly close of both sides, the app may have yet to read the end of its input.
            let [input, output] = &directions;
            if input.done || !output.has_read_all || !is_ready_within(input.interest(), LINGER) {
                break;
            }
        }
    }
    Ok(())
}

fn is_ready_within(interest: PollFd<'_>, timeout: Timespec) -> bool {
    matches!(poll(&mut [interest], Some(&timeout)), Ok(1..) | Err(Errno::INTR))
}

struct Direction<'a> {
    from: BorrowedFd<'a>,
    to: BorrowedFd<'a>,
    buffer: Vec<u8>,
    pending: std::ops::Range<usize>,
    done: bool,
    /// Whether it is done because its source has ended.
    has_read_all: bool,
}

impl<'a> Direction<'a> {
    fn new(from: BorrowedFd<'a>, to: BorrowedFd<'a>) -> Self {
        Self { from, to, buffer: vec![0; CHUNK], pending: 0..0, done: false, has_read_all: false }
    }

    fn interest(&self) -> PollFd<'a> {
        let (fd, flags) =
            if self.pending.is_empty() { (self.from, PollFlags::IN) } else { (self.to, PollFlags::OUT) };
        PollFd::from_borrowed_fd(fd, flags)
    }

    /// Returns whether any bytes moved. The end of one direction leaves the other open.
    fn advance(&mut self) -> bool {
        if self.done {
            return false;
        }
        let moved;
        if self.pending.is_empty() {
            moved = rustix::io::read(self.from, &mut self.buffer[..]);
            self.pending = 0..moved.unwrap_or(0);
            self.has_read_all = moved == Ok(0);
        } else {
            moved = rustix::io::write(self.to, &self.buffer[self.pending.clone()]);
            self.pending.start += moved.unwrap_or(0);
        }
        if !matches!(moved, Ok(1..) | Err(Errno::AGAIN)) {
            self.done = true;
            let _ = shutdown(self.to, Shutdown::Write);
        }
        matches!(moved, Ok(1..))
    }
}
