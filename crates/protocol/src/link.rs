//! Many connections over one socket, between the supervisor and the agent of a gVisor sandbox that can be saved.
//!
//! gVisor cannot save a sandbox that holds a descriptor from the host, except its standard streams. So the
//! supervisor keeps the host's connections, and the agent makes a socket pair for each:
//!
//! ```text
//! host ── connection ── supervisor ══ link ══ agent ── socket pair ── event loop or worker
//! ```
//!
//! Both ends of the link run this code. They are always of the same build, so these messages may change freely.

use std::collections::BTreeMap;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{SendFlags, sockopt};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::{CHUNK, UsageSources, frame};

/// How many bytes of one connection may be on their way. So a connection that nobody reads holds up no other.
const WINDOW: usize = 2 * CHUNK;

/// No connection is read while this much waits for the link.
const MOST_UNSENT: usize = WINDOW;

#[derive(Debug, Serialize, Deserialize)]
enum Message {
    Open(u64),
    Data(u64, ByteBuf),
    /// This many bytes have been passed on, so as many more may come.
    Credit(u64, usize),
    EndOfData(u64),
    StoppedReading(u64),
    Control(Control),
}

/// The steps of a save, in their order.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Control {
    /// From the supervisor, which then sends nothing until its [`AfterSave`].
    PrepareSave,
    /// From the agent. It has closed the host's files, and does nothing but wait for the [`AfterSave`].
    ReadyToSave(Obstacles),
    /// From the agent of a copy.
    Restored,
}

/// What the agent has found that may stand in the way of a save.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Obstacles {
    pub has_outside_connections: bool,
    /// The size of all shared anonymous mappings, whether or not their pages are in use.
    pub shared_mapping_bytes: u64,
}

/// Ends a save, in the source and in each copy. First comes a byte with the descriptors, and then this.
#[derive(Debug, Serialize, Deserialize)]
pub struct AfterSave {
    pub is_copy: bool,
    /// The number by which `usage` knows each of the descriptors.
    pub numbers: Vec<RawFd>,
    pub usage: UsageSources,
}

/// What a [`Link`] leaves to its owner.
pub enum Notice {
    /// The other end has opened this.
    Connection(UnixStream),
    Control(Control),
}

/// One of the sockets that a [`Link`] waits for.
#[derive(Clone, Copy, PartialEq)]
pub enum Endpoint {
    Link,
    Connection(u64),
}

/// One connection's socket at this end.
struct Relayed {
    socket: UnixStream,
    /// How many more of its bytes may be sent. `None` once no more will be.
    credit: Option<usize>,
    /// What has come for it, and it has yet to take.
    pending: Vec<u8>,
    /// What it has taken since the last [`Message::Credit`].
    delivered: usize,
    /// Whether more may come for it.
    expects_data: bool,
}

impl Relayed {
    fn is_receiving(&self) -> bool {
        self.expects_data || !self.pending.is_empty()
    }

    /// Sends what the socket has to say, as far as the credit goes.
    fn read(&mut self, id: u64, scratch: &mut [u8], outbox: &mut Vec<u8>) {
        while let Some(credit @ 1..) = self.credit
            && outbox.len() < MOST_UNSENT
        {
            let room = credit.min(scratch.len());
            match rustix::io::read(&self.socket, &mut scratch[..room]) {
                Ok(len @ 1..) => {
                    outbox.extend(frame::head(&Message::Data(id, ByteBuf::new()), len));
                    outbox.extend_from_slice(&scratch[..len]);
                    self.credit = Some(credit - len);
                }
                Err(Errno::AGAIN | Errno::INTR) => return,
                Ok(_) | Err(_) => {
                    frame::encode(&Message::EndOfData(id), outbox);
                    self.credit = None;
                }
            }
        }
    }

    /// Gives the socket as much as it takes.
    fn write(&mut self, id: u64, outbox: &mut Vec<u8>) {
        if !self.pending.is_empty() {
            let Ok(len) = send_some(&self.socket, &self.pending) else {
                return self.stop_receiving(id, outbox);
            };
            self.pending = self.pending.split_off(len);
            self.delivered += len;
        }
        if self.delivered >= WINDOW / 4 {
            frame::encode(&Message::Credit(id, self.delivered), outbox);
            self.delivered = 0;
        }
        if !self.is_receiving() {
            let _ = self.socket.shutdown(Shutdown::Write);
        }
    }

    fn stop_receiving(&mut self, id: u64, outbox: &mut Vec<u8>) {
        if self.is_receiving() {
            frame::encode(&Message::StoppedReading(id), outbox);
        }
        self.expects_data = false;
        self.pending = Vec::new();
    }
}

/// Nothing here blocks, unless it says so. An error means that the other end has gone, or has broken the rules.
pub struct Link {
    socket: UnixStream,
    inbox: Vec<u8>,
    outbox: Vec<u8>,
    /// During a save: how much of the outbox may still be sent.
    sendable: Option<usize>,
    connections: BTreeMap<u64, Relayed>,
    last_id: u64,
    next_to_read: u64,
    scratch: Vec<u8>,
}

impl Link {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket,
            inbox: Vec::new(),
            outbox: Vec::new(),
            sendable: None,
            connections: BTreeMap::new(),
            last_id: 0,
            next_to_read: 0,
            scratch: vec![0; CHUNK],
        })
    }

    /// The two sockets of a new link.
    pub fn socket_pair() -> io::Result<(UnixStream, UnixStream)> {
        let pair = UnixStream::pair()?;
        for socket in [&pair.0, &pair.1] {
            let _ = sockopt::set_socket_send_buffer_size(socket, WINDOW);
        }
        Ok(pair)
    }

    /// Joins `socket` to a new connection at the other end. Only one end may do this.
    pub fn open(&mut self, socket: UnixStream) -> io::Result<()> {
        self.last_id += 1;
        self.add(self.last_id, socket)?;
        frame::encode(&Message::Open(self.last_id), &mut self.outbox);
        self.serve_connection(self.last_id, PollFlags::IN);
        Ok(())
    }

    fn add(&mut self, id: u64, socket: UnixStream) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        let _ = sockopt::set_socket_send_buffer_size(&socket, WINDOW);
        let relayed =
            Relayed { socket, credit: Some(WINDOW), pending: Vec::new(), delivered: 0, expects_data: true };
        self.connections.insert(id, relayed);
        Ok(())
    }

    /// Whether the other end keeps up.
    pub fn has_room(&self) -> bool {
        self.outbox.len() < MOST_UNSENT
    }

    pub fn send(&mut self, control: Control) {
        frame::encode(&Message::Control(control), &mut self.outbox);
    }

    /// Keeps back all that is queued from now on, until [`Self::release`].
    pub fn hold(&mut self) {
        self.sendable = Some(self.outbox.len());
    }

    pub fn release(&mut self) {
        self.sendable = None;
    }

    /// For a copy, whose new supervisor knows none of them.
    pub fn close_connections(&mut self) {
        self.connections.clear();
    }

    /// Lends the socket, in blocking mode, for an [`AfterSave`].
    pub fn with_socket<T>(&self, work: impl FnOnce(&UnixStream) -> io::Result<T>) -> io::Result<T> {
        self.socket.set_nonblocking(false)?;
        let outcome = work(&self.socket);
        self.socket.set_nonblocking(true)?;
        outcome
    }

    fn unsent(&self) -> usize {
        self.sendable.unwrap_or(self.outbox.len())
    }

    /// Sends as much as the link takes. Call it before each wait.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.unsent() > 0 {
            let len = send_some(&self.socket, &self.outbox[..self.unsent()])?;
            self.outbox.drain(..len);
            self.sendable = self.sendable.map(|sendable| sendable - len);
        }
        Ok(())
    }

    /// Blocks until all that is queued has been sent.
    pub fn flush_all(&mut self) -> io::Result<()> {
        while self.unsent() > 0 {
            retry_on_intr(|| poll(&mut [PollFd::new(&self.socket, PollFlags::OUT)], None))?;
            self.flush()?;
        }
        Ok(())
    }

    /// Blocks until the last answers have been sent.
    pub fn finish(&mut self) -> io::Result<()> {
        for id in self.connections.keys().copied().collect::<Vec<_>>() {
            self.flush_all()?;
            self.serve_connection(id, PollFlags::IN);
        }
        self.flush_all()
    }

    pub fn interests<'a>(&'a self, mut watch: impl FnMut(Endpoint, BorrowedFd<'a>, PollFlags)) {
        let mut flags = PollFlags::IN;
        flags.set(PollFlags::OUT, self.unsent() > 0);
        watch(Endpoint::Link, self.socket.as_fd(), flags);
        // They take turns, since the first to be read may fill the outbox.
        let in_turn =
            self.connections.range(self.next_to_read..).chain(self.connections.range(..self.next_to_read));
        for (id, relayed) in in_turn {
            let mut flags = PollFlags::empty();
            flags.set(PollFlags::IN, self.has_room() && matches!(relayed.credit, Some(1..)));
            flags.set(PollFlags::OUT, !relayed.pending.is_empty());
            // With no interest in it, a socket still reports that its peer has gone.
            if !flags.is_empty() || relayed.is_receiving() {
                watch(Endpoint::Connection(*id), relayed.socket.as_fd(), flags);
            }
        }
    }

    /// Acts on what `poll` has found for one of the [`Self::interests`].
    pub fn serve(&mut self, endpoint: Endpoint, found: PollFlags) -> io::Result<Vec<Notice>> {
        match endpoint {
            Endpoint::Link if found != PollFlags::OUT => return self.receive(),
            Endpoint::Link => {}
            Endpoint::Connection(id) => self.serve_connection(id, found),
        }
        Ok(Vec::new())
    }

    fn serve_connection(&mut self, id: u64, found: PollFlags) {
        let Some(relayed) = self.connections.get_mut(&id) else { return };
        if found.intersects(PollFlags::HUP | PollFlags::ERR) {
            relayed.stop_receiving(id, &mut self.outbox);
        } else if found.contains(PollFlags::OUT) {
            relayed.write(id, &mut self.outbox);
        }
        if found.contains(PollFlags::IN) && self.outbox.len() < MOST_UNSENT {
            relayed.read(id, &mut self.scratch, &mut self.outbox);
            self.next_to_read = id.saturating_add(1);
        }
        if relayed.credit.is_none() && !relayed.is_receiving() {
            self.connections.remove(&id);
        }
    }

    fn receive(&mut self) -> io::Result<Vec<Notice>> {
        self.inbox.reserve(WINDOW);
        match rustix::io::read(&self.socket, spare_capacity(&mut self.inbox)) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(_) | Err(Errno::AGAIN | Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let mut notices = Vec::new();
        let mut taken = 0;
        while let Some((message, len)) = frame::decode(&self.inbox[taken..], WINDOW)? {
            taken += len;
            notices.extend(self.act_on(message)?);
        }
        self.inbox.drain(..taken);
        Ok(notices)
    }

    /// A message for a connection that has been closed here is dropped.
    fn act_on(&mut self, message: Message) -> io::Result<Option<Notice>> {
        let id = match message {
            Message::Control(control) => return Ok(Some(Notice::Control(control))),
            Message::Open(_) if self.last_id > 0 => {
                return Err(io::Error::other("the wrong end has opened a connection"));
            }
            Message::Open(id) => return Ok(self.accept(id)?.map(Notice::Connection)),
            Message::Data(id, _) | Message::Credit(id, _) => id,
            Message::EndOfData(id) | Message::StoppedReading(id) => id,
        };
        let Some(relayed) = self.connections.get_mut(&id) else { return Ok(None) };
        match message {
            Message::Data(_, bytes) if relayed.pending.len() + bytes.len() > WINDOW => {
                return Err(io::Error::other("more was sent than the link allows"));
            }
            Message::Data(..) if !relayed.expects_data => {}
            Message::Data(_, bytes) if relayed.pending.is_empty() => relayed.pending = bytes.into_vec(),
            Message::Data(_, bytes) => relayed.pending.extend_from_slice(&bytes),
            Message::Credit(_, more) => {
                relayed.credit = relayed.credit.map(|credit| credit.saturating_add(more));
            }
            Message::EndOfData(_) => relayed.expects_data = false,
            Message::StoppedReading(_) => {
                relayed.credit = None;
                let _ = relayed.socket.shutdown(Shutdown::Read);
            }
            Message::Open(_) | Message::Control(_) => {}
        }
        self.serve_connection(id, PollFlags::OUT);
        Ok(None)
    }

    /// `None` if there is no descriptor left for it. The other end then finds it closed.
    fn accept(&mut self, id: u64) -> io::Result<Option<UnixStream>> {
        let Ok((ours, theirs)) = UnixStream::pair() else {
            frame::encode(&Message::StoppedReading(id), &mut self.outbox);
            frame::encode(&Message::EndOfData(id), &mut self.outbox);
            return Ok(None);
        };
        self.add(id, ours)?;
        Ok(Some(theirs))
    }
}

fn send_some(socket: &UnixStream, bytes: &[u8]) -> io::Result<usize> {
    match rustix::net::send(socket, bytes, SendFlags::NOSIGNAL) {
        Err(Errno::AGAIN | Errno::INTR) => Ok(0),
        sent => Ok(sent?),
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use rustix::event::Timespec;

    use super::*;

    struct Ends {
        links: [Link; 2],
        notices: Vec<Notice>,
    }

    impl Ends {
        fn new() -> Self {
            let (near, far) = Link::socket_pair().unwrap();
            Self { links: [near, far].map(|socket| Link::new(socket).unwrap()), notices: Vec::new() }
        }

        /// Runs both ends until neither has anything to do.
        fn settle(&mut self) {
            let mut idle_turns = 0;
            while idle_turns < 4 {
                for link in &mut self.links {
                    link.flush().unwrap();
                    let mut ready = Vec::new();
                    link.interests(|endpoint, fd, flags| {
                        let mut wait = [PollFd::from_borrowed_fd(fd, flags)];
                        if poll(&mut wait, Some(&Timespec::default())).unwrap() > 0 {
                            ready.push((endpoint, wait[0].revents()));
                        }
                    });
                    idle_turns = if ready.is_empty() { idle_turns + 1 } else { 0 };
                    for (endpoint, found) in ready {
                        self.notices.extend(link.serve(endpoint, found).unwrap());
                    }
                }
            }
        }

        fn connect(&mut self) -> [UnixStream; 2] {
            let (client, accepted) = UnixStream::pair().unwrap();
            self.links[0].open(accepted).unwrap();
            self.settle();
            let Some(Notice::Connection(server)) = self.notices.pop() else { panic!("no connection came") };
            for socket in [&client, &server] {
                socket.set_nonblocking(true).unwrap();
            }
            [client, server]
        }
    }

    /// What can be read now, and whether the end has come.
    fn take(mut socket: &UnixStream) -> (Vec<u8>, bool) {
        let mut bytes = Vec::new();
        let has_ended = socket.read_to_end(&mut bytes).is_ok();
        (bytes, has_ended)
    }

    #[test]
    fn a_connection_that_is_not_read_pushes_back_and_holds_up_no_other() {
        let mut ends = Ends::new();
        let ([mut flood, unread], [mut client, server]) = (ends.connect(), ends.connect());
        let bytes: Vec<u8> = (0..16 * WINDOW).map(|index| (index % 251) as u8).collect();
        let mut sent = 0;
        while let Ok(len @ 1..) = flood.write(&bytes[sent..]) {
            sent += len;
            ends.settle();
        }
        assert!(WINDOW < sent && sent < bytes.len());
        client.write_all(b"past").unwrap();
        ends.settle();
        assert_eq!(take(&server), (b"past".into(), false));

        drop(flood);
        let mut received = Vec::new();
        for _ in 0..1000 {
            ends.settle();
            received.extend(take(&unread).0);
        }
        assert!(received == bytes[..sent] && take(&unread).1);
    }

    #[test]
    fn each_direction_ends_by_itself_and_a_close_ends_both() {
        let mut ends = Ends::new();
        let [client, mut server] = ends.connect();
        client.shutdown(Shutdown::Write).unwrap();
        ends.settle();
        assert_eq!(take(&server), (Vec::new(), true));
        server.write_all(b"late").unwrap();
        ends.settle();
        assert_eq!(take(&client), (b"late".into(), false));

        drop(client);
        ends.settle();
        assert_eq!(server.write(b"x").unwrap_err().kind(), io::ErrorKind::BrokenPipe);
        assert!(ends.links.iter().all(|link| link.connections.is_empty()));
    }

    #[test]
    fn a_held_link_sends_only_what_came_before() {
        let mut ends = Ends::new();
        let [mut client, server] = ends.connect();
        ends.links[0].send(Control::PrepareSave);
        ends.links[0].hold();
        client.write_all(b"kept").unwrap();
        ends.settle();
        assert!(matches!(ends.notices[..], [Notice::Control(Control::PrepareSave)]));
        assert_eq!(take(&server).0, b"");
        ends.links[0].release();
        ends.settle();
        assert_eq!(take(&server).0, b"kept");
    }

    #[test]
    fn an_end_that_sends_without_credit_is_an_error() {
        let mut ends = Ends::new();
        let _unread = ends.connect();
        let data = || Message::Data(1, vec![0; CHUNK].into());
        let accepted = (0..100).take_while(|_| ends.links[0].act_on(data()).is_ok()).count();
        assert!((WINDOW / CHUNK..100).contains(&accepted));
    }
}
