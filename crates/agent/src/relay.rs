//! A worker that joins one connection from the host to a port on the sandbox's loopback.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use arenite_protocol::{CHUNK, Reply, frame};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{Shutdown, shutdown};

use crate::connection::Connection;

pub fn serve(connection: &Connection, port: u16) -> io::Result<()> {
    let (host, early) = connection.blocking()?;
    let dial = |address: IpAddr| TcpStream::connect_timeout(&(address, port).into(), Duration::from_secs(10));
    let mut app = match dial(Ipv4Addr::LOCALHOST.into())
        .or_else(|error| dial(Ipv6Addr::LOCALHOST.into()).or(Err(error)))
    {
        Ok(app) => app,
        Err(error) => return frame::send(host, &Reply::Refused(error.into())),
    };
    app.set_nodelay(true)?;
    frame::send(host, &Reply::Done)?;
    app.write_all(early)?;
    host.set_nonblocking(true)?;
    app.set_nonblocking(true)?;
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
            break;
        }
    }
    Ok(())
}

struct Direction<'a> {
    from: BorrowedFd<'a>,
    to: BorrowedFd<'a>,
    buffer: Vec<u8>,
    pending: std::ops::Range<usize>,
    done: bool,
}

impl<'a> Direction<'a> {
    fn new(from: BorrowedFd<'a>, to: BorrowedFd<'a>) -> Self {
        Self { from, to, buffer: vec![0; CHUNK], pending: 0..0, done: false }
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
