//! The agent's one loop: waits on every descriptor, and routes each new connection's request.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use arenite_protocol::link::{Control, Endpoint, Notice};
use arenite_protocol::{DiskKill, Ids, Opening, Outcome, Refusal, Reply, Request, VERSION};
use arenite_sys::process::Fork;
use arenite_sys::signals::SignalQueue;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::Signal;

use crate::acceptor::Acceptor;
use crate::commands::{Commands, earliest};
use crate::connection::Connection;
use crate::disk::uploads::RoomCheck;
use crate::disk::{Full, FullPaths};
use crate::held_calls::HeldCalls;
use crate::meminfo::MeminfoFile;
use crate::program::MemoryStart;
use crate::reader::Reader;
use crate::sockets::{self, Listeners};
use crate::sudo::Sudo;
use crate::survey::survey;
use crate::workload::{self, Workload};
use crate::{checkpoint, files, network, python, relay, tree};

/// An interactive shell ignores SIGTERM, so it gets SIGHUP once it has had this long for its traps.
const HANG_UP_AFTER: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Tether,
    Signals,
    Acceptor(Option<Endpoint>),
    Sudo,
    HeldCall,
    Pending,
    Command(u64),
}

/// Where a connection goes once its request has been read.
#[allow(clippy::large_enum_variant, reason = "it is never stored")]
enum Route {
    Answer(Reply),
    Reader { serial: u64, after: u64, until: Option<u64> },
    Sender { serial: u64, offset: Option<u64> },
    Worker,
}

pub struct EventLoop {
    acceptor: Acceptor,
    sudo: Option<Sudo>,
    held_calls: Option<HeldCalls>,
    signals: SignalQueue,
    meminfo: Option<MeminfoFile>,
    commands: Commands,
    listeners: Listeners,
    /// Connections whose request has yet to arrive, or whose one answer has yet to leave.
    pending: Vec<Connection>,
    /// When the programs were asked to end.
    terminating_since: Option<Instant>,
    shutting_down: bool,
}

impl EventLoop {
    pub fn new(
        acceptor: Acceptor,
        sudo: Option<Sudo>,
        signals: SignalQueue,
        meminfo: Option<MeminfoFile>,
        workload: Workload,
    ) -> io::Result<Self> {
        Ok(Self {
            acceptor,
            sudo,
            held_calls: HeldCalls::from_arguments()?,
            signals,
            meminfo,
            commands: Commands::new(workload)?,
            listeners: Listeners::default(),
            pending: Vec::new(),
            terminating_since: None,
            shutting_down: false,
        })
    }

    /// Runs until the host says to stop, or lets go of `tether`.
    pub fn run(&mut self, tether: Option<&UnixStream>) -> io::Result<()> {
        let mut hung_up = BTreeSet::new();
        while !self.shutting_down {
            let mut wake = self.commands.keep_time();
            if let Some(meminfo) = &mut self.meminfo {
                wake = earliest(wake, meminfo.keep_time(&self.commands.workload.counters));
            }
            if let Some(since) = self.terminating_since {
                if !tree::has_children() {
                    break;
                }
                if since.elapsed() >= HANG_UP_AFTER {
                    self.commands.hang_up_idle_shells(&mut hung_up);
                }
                wake = earliest(wake, Some(Instant::now() + HANG_UP_AFTER));
            }
            if let Some(link) = self.acceptor.link() {
                link.flush()?;
            }
            for (source, found) in self.wait(tether, wake)? {
                match source {
                    Source::Tether => return Ok(()),
                    Source::Signals => self.take_signals(),
                    Source::Acceptor(endpoint) => self.accept(endpoint, found)?,
                    Source::Sudo => {
                        if let Some(sudo) = &self.sudo {
                            sudo.admit(&mut self.commands);
                        }
                    }
                    Source::HeldCall => {
                        if let Some(held_calls) = &mut self.held_calls {
                            held_calls.serve(&mut self.commands);
                        }
                    }
                    Source::Pending => {
                        for connection in std::mem::take(&mut self.pending) {
                            self.serve(connection);
                        }
                    }
                    Source::Command(serial) => self.commands.advance(serial),
                }
            }
        }
        match self.acceptor.link() {
            Some(link) => link.finish(),
            None => Ok(()),
        }
    }

    fn take_signals(&mut self) {
        let mut is_meminfo_wanted = false;
        while let Some(signal) = self.signals.take() {
            is_meminfo_wanted |= signal == Signal::IO;
        }
        if is_meminfo_wanted && let Some(meminfo) = &mut self.meminfo {
            meminfo.admit_reader(&self.commands.workload.counters);
        }
        self.commands.reap();
        self.listeners.prune(&self.commands);
    }

    fn wait(
        &self,
        tether: Option<&UnixStream>,
        wake: Option<Instant>,
    ) -> io::Result<Vec<(Source, PollFlags)>> {
        let mut sources = Vec::new();
        let mut fds = Vec::new();
        let mut watch = |source, fd, flags| {
            sources.push(source);
            fds.push(PollFd::from_borrowed_fd(fd, flags));
        };
        if let Some(tether) = tether {
            watch(Source::Tether, tether.as_fd(), PollFlags::IN);
        }
        self.commands.interests(|serial, fd, flags| watch(Source::Command(serial), fd, flags));
        watch(Source::Signals, self.signals.as_fd(), PollFlags::IN);
        self.acceptor.interests(|endpoint, fd, flags| watch(Source::Acceptor(endpoint), fd, flags));
        if let Some(sudo) = &self.sudo {
            watch(Source::Sudo, sudo.as_fd(), PollFlags::IN);
        }
        if let Some(held_calls) = &self.held_calls {
            for descriptor in held_calls.descriptors() {
                watch(Source::HeldCall, descriptor, PollFlags::IN);
            }
        }
        for connection in &self.pending {
            watch(
                Source::Pending,
                connection.as_fd(),
                if connection.unsent() > 0 { PollFlags::OUT } else { PollFlags::IN },
            );
        }
        let timeout =
            wake.and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
        match poll(&mut fds, timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let found = sources.into_iter().zip(fds.iter().map(PollFd::revents));
        let mut ready: Vec<_> = found.filter(|(_, flags)| !flags.is_empty()).collect();
        ready.dedup_by_key(|(source, _)| *source);
        Ok(ready)
    }

    fn accept(&mut self, endpoint: Option<Endpoint>, found: PollFlags) -> io::Result<()> {
        for notice in self.acceptor.serve(endpoint, found)? {
            match (notice, self.acceptor.link()) {
                (Notice::Connection(stream), _) => {
                    if let Ok(connection) = Connection::new(stream) {
                        self.serve(connection);
                    }
                }
                (Notice::Control(Control::PrepareSave), Some(link)) => {
                    checkpoint::wait_through_save(link, &mut self.commands)?
                }
                (Notice::Control(_), _) => {}
            }
        }
        Ok(())
    }

    fn serve(&mut self, mut connection: Connection) {
        if connection.unsent() == 0 {
            let route = match connection.receive::<Opening>() {
                Ok(None) => return self.pending.push(connection),
                // To any other caller, a sandbox whose programs are ending has stopped.
                Ok(Some(Opening { request, .. }))
                    if self.terminating_since.is_some() && !matches!(request, Request::Shutdown) =>
                {
                    return;
                }
                Ok(Some(Opening { version: VERSION, request })) => self.route(request, &mut connection),
                Ok(Some(_)) => Err(Refusal::Version(VERSION)),
                Err(_) => Err(Refusal::Malformed),
            };
            match route.unwrap_or_else(|refusal| Route::Answer(Reply::Refused(refusal))) {
                Route::Answer(reply) => connection.queue(&reply),
                Route::Reader { serial, after, until } => {
                    let command = self.commands.get(serial);
                    command.events.log.seal(after);
                    command.readers.push(Reader::new(connection, after, until));
                    return self.commands.advance(serial);
                }
                Route::Sender { serial, offset } => {
                    self.commands.get(serial).stdin.add_sender(connection, offset);
                    return self.commands.advance(serial);
                }
                Route::Worker => return,
            }
        }
        if connection.flush().is_ok() && connection.unsent() > 0 {
            self.pending.push(connection);
        }
    }

    fn route(&mut self, request: Request, connection: &mut Connection) -> Result<Route, Refusal> {
        let commands = &mut self.commands;
        match request {
            Request::Start(spec) => {
                return Ok(Route::Reader { serial: commands.start(*spec, None)?, after: 0, until: None });
            }
            Request::StartPython(spec, python) => {
                let serial = commands.start(*spec, Some(MemoryStart::Warm(python)))?;
                return Ok(Route::Reader { serial, after: 0, until: None });
            }
            Request::RestoreContext(spec, memory_file) => {
                let serial = commands.start(*spec, Some(MemoryStart::Context(memory_file)))?;
                return Ok(Route::Reader { serial, after: 0, until: None });
            }
            Request::SaveContext(request) => {
                let fork = Fork { keep: &[connection.as_fd()], ..Fork::default() };
                let body = |driver| i32::from(python::save_context(connection, driver, &request).is_err());
                commands.add_saver(&request.command, |driver| fork.run(|| body(driver)))?;
                return Ok(Route::Worker);
            }
            Request::Survey => return Ok(Route::Answer(Reply::Survey(survey(commands.programs())))),
            Request::AddToStdinFile(bytes) => {
                commands.stdin_file.add(&bytes)?;
                return Ok(Route::Answer(Reply::Done));
            }
            Request::SetStackLimit(bytes) => {
                commands.workload.set_stack_limit(bytes)?;
                return Ok(Route::Answer(Reply::Done));
            }
            Request::Clocks => return Ok(Route::Answer(Reply::Clocks(arenite_sys::clocks::read()))),
            Request::Attach { command, after, follow } => {
                let serial = commands.find(&command)?;
                let last = commands.get(serial).events.last();
                if after > last {
                    return Err(Refusal::BeyondLog);
                }
                connection.queue(&Reply::Done);
                return Ok(Route::Reader { serial, after, until: (!follow).then_some(last) });
            }
            Request::Input { command } => {
                let serial = commands.find(&command)?;
                connection.queue(&Reply::Done);
                connection.flush()?;
                return Ok(Route::Sender { serial, offset: None });
            }
            Request::InputAt { command, offset } => {
                let serial = commands.find(&command)?;
                if offset > commands.get(serial).stdin.received() {
                    return Err(Refusal::BeyondInput);
                }
                connection.queue(&Reply::Done);
                connection.flush()?;
                return Ok(Route::Sender { serial, offset: Some(offset) });
            }
            Request::Commands { before, limit, only } => {
                return Ok(Route::Answer(commands.list(before, limit as usize, only)));
            }
            Request::Driven => return Ok(Route::Answer(Reply::Driven(commands.driven().cloned().collect()))),
            Request::Usage => return Ok(Route::Answer(Reply::Usage(commands.usage()))),
            Request::Files { user, as_root } => {
                return serve_files(commands, connection, user, as_root, None);
            }
            Request::FilesWithin { folder, user, as_root } => {
                return serve_files(commands, connection, user, as_root, Some(&folder));
            }
            Request::Dial { port } => {
                let fork = Fork { keep: &[connection.as_fd()], ..Fork::default() };
                let body = || i32::from(relay::serve(connection, port).is_err());
                commands.add_worker(|_| fork.run(body))?;
                return Ok(Route::Worker);
            }
            Request::HasStreams => {}
            Request::Sftp(user) => {
                commands.add_worker(|workload| {
                    workload.fork(user.ids, user.groups.as_deref(), &[connection.as_fd()], |entered| {
                        let room = RoomCheck::new(&workload.disk);
                        i32::from(files::sftp::serve(connection, entered, &user.home, &room).is_err())
                    })
                })?;
                return Ok(Route::Worker);
            }
            Request::Connect(user, address) => {
                sockets::connect(commands, connection, &user, &address)?;
                return Ok(Route::Worker);
            }
            Request::Listen(user, address) => {
                self.listeners.add(commands, connection, &user, &address)?;
                return Ok(Route::Worker);
            }
            Request::Accept { listener } => {
                self.listeners.accept(commands, connection, listener)?;
                return Ok(Route::Worker);
            }
            Request::Network(request) => {
                network::serve(connection.as_fd(), request);
                return Ok(Route::Worker);
            }
            Request::Signal { command, signal, scope } => {
                commands.signal(commands.find(&command)?, signal, scope)?
            }
            Request::Resize { command, size } => commands.resize(commands.find(&command)?, size)?,
            Request::CloseOutput { command, stream } => {
                commands.get(commands.find(&command)?).close_output(stream)
            }
            Request::Pause { by_signal } => commands.pause(by_signal),
            Request::Resume => commands.resume(),
            Request::Terminate => {
                commands.terminate();
                self.terminating_since = Some(Instant::now());
            }
            Request::Shutdown => self.shutting_down = true,
            Request::Disk { full, kill } => {
                if kill {
                    commands.kill_all(Outcome::OutOfDisk);
                }
                commands.workload.disk.set(if full { Full::Everything } else { Full::Nothing })?;
            }
            Request::DiskAreas { areas, kill } => {
                commands.workload.disk.set(Full::Areas(areas.clone()))?;
                kill_for_disk(commands, &FullPaths::read(&areas), false, kill);
            }
            Request::Volume { path, state, kill } => {
                let full = FullPaths::of_volumes([&path]);
                commands.workload.disk.set_volume(path, state)?;
                kill_for_disk(commands, &full, true, kill);
            }
        }
        Ok(Route::Answer(Reply::Done))
    }
}

/// Hands the connection to a file worker. With a `root`, that sees nothing else.
fn serve_files(
    commands: &mut Commands,
    connection: &Connection,
    user: Ids,
    as_root: bool,
    root: Option<&Path>,
) -> Result<Route, Refusal> {
    let keep = [connection.as_fd()];
    let body = |workload: &Workload, mut entered: io::Result<()>| {
        if as_root && entered.is_ok() {
            entered = workload::act_for(user);
        }
        let room = RoomCheck::new(&workload.disk);
        i32::from(files::serve(connection, entered, room, root.is_none()).is_err())
    };
    let confine = || match root {
        Some(root) => files::confine_to(root),
        None => Ok(()),
    };
    let ids = if as_root { Ids::ROOT } else { user };
    commands.add_worker(|workload| {
        workload.fork_after(confine, ids, None, &keep, |entered| body(workload, entered))
    })?;
    Ok(Route::Worker)
}

fn kill_for_disk(commands: &mut Commands, full: &FullPaths, is_shared: bool, kill: DiskKill) {
    match kill {
        DiskKill::Nobody => {}
        DiskKill::Culprit(_) | DiskKill::Writers(_) => commands.kill_writers(full, is_shared, kill),
        DiskKill::Everyone => commands.kill_all(Outcome::OutOfDisk),
    }
}
