//! The container's first process, `arenite-porter`. It starts `runsc`, and passes each host connection in to the
//! agent, so the sandbox needs no right to the host's sockets. When it ends, everything does.

use std::convert::Infallible;
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use arenite_protocol::link::{Control, Endpoint, Link, Notice};
use arenite_protocol::{CgroupEntry, ConnectionSource, Launch, SetupStep, UsageSources, frame};
use arenite_sys::process::{Fork, continue_with_only_numbers, reap};
use arenite_sys::signals::SignalQueue;
use arenite_sys::sockets;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, setrlimit};
use rustix::thread;

use super::bundle::SAVED;
use super::checkpoint::{SaveSocket, Saver};
use super::manifest::RESTORE_STEP;
use super::process::{self, Call, MOST_SAID};
use super::runsc::Checkpoints;
use crate::boot::capabilities::ROOT_CAPABILITIES;
use crate::boot::{BootChannel, BootFailure, During, ExternalAgent, report};
use crate::cgroup::{AgentAccess, OomAlarm};
use crate::container::Child;
use crate::executable::AGENT_INSIDE;

/// Over an empty `/tmp`, `runsc` mounts one in memory, which no snapshot would have. The agent removes this.
pub const PLACEHOLDER: &str = "/tmp/.arenite";

const TOO_OLD: &str = "this runsc is too old for coreutils 9, whose `ls FILE` and `stat` fail with \"Invalid argument\"; \
                       it may not start other users' commands either; install a newer one";

/// `saves` is for a sandbox that can be saved.
pub fn serve(
    child: &Child<'_>,
    cgroups: &AgentAccess,
    alarm: Option<OomAlarm>,
    saves: Option<(&Checkpoints, SaveSocket)>,
) -> Result<Infallible, BootFailure> {
    let BootChannel { sandbox_end, listener, .. } = child.channel;
    let spec = child.inputs.spec;
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).during("allow more descriptors")?;
    let (_, usage_files) = cgroups.split();
    // The host's count of tasks says little about the sandbox's.
    let usage = UsageSources { tasks: None, refused_forks: None, ..cgroups.usage.clone() };
    let (our_end, agents_end) = Link::socket_pair().during("make a socket pair")?;
    let children = SignalQueue::divert(&[Signal::CHILD]).during("wait for runsc")?;
    let (stderr, stderr_writer) = io::pipe().during("make a pipe")?;
    let saved = format!("--image-path=/{SAVED}");
    let mut call = Call {
        child,
        checkpoints: None,
        words: &["run", "--bundle=/"],
        stdin: Some(sandbox_end.as_fd()),
        stdout: None,
        stderr: stderr_writer.as_fd(),
    };
    let restore = ["restore", "--bundle=/", &saved];
    let to_agent = match saves {
        Some((checkpoints, socket)) => {
            call.checkpoints = Some(checkpoints);
            call.stdout = Some(agents_end.as_fd());
            let mut link = Link::new(our_end).during("make the link")?;
            let saver = Saver::new(child, checkpoints, socket, usage.clone(), usage_files.clone());
            if spec.restore.is_some() {
                call.words = &restore;
                saver.let_agent_continue(&mut link, true).during("brief the agent")?;
            } else {
                brief_agent(child, ConnectionSource::Link, usage, usage_files)?;
            }
            ToAgent::Link(link, saver)
        }
        None => {
            let descriptors = [&usage_files[..], &[agents_end.as_fd()]].concat();
            brief_agent(child, ConnectionSource::Passed(agents_end.as_raw_fd()), usage, descriptors)?;
            ToAgent::Descriptors(our_end)
        }
    };
    let mut supervisor = Supervisor {
        runsc: start_runsc(&call, cgroups).during("start runsc")?,
        boot_socket: sandbox_end,
        is_tethered: spec.is_tethered(),
        is_restoring: spec.restore.is_some(),
        listener,
        to_agent,
        children,
        stderr,
        said: Vec::new(),
        alarm,
    };
    let keep_open =
        [supervisor.descriptors(), child.leases.iter().map(AsRawFd::as_raw_fd).collect()].concat();
    let _ = thread::set_name(c"arenite-porter");
    continue_with_only_numbers(&keep_open, || {
        let cause = match supervisor.run() {
            Ok(reason) => io::Error::other(reason),
            Err(error) => error,
        };
        // Once the agent has been heard from, nobody reads this.
        let step = if spec.restore.is_some() { RESTORE_STEP } else { "start runsc" };
        report(sandbox_end, BootFailure::new(step, cause))
    })
}

fn brief_agent(
    child: &Child<'_>,
    connections: ConnectionSource,
    usage: UsageSources,
    descriptors: Vec<BorrowedFd<'_>>,
) -> Result<(), BootFailure> {
    let spec = child.inputs.spec;
    // The limit counts each user's tasks, and the agent's are root's.
    let mut tasks = u64::from(spec.limits.tasks.value());
    if child.inputs.user.uid == 0 {
        tasks += ExternalAgent::own_tasks(spec.is_tethered());
    }
    let agent = ExternalAgent {
        spec,
        user: child.inputs.user,
        agent: AGENT_INSIDE,
        connections,
        usage,
        descriptors,
        setup_steps: vec![
            SetupStep::WarnUnlessStatWorks(TOO_OLD.into()),
            SetupStep::Remove(PLACEHOLDER.into()),
            SetupStep::LimitTasks(tasks),
            SetupStep::AvoidOrphanedGroups,
            SetupStep::Seccomp(child.filter.for_agent()),
        ],
        root_capabilities: ROOT_CAPABILITIES,
    };
    agent.send(&child.channel.host_end).during("brief the agent")
}

/// Starts it in the workload's cgroups.
fn start_runsc(call: &Call<'_>, cgroups: &AgentAccess) -> io::Result<Pid> {
    let (entry, _) = cgroups.split();
    let (cgroup, task_lists) = match cgroups.entry {
        CgroupEntry::CloneInto(_) => (entry.first().copied(), &[][..]),
        CgroupEntry::Join(_) => (None, &entry[..]),
    };
    let become_runsc = || {
        for list in task_lists {
            rustix::io::write(list, b"0")?;
        }
        call.exec()
    };
    let mut keep = entry.clone();
    keep.extend([call.stdin, call.stdout, Some(call.stderr)].into_iter().flatten());
    Fork { keep: &keep, cgroup, ..Fork::default() }.run(|| {
        let Err(cause) = become_runsc();
        report(&call.child.channel.sandbox_end, BootFailure::new("execute runsc", cause))
    })
}

/// How the host's connections get to the agent.
#[allow(clippy::large_enum_variant, reason = "there is only one")]
enum ToAgent<'a> {
    /// This is quicker, but gVisor cannot save such descriptors.
    Descriptors(UnixStream),
    Link(Link, Saver<'a>),
}

#[derive(Clone, Copy)]
enum Source {
    Alarm,
    Link(Endpoint),
    Listener,
    SaveRequest,
    Stderr,
    Children,
    /// The agent or the tether has gone.
    HangUp,
}

struct Supervisor<'a> {
    runsc: Pid,
    boot_socket: &'a UnixStream,
    is_tethered: bool,
    is_restoring: bool,
    listener: &'a UnixListener,
    to_agent: ToAgent<'a>,
    children: SignalQueue,
    stderr: PipeReader,
    /// The start of what `runsc` has written there.
    said: Vec<u8>,
    /// Readable when the sandbox has run out of memory.
    alarm: Option<OomAlarm>,
}

impl Supervisor<'_> {
    /// All that it uses.
    fn descriptors(&self) -> Vec<RawFd> {
        let mut all =
            vec![self.listener.as_fd(), self.boot_socket.as_fd(), self.children.as_fd(), self.stderr.as_fd()];
        match &self.to_agent {
            ToAgent::Descriptors(socket) => all.push(socket.as_fd()),
            ToAgent::Link(link, saver) => {
                link.interests(|_, fd, _| all.push(fd));
                all.extend(saver.descriptors());
            }
        }
        if let Some(alarm) = &self.alarm {
            all.extend(alarm.descriptors());
        }
        all.iter().map(AsRawFd::as_raw_fd).collect()
    }

    /// Works until the agent, `runsc` or the tether has gone. Returns the reason, as far as it is known.
    fn run(&mut self) -> io::Result<String> {
        rustix::io::ioctl_fionbio(&self.stderr, true)?;
        self.listener.set_nonblocking(true)?;
        let mut is_over = false;
        while !is_over {
            if let ToAgent::Link(link, _) = &mut self.to_agent {
                // If the agent has gone, its last words are still to be read.
                let _ = link.flush();
            }
            for (source, found) in self.wait()? {
                match source {
                    Source::Alarm => return Ok(self.wait_for_the_kill()),
                    Source::Link(endpoint) => is_over |= self.serve_link(endpoint, found).is_err(),
                    Source::Listener => self.accept()?,
                    Source::SaveRequest => {
                        if let ToAgent::Link(link, saver) = &mut self.to_agent {
                            saver.accept(link);
                        }
                    }
                    Source::Stderr => is_over |= !self.read_stderr(),
                    Source::Children => is_over |= !self.reap()?,
                    Source::HangUp => is_over = true,
                }
            }
        }
        self.read_stderr();
        Ok(process::summarise(&self.said))
    }

    fn wait(&self) -> io::Result<Vec<(Source, PollFlags)>> {
        let (mut sources, mut waits) = (Vec::new(), Vec::new());
        let mut watch = |source, fd, flags| {
            sources.push(source);
            waits.push(PollFd::from_borrowed_fd(fd, flags));
        };
        if let Some(alarm) = &self.alarm {
            watch(Source::Alarm, alarm.event.as_fd(), PollFlags::IN);
        }
        match &self.to_agent {
            ToAgent::Descriptors(socket) => {
                // With no interest in it, a socket still reports that the other end has gone.
                watch(Source::HangUp, socket.as_fd(), PollFlags::empty());
                watch(Source::Listener, self.listener.as_fd(), PollFlags::IN);
            }
            ToAgent::Link(link, saver) => {
                // New connections come first, or a large transfer could keep them waiting.
                if link.has_room() {
                    watch(Source::Listener, self.listener.as_fd(), PollFlags::IN);
                }
                link.interests(|endpoint, fd, flags| watch(Source::Link(endpoint), fd, flags));
                if let Some(listener) = saver.listener() {
                    watch(Source::SaveRequest, listener, PollFlags::IN);
                }
            }
        }
        if self.is_tethered {
            watch(Source::HangUp, self.boot_socket.as_fd(), PollFlags::empty());
        }
        watch(Source::Stderr, self.stderr.as_fd(), PollFlags::IN);
        watch(Source::Children, self.children.as_fd(), PollFlags::IN);
        rustix::io::retry_on_intr(|| poll(&mut waits, None))?;
        let found = sources.into_iter().zip(waits.iter().map(PollFd::revents));
        Ok(found.filter(|(_, flags)| !flags.is_empty()).collect())
    }

    fn wait_for_the_kill(&self) -> String {
        if let Some(alarm) = &self.alarm {
            alarm.wait_for_the_kill();
        }
        "it ran out of memory".into()
    }

    fn accept(&mut self) -> io::Result<()> {
        match (self.listener.accept(), &mut self.to_agent) {
            (Ok((connection, _)), ToAgent::Descriptors(socket)) => {
                sockets::send_descriptors(socket.as_fd(), 0, &[connection.as_fd()])?
            }
            (Ok((connection, _)), ToAgent::Link(link, _)) => link.open(connection)?,
            (Err(error), _) if error.kind() == io::ErrorKind::WouldBlock => {}
            // Out of descriptors. The listener stays ready, so do not spin on it.
            (Err(_), _) => std::thread::sleep(Duration::from_millis(5)),
        }
        Ok(())
    }

    fn serve_link(&mut self, endpoint: Endpoint, found: PollFlags) -> io::Result<()> {
        let ToAgent::Link(link, saver) = &mut self.to_agent else { return Ok(()) };
        for notice in link.serve(endpoint, found)? {
            match notice {
                Notice::Control(Control::ReadyToSave(obstacles)) => saver.agent_is_ready(link, &obstacles)?,
                // A new agent says this itself. That of a copy has closed its boot socket long ago.
                Notice::Control(Control::Restored) if self.is_restoring => {
                    self.is_restoring = false;
                    frame::send(self.boot_socket, &Launch::Ready)?
                }
                Notice::Control(Control::PrepareSave | Control::Restored) | Notice::Connection(_) => {
                    return Err(io::Error::other("the agent has spoken out of turn"));
                }
            }
        }
        Ok(())
    }

    /// Returns whether more may come.
    fn read_stderr(&mut self) -> bool {
        let mut buffer = [0; 4096];
        let Ok(len) = self.stderr.read(&mut buffer) else { return true };
        self.said.extend(buffer[..len].iter().take(MOST_SAID.saturating_sub(self.said.len())));
        len > 0
    }

    /// Returns whether `runsc` still runs.
    fn reap(&mut self) -> io::Result<bool> {
        while self.children.take().is_some() {}
        while let Some(reaped) = reap() {
            if libc::WIFSTOPPED(reaped.status) {
                continue;
            }
            if reaped.pid == self.runsc {
                return Ok(false);
            }
            if let ToAgent::Link(link, saver) = &mut self.to_agent {
                saver.child_has_exited(link, reaped)?;
            }
        }
        Ok(true)
    }
}
