//! The part of a launch that all back ends share: a child confines itself, then becomes the agent.

use std::ffi::CString;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use arenite_protocol::{Arrival, Boot, CgroupEntry, Chore, Door, Gauges, Launch, frame};
use arenite_sys::process::{Executable, exec};
use rustix::io::FdFlags;
use rustix::process::{Pid, Signal, WaitOptions};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::cgroup::AgentAccess;
use crate::error::{Context, Error};
use crate::seccomp::{Policy, Preallocation};
use crate::{Life, Spec};

/// Where an agent lies that another program starts, or that is also `sudo`. No snapshot has `/dev`.
pub const AGENT_INSIDE: &str = "/dev/.arenite-agent";

pub const LAUNCH_PATIENCE: Duration = Duration::from_secs(60);

/// What root inside can do: own files and processes, and change users.
pub const ROOT_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::SYS_CHROOT);

/// A step of the child that failed, in words that follow "cannot".
pub struct Failure {
    pub step: String,
    pub cause: io::Error,
}

pub trait During<T> {
    fn during(self, step: impl Display) -> Result<T, Failure>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, step: impl Display) -> Result<T, Failure> {
        self.map_err(|cause| Failure { step: step.to_string(), cause: cause.into() })
    }
}

/// What the child leaves to the agent, and how the agent's commands are to be confined.
pub struct Bequest<'a> {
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
}

/// The descriptors that parent and child share.
pub struct Handover {
    pub host_end: UnixStream,
    pub sandbox_end: UnixStream,
    pub listener: UnixListener,
    /// The child keeps only the reading end, so it notices if the parent dies.
    cue: (PipeReader, PipeWriter),
    tethered: bool,
}

impl Handover {
    pub fn new(spec: &Spec) -> Result<Self, Error> {
        let (host_end, sandbox_end) = UnixStream::pair().step("make a socket pair")?;
        let (listener, tethered) =
            (crate::folder::listen(&spec.folder)?, matches!(spec.life, Life::Tethered));
        Ok(Self { host_end, sandbox_end, listener, cue: io::pipe().step("make a pipe")?, tethered })
    }

    /// What the child must keep open.
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 4] {
        [self.host_end.as_fd(), self.sandbox_end.as_fd(), self.listener.as_fd(), self.cue.0.as_fd()]
    }

    /// In the parent: does `prepare` while the child sets up what it can, lets the child go on, and
    /// waits for the agent. After a failure the child is gone.
    pub fn see_through(
        self,
        child: Pid,
        prepare: impl FnOnce() -> Result<(), Error>,
        explain: impl FnOnce(Failure) -> Error,
    ) -> Result<(Tether, Vec<String>), Error> {
        let Self { host_end, sandbox_end, listener, cue: (_cued, mut cue), tethered } = self;
        drop((sandbox_end, listener));
        let outcome = prepare().and_then(|()| {
            cue.write_all(b"!").step("cue the sandbox")?;
            Tether::follow(host_end, tethered).map_err(explain)
        });
        if outcome.is_err() {
            let _ = rustix::process::kill_process(child, Signal::KILL);
            let _ = rustix::process::waitpid(Some(child), WaitOptions::empty());
        }
        outcome
    }

    /// In the child: runs `confine`, which ends in [`Self::become_agent`], and reports its failure.
    pub fn in_child(&self, confine: impl FnOnce() -> Result<std::convert::Infallible, Failure>) -> i32 {
        let Err(failure) = detach().during("detach from the caller").and_then(|()| confine());
        report(&self.sandbox_end, failure)
    }

    /// In the child: waits until the parent has prepared its part.
    pub fn wait_for_parent(&self) -> Result<(), Failure> {
        (&self.cue.0).read_exact(&mut [0]).during("hear from the launcher")
    }

    pub fn warn(&self, warning: String) {
        let _ = frame::send(&self.sandbox_end, &Launch::Warning(warning));
    }

    /// In the child: keeps only `capabilities`, takes on the filters, and executes the agent.
    pub fn become_agent(
        &self,
        capabilities: CapabilitySet,
        bequest: Bequest<'_>,
    ) -> Result<std::convert::Infallible, Failure> {
        let own = [self.sandbox_end.as_fd(), self.listener.as_fd()];
        for fd in own
            .into_iter()
            .chain(bequest.cgroups.descriptors())
            .chain(bequest.leases.iter().copied())
            .chain(bequest.landlock)
        {
            rustix::io::fcntl_setfd(fd, FdFlags::empty()).during("pass a descriptor on")?;
        }
        let boot = Boot {
            door: Door::Listener(self.listener.as_raw_fd()),
            leases: bequest.leases.iter().map(AsRawFd::as_raw_fd).collect(),
            tethered: self.tethered,
            cgroup: bequest.cgroups.entry,
            gauges: bequest.cgroups.gauges,
            cgroup_namespace: bequest.contained,
            keepers: !(self.tethered && bequest.contained),
            root_capabilities: bequest.root_capabilities.bits(),
            user_capabilities: bequest.user_capabilities.bits(),
            groups: bequest.groups,
            landlock: bequest.landlock.map(|ruleset| ruleset.as_raw_fd()),
            seccomp: bequest.filter.map(|filter| filter.for_commands()).unwrap_or_default(),
            sudo: bequest.sudo.then(|| AGENT_INSIDE.into()),
        };
        frame::send(&self.host_end, &boot).during("brief the agent")?;
        frame::send(&self.sandbox_end, &Launch::Confined).during("answer the launcher")?;
        keep_only(capabilities).during("drop capabilities")?;
        thread::set_no_new_privs(true).during("set no_new_privs")?;
        if let Some(ruleset) = bequest.landlock {
            arenite_sys::filters::enter_landlock(ruleset).during("enter the Landlock domain")?;
        }
        let mut arguments = vec!["arenite-agent".to_owned(), self.sandbox_end.as_raw_fd().to_string()];
        if let Some(filter) = bequest.filter {
            arguments.extend(install_filter(filter).during("install the seccomp filter")?);
        }
        let arguments: Result<Vec<_>, _> = arguments.into_iter().map(CString::new).collect();
        let arguments = arguments.during("name a descriptor")?;
        Err(exec(Executable::Open(bequest.executable.as_fd()), &arguments, &[])).during("execute the agent")
    }
}

/// Returns the arguments that tell the agent to pace `fallocate`: the filter's listener, and the disk limit.
fn install_filter(mut filter: Policy) -> io::Result<Vec<String>> {
    if let Preallocation::Paced { disk_bytes } = filter.preallocation {
        if let Ok(listener) = arenite_sys::seccomp_notify::install_with_listener(&filter.for_agent()) {
            rustix::io::fcntl_setfd(&listener, FdFlags::empty())?;
            return Ok(vec![listener.into_raw_fd().to_string(), disk_bytes.to_string()]);
        }
        // A process can have only one listener, and a container manager around us may have taken it.
        filter.preallocation = Preallocation::Refused;
    }
    arenite_sys::filters::install_seccomp(&filter.for_agent())?;
    Ok(Vec::new())
}

/// What an agent is told that another program starts, and that is root and PID 1 where it wakes.
pub struct Briefing<'a> {
    pub spec: &'a Spec,
    pub user: &'a arenite_image::accounts::User,
    /// Its executable, inside.
    pub agent: &'a str,
    pub door: Door,
    pub gauges: Gauges,
    /// Those that `door` and `gauges` name.
    pub descriptors: Vec<BorrowedFd<'a>>,
    pub chores: Vec<Chore>,
    pub root_capabilities: CapabilitySet,
}

impl Briefing<'_> {
    /// The agent, and unless it does that job itself, one command's keeper.
    pub fn own_tasks(spec: &Spec) -> u64 {
        if matches!(spec.life, Life::Tethered) { 1 } else { 2 }
    }

    pub fn send(self, socket: &UnixStream) -> io::Result<()> {
        let tethered = matches!(self.spec.life, Life::Tethered);
        let boot = Boot {
            door: self.door,
            leases: Vec::new(),
            tethered,
            keepers: !tethered,
            cgroup: CgroupEntry::Join(Vec::new()),
            gauges: self.gauges,
            cgroup_namespace: false,
            root_capabilities: self.root_capabilities.bits(),
            user_capabilities: 0,
            groups: (self.user.uid, self.user.groups.clone()),
            landlock: None,
            seccomp: Vec::new(),
            sudo: self.spec.sudo.then(|| self.agent.into()),
        };
        let numbers = self.descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        arenite_sys::sockets::pass(socket.as_fd(), 0, &self.descriptors)?;
        frame::send(socket, &Arrival { numbers, chores: self.chores, boot })
    }
}

/// The host's end of the boot socket. A tethered sandbox ends when this is cut or dropped.
pub struct Tether {
    socket: UnixStream,
    /// Whether the agent has been heard from.
    ready: bool,
}

impl Tether {
    /// Waits for the agent, or on `native` only until nothing else is left to do. Also gives the warnings.
    pub(crate) fn follow(socket: UnixStream, until_confined: bool) -> Result<(Self, Vec<String>), Failure> {
        follow(&socket, until_confined).map(|(ready, warnings)| (Self { socket, ready }, warnings))
    }

    pub fn cut(&self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
    }

    /// A tethered launch returns while the agent is still starting. If the agent then does not
    /// answer, this says whether it failed to start, and why. Call it once.
    pub fn start_failure(&self) -> Option<Error> {
        let failure = (!self.ready).then(|| follow(&self.socket, false).err()).flatten();
        failure.map(|failure| Error::failed(failure.step, failure.cause))
    }
}

/// Tells the launcher of a failure, and gives the code to exit with.
pub fn report(socket: &UnixStream, Failure { step, cause }: Failure) -> i32 {
    let news = match cause.raw_os_error() {
        Some(errno) => Launch::Failed { step, errno },
        None => Launch::GaveUp { step, cause: cause.to_string() },
    };
    let _ = frame::send(socket, &news);
    1
}

/// As OCI runtimes know them, but for `CAP_`.
pub fn names(capabilities: CapabilitySet) -> impl Iterator<Item = &'static str> {
    capabilities.iter_names().map(|(name, _)| name)
}

fn follow(socket: &UnixStream, until_confined: bool) -> Result<(bool, Vec<String>), Failure> {
    socket.set_read_timeout(Some(LAUNCH_PATIENCE)).during("hear from the sandbox")?;
    let mut warnings = Vec::new();
    loop {
        match frame::receive(socket, frame::MAX_REPLY).during("hear from the sandbox")? {
            Launch::Warning(warning) => warnings.push(warning),
            Launch::Failed { step, errno } => {
                return Err(Failure { step, cause: io::Error::from_raw_os_error(errno) });
            }
            Launch::GaveUp { step, cause } => return Err(Failure { step, cause: io::Error::other(cause) }),
            Launch::Confined if !until_confined => {}
            news @ (Launch::Confined | Launch::Ready) => {
                return Ok((matches!(news, Launch::Ready), warnings));
            }
        }
    }
}

/// Leaves the caller's session, terminal and pipes.
fn detach() -> io::Result<()> {
    rustix::process::setsid()?;
    let nothing = OwnedFd::from(File::options().read(true).write(true).open("/dev/null")?);
    rustix::stdio::dup2_stdin(&nothing)?;
    rustix::stdio::dup2_stdout(&nothing)?;
    Ok(rustix::stdio::dup2_stderr(&nothing)?)
}

/// Ambient capabilities outlast `exec` whatever the agent's id is.
fn keep_only(wanted: CapabilitySet) -> io::Result<()> {
    let held = thread::capabilities(None)?.permitted;
    let kept = held & wanted;
    if held.contains(CapabilitySet::SETPCAP) {
        for surplus in
            (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit)).filter(|bit| !kept.contains(*bit))
        {
            match thread::remove_capability_from_bounding_set(surplus) {
                // Past the last capability that this kernel knows.
                Err(rustix::io::Errno::INVAL) => break,
                removed => removed?,
            }
        }
    }
    thread::set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable: kept })?;
    Ok(kept
        .iter()
        .try_for_each(|capability| thread::configure_capability_in_ambient_set(capability, true))?)
}
