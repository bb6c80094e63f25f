//! The container's first process, `arenite-porter`. It starts `runsc`, and passes each host connection in to the
//! agent, so the sandbox needs no right to the host's sockets. When it ends, everything does.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};

use arenite_protocol::{CgroupEntry, ConnectionSource, SetupStep, UsageSources};
use arenite_sys::process::{Executable, Fork, continue_with_only, exec, reap};
use arenite_sys::signals::{self, SignalQueue};
use arenite_sys::sockets;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{self, Gid, Pid, Resource, Rlimit, Signal, Uid};
use rustix::thread;

use super::bundle;
use crate::boot::capabilities::ROOT_CAPABILITIES;
use crate::boot::{BootChannel, BootFailure, During, ExternalAgent, report};
use crate::cgroup::{AgentAccess, OomAlarm};
use crate::container::Child;
use crate::executable::AGENT_INSIDE;

/// Over an empty `/tmp`, `runsc` mounts one in memory, which no snapshot would have. The agent removes this.
pub const PLACEHOLDER: &str = "/tmp/.arenite";

const TOO_OLD: &str = "this runsc is too old for coreutils 9, whose `ls FILE` and `stat` fail with \"Invalid argument\"; \
                       it may not start other users' commands either; install a newer one";

pub fn serve(
    child: &Child<'_>,
    cgroups: &AgentAccess,
    alarm: Option<OomAlarm>,
) -> Result<Infallible, BootFailure> {
    let BootChannel { host_end, sandbox_end, listener, .. } = child.channel;
    let spec = child.inputs.spec;
    let (entry, usage) = cgroups.split();
    let (to_agent, from_supervisor) = UnixStream::pair().during("make a socket pair")?;
    // The limit counts each user's tasks, and the agent's are root's.
    let mut tasks = u64::from(spec.limits.tasks.value());
    if child.inputs.user.uid == 0 {
        tasks += ExternalAgent::own_tasks(spec.is_tethered());
    }
    let agent = ExternalAgent {
        spec,
        user: child.inputs.user,
        agent: AGENT_INSIDE,
        connections: ConnectionSource::Passed(from_supervisor.as_raw_fd()),
        // The host's count of tasks says little about the sandbox's.
        usage: UsageSources { tasks: None, refused_forks: None, ..cgroups.usage.clone() },
        descriptors: [&usage[..], &[from_supervisor.as_fd()]].concat(),
        setup_steps: vec![
            SetupStep::WarnUnlessStatWorks(TOO_OLD.into()),
            SetupStep::Remove(PLACEHOLDER.into()),
            SetupStep::LimitTasks(tasks),
            SetupStep::AvoidOrphanedGroups,
            SetupStep::Seccomp(child.filter.for_agent()),
        ],
        root_capabilities: ROOT_CAPABILITIES,
    };
    agent.send(host_end).during("brief the agent")?;
    let children = SignalQueue::divert(&[Signal::CHILD]).during("wait for runsc")?;
    let (stderr, stderr_writer) = io::pipe().during("make a pipe")?;
    let keep = [&entry[..], &[sandbox_end.as_fd(), stderr_writer.as_fd()]].concat();
    let (cgroup, lists) = match cgroups.entry {
        CgroupEntry::CloneInto(_) => (entry.first().copied(), &[][..]),
        CgroupEntry::Join(_) => (None, &entry[..]),
    };
    let runsc = Fork { keep: &keep, cgroup, ..Fork::default() }.run(|| {
        let Err(cause) = become_runsc(child, lists, &stderr_writer);
        report(sandbox_end, BootFailure::new("execute runsc", cause))
    });
    let supervisor = Supervisor {
        runsc: runsc.during("start runsc")?,
        tether: spec.is_tethered().then_some(sandbox_end),
        listener,
        to_agent,
        children,
        stderr,
        alarm,
    };
    let mut keep_open = vec![
        listener.as_fd(),
        sandbox_end.as_fd(),
        supervisor.to_agent.as_fd(),
        supervisor.children.as_fd(),
        supervisor.stderr.as_fd(),
    ];
    keep_open.extend(child.leases);
    if let Some(alarm) = &supervisor.alarm {
        keep_open.extend(alarm.descriptors());
    }
    let _ = thread::set_name(c"arenite-porter");
    continue_with_only(&keep_open, || {
        let cause = match supervisor.run() {
            Ok(reason) => io::Error::other(reason),
            Err(error) => error,
        };
        // Once the agent has been heard from, nobody reads this.
        report(sandbox_end, BootFailure::new("start runsc", cause))
    })
}

fn become_runsc(
    child: &Child<'_>,
    task_lists: &[BorrowedFd<'_>],
    output: &PipeWriter,
) -> io::Result<Infallible> {
    for list in task_lists {
        rustix::io::write(list, b"0")?;
    }
    // When the whole machine runs short, the sandbox goes before anything else.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let most = process::getrlimit(Resource::Nofile).maximum;
    process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(Gid::ROOT, Gid::ROOT, Gid::ROOT)?;
    thread::set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT)?;
    rustix::stdio::dup2_stdin(&child.channel.sandbox_end)?;
    rustix::stdio::dup2_stdout(File::options().write(true).open("/dev/null")?)?;
    rustix::stdio::dup2_stderr(output)?;
    signals::reset_all();
    let filter = child.filter.for_own_kernel();
    if !filter.is_empty() {
        arenite_sys::filters::install_seccomp(&filter)?;
    }
    Err(exec(Executable::Path(c"/runsc"), &bundle::command_line(child.inputs.spec), &[]))
}

struct Supervisor<'a> {
    runsc: Pid,
    tether: Option<&'a UnixStream>,
    listener: &'a UnixListener,
    to_agent: UnixStream,
    children: SignalQueue,
    stderr: PipeReader,
    /// Readable when the sandbox has run out of memory.
    alarm: Option<OomAlarm>,
}

impl Supervisor<'_> {
    /// Works until the agent, `runsc` or the tether has gone. Returns the start of what `runsc` wrote to stderr.
    fn run(&self) -> io::Result<String> {
        rustix::io::ioctl_fionbio(&self.stderr, true)?;
        self.listener.set_nonblocking(true)?;
        let mut said = Vec::new();
        let mut buffer = [0; 4096];
        loop {
            let mut waits = vec![
                PollFd::new(self.listener, PollFlags::IN),
                PollFd::new(&self.children, PollFlags::IN),
                PollFd::new(&self.stderr, PollFlags::IN),
            ];
            // With no interest in them, these still report that the other end has gone.
            waits.push(PollFd::new(&self.to_agent, PollFlags::empty()));
            if let Some(tether) = self.tether {
                waits.push(PollFd::new(tether, PollFlags::empty()));
            }
            if let Some(alarm) = &self.alarm {
                waits.push(PollFd::new(&alarm.event, PollFlags::IN));
            }
            rustix::io::retry_on_intr(|| poll(&mut waits, None))?;
            if let Some(alarm) = &self.alarm
                && waits.last().is_some_and(|wait| !wait.revents().is_empty())
            {
                alarm.wait_for_the_kill();
                return Ok("it ran out of memory".into());
            }
            let mut over = waits[3..].iter().any(|wait| !wait.revents().is_empty());
            while self.children.take().is_some() {}
            while let Some(reaped) = reap() {
                over |= reaped.pid == self.runsc && !libc::WIFSTOPPED(reaped.status);
            }
            if let Ok(len) = (&self.stderr).read(&mut buffer) {
                said.extend(buffer[..len].iter().take(400usize.saturating_sub(said.len())));
                over |= len == 0;
            }
            if over {
                let said = String::from_utf8_lossy(&said).split_whitespace().collect::<Vec<_>>().join(" ");
                return Ok(if said.is_empty() { "it ended without a word".into() } else { said });
            }
            if let Ok((connection, _)) = self.listener.accept() {
                sockets::send_descriptors(self.to_agent.as_fd(), 0, &[connection.as_fd()])?;
            }
        }
    }
}
