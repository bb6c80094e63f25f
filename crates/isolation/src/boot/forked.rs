//! Starts the agent in a child of ours, which confines itself and then executes it.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};

use arenite_protocol::{Boot, ConnectionSource, Launch, frame};
use arenite_sys::process::{Executable, exec};
use arenite_sys::shared_child::Program;
use rustix::io::{Errno, FdFlags};
use rustix::process::{Pid, Signal, WaitOptions};
use rustix::thread::{self, CapabilitySet};

use super::capabilities::keep_only;
use super::failure::{BootFailure, During, report};
use super::tether::{BootReport, Tether};
use crate::Spec;
use crate::cgroup::AgentAccess;
use crate::error::{Context, Error};
use crate::executable::AGENT_INSIDE;
use crate::seccomp::{Policy, Preallocation};

/// What the agent inherits, and how its commands are to be confined.
pub struct AgentConfig<'a> {
    pub executable: OwnedFd,
    pub cgroups: AgentAccess,
    pub leases: &'a [BorrowedFd<'a>],
    pub landlock: Option<BorrowedFd<'a>>,
    pub filter: Option<Policy>,
    /// Whether the agent is PID 1, with namespaces around it.
    pub contained: bool,
    pub root_capabilities: CapabilitySet,
    pub user_capabilities: CapabilitySet,
    pub groups: (u32, Vec<u32>),
    pub sudo: bool,
    /// See [`Boot::meminfo`].
    pub meminfo: Option<[File; 2]>,
}

/// The descriptors that parent and child share.
pub struct BootChannel {
    pub host_end: UnixStream,
    pub sandbox_end: UnixStream,
    pub listener: UnixListener,
    /// The parent writes 1 when the child may go on, or 0 if it may not. The child keeps only the reading end, so it notices
    /// if the parent dies.
    sync_pipe: (PipeReader, PipeWriter),
    tethered: bool,
}

impl BootChannel {
    pub fn new(spec: &Spec) -> Result<Self, Error> {
        let (host_end, sandbox_end) = UnixStream::pair().step("make a socket pair")?;
        let listener = crate::folder::listen(&spec.folder)?;
        let sync_pipe = io::pipe().step("make a pipe")?;
        Ok(Self { host_end, sandbox_end, listener, sync_pipe, tethered: spec.is_tethered() })
    }

    /// What the child must keep open.
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 4] {
        [self.host_end.as_fd(), self.sandbox_end.as_fd(), self.listener.as_fd(), self.sync_pipe.0.as_fd()]
    }

    /// In the parent: lets the child go on from [`Self::wait_for_parent`].
    pub fn cue_child(&self) -> Result<(), Error> {
        (&self.sync_pipe.1).write_all(&[1]).step("cue the sandbox")
    }

    /// In the parent: where that cue goes.
    pub fn cue_pipe(&self) -> BorrowedFd<'_> {
        self.sync_pipe.1.as_fd()
    }

    /// In the parent: waits for the agent, if the parent's own part has been `prepared` and the child has had
    /// its cue. After a failure the child is gone.
    pub fn wait_for_agent(
        self,
        child: Pid,
        prepared: Result<(), Error>,
        explain: impl FnOnce(BootFailure) -> Error,
    ) -> Result<(Tether, BootReport), Error> {
        let Self { host_end, sandbox_end, listener, sync_pipe, tethered } = self;
        drop((sandbox_end, listener, sync_pipe));
        let outcome = prepared.and_then(|()| Tether::follow(host_end, tethered).map_err(explain));
        if outcome.is_err() {
            let _ = rustix::process::kill_process(child, Signal::KILL);
            let _ = rustix::process::waitpid(Some(child), WaitOptions::empty());
        }
        outcome
    }

    /// In the child: runs `confine`, which ends in [`Self::prepare_agent`], and reports its failure.
    pub fn confine_child(&self, confine: impl FnOnce() -> Result<Program, BootFailure>) -> Option<Program> {
        match detach().during("detach from the caller").and_then(|()| confine()) {
            Ok(agent) => Some(agent),
            Err(failure) => {
                report(&self.sandbox_end, failure);
                None
            }
        }
    }

    /// In a forked child: as [`Self::confine_child`], and then executes the agent.
    pub fn in_child(&self, confine: impl FnOnce() -> Result<Program, BootFailure>) -> i32 {
        let Some(agent) = self.confine_child(confine) else { return 1 };
        let cause = exec(Executable::Open(agent.executable.as_fd()), &agent.arguments, &[]);
        report(&self.sandbox_end, BootFailure::new("execute the agent", cause))
    }

    /// In the child: waits until the parent has prepared its part.
    pub fn wait_for_parent(&self) -> Result<(), BootFailure> {
        let mut cue = [0];
        (&self.sync_pipe.0).read_exact(&mut cue).during("hear from the launcher")?;
        if cue == [0] {
            return Err(BootFailure::new("go on without the launcher's part", Errno::CANCELED));
        }
        Ok(())
    }

    /// In the child: sends the launcher warnings and notices. The launcher may not be reading yet, and many
    /// small writes would fill the socket far sooner than one.
    pub fn tell(&self, messages: &[Launch]) {
        let mut frames = Vec::new();
        for message in messages {
            frame::encode(message, &mut frames);
        }
        let _ = (&self.sandbox_end).write_all(&frames);
    }

    /// In the child: keeps only `capabilities`, takes on the filters, and returns the agent to execute.
    pub fn prepare_agent(
        &self,
        capabilities: CapabilitySet,
        config: AgentConfig<'_>,
    ) -> Result<Program, BootFailure> {
        let mut inherited = vec![self.sandbox_end.as_fd(), self.listener.as_fd()];
        inherited.extend(config.cgroups.descriptors());
        inherited.extend(config.leases);
        inherited.extend(config.meminfo.iter().flatten().map(AsFd::as_fd));
        if let Some(ruleset) = config.landlock {
            inherited.push(ruleset);
        }
        for fd in inherited {
            rustix::io::fcntl_setfd(fd, FdFlags::empty()).during("pass a descriptor on")?;
        }
        let (cgroup, usage) = config.cgroups.leave_open();
        let boot = Boot {
            connections: ConnectionSource::Listener(self.listener.as_raw_fd()),
            leases: config.leases.iter().map(AsRawFd::as_raw_fd).collect(),
            tethered: self.tethered,
            cgroup,
            usage,
            cgroup_namespace: config.contained,
            reapers: !(self.tethered && config.contained),
            root_capabilities: config.root_capabilities.bits(),
            user_capabilities: config.user_capabilities.bits(),
            groups: config.groups,
            landlock: config.landlock.map(|ruleset| ruleset.as_raw_fd()),
            seccomp: config.filter.map(|filter| filter.for_commands()).unwrap_or_default(),
            sudo: if config.sudo { Some(AGENT_INSIDE.into()) } else { None },
            meminfo: config.meminfo.map(|files| files.map(IntoRawFd::into_raw_fd)),
        };
        frame::send(&self.host_end, &boot).during("brief the agent")?;
        frame::send(&self.sandbox_end, &Launch::Confined).during("answer the launcher")?;
        keep_only(capabilities).during("drop capabilities")?;
        thread::set_no_new_privs(true).during("set no_new_privs")?;
        if let Some(ruleset) = config.landlock {
            arenite_sys::filters::enter_landlock(ruleset).during("enter the Landlock domain")?;
        }
        let mut arguments = vec!["arenite-agent".to_owned(), self.sandbox_end.as_raw_fd().to_string()];
        if let Some(filter) = config.filter {
            arguments.extend(install_filter(filter).during("install the seccomp filter")?);
        }
        let arguments: Result<Vec<_>, _> = arguments.into_iter().map(CString::new).collect();
        let arguments = arguments.during("name a descriptor")?;
        Ok(Program { executable: config.executable, arguments })
    }
}

/// Returns the arguments that tell the agent to answer held calls: the filter's listener, and the disk limit.
fn install_filter(mut filter: Policy) -> io::Result<Vec<String>> {
    let paced_bytes = match filter.preallocation {
        Preallocation::Paced { disk_bytes } => Some(disk_bytes),
        _ => None,
    };
    if paced_bytes.is_some() || filter.holds_renames {
        if let Ok(listener) = arenite_sys::seccomp_notify::install_with_listener(&filter.for_agent()) {
            rustix::io::fcntl_setfd(&listener, FdFlags::empty())?;
            return Ok(vec![listener.into_raw_fd().to_string(), paced_bytes.unwrap_or(0).to_string()]);
        }
        // A process can have only one listener, and a container manager around us may have taken it.
        filter.holds_renames = false;
        if paced_bytes.is_some() {
            filter.preallocation = Preallocation::Refused;
        }
    }
    arenite_sys::filters::install_seccomp(&filter.for_agent())?;
    Ok(Vec::new())
}

/// Leaves the caller's session, terminal and pipes.
fn detach() -> io::Result<()> {
    rustix::process::setsid()?;
    let nothing = OwnedFd::from(File::options().read(true).write(true).open("/dev/null")?);
    rustix::stdio::dup2_stdin(&nothing)?;
    rustix::stdio::dup2_stdout(&nothing)?;
    Ok(rustix::stdio::dup2_stderr(&nothing)?)
}
