//! Processes that launch sandboxes for a server, which has threads and so must not fork. One that has been
//! killed or stopped is replaced when it is next needed.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use arenite_common::{Context, ErrorKind, Result, lock};
use arenite_isolation::{self as isolation, Facts};
use arenite_protocol::frame;
use arenite_sys::process::reap;
use arenite_sys::signals::SignalQueue;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, waitid};
use tokio::sync::Semaphore;
use tokio::task::block_in_place;

use crate::launch::launch;
use crate::scratch::Scratch;
use crate::spec::{Place, SandboxSpec};

/// When this executable is started under this name, it must call [`main`] and nothing else.
pub const NAME: &str = "arenite-launch";

/// How many launchers one launch tries, if they die.
const ATTEMPTS: usize = 3;

struct Launcher {
    process: Child,
    socket: UnixStream,
}

impl Launcher {
    fn is_alive(&self) -> bool {
        let ended = WaitIdOptions::EXITED | WaitIdOptions::STOPPED;
        let peek = WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        matches!(waitid(WaitId::Pid(Pid::from_child(&self.process)), ended | peek), Ok(None))
    }

    fn launch(&self, spec: &SandboxSpec, place: &Place) -> io::Result<Result<Facts>> {
        frame::send(&self.socket, &(spec, place))?;
        frame::receive(&self.socket, frame::MAX_REPLY)
    }

    fn discard(mut self) {
        tracing::warn!("a launcher process has died, and is replaced");
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub struct Launchers {
    /// The lock of the folder that has the sandboxes, which each holds until it has finished its last launch.
    lock: OwnedFd,
    /// A temporary server's folder and its lock. The launchers clear it away if the server dies.
    temporary: Option<(PathBuf, OwnedFd)>,
    idle: Mutex<Vec<Launcher>>,
    permits: Semaphore,
    /// How many launchers are started at once. A launch often waits for the kernel, so there may be twice as many.
    cores: usize,
}

impl Launchers {
    pub fn start(data_lock: BorrowedFd<'_>, temporary: Option<&Scratch>) -> io::Result<Self> {
        let cores = std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 8);
        let temporary = match temporary {
            Some(scratch) => Some((scratch.path().into(), scratch.lock().try_clone_to_owned()?)),
            None => None,
        };
        let launchers = Self {
            lock: data_lock.try_clone_to_owned()?,
            temporary,
            idle: Mutex::default(),
            permits: Semaphore::new(2 * cores),
            cores,
        };
        for _ in 0..cores {
            lock(&launchers.idle).push(launchers.spawn()?);
        }
        Ok(launchers)
    }

    /// The socket and the locks travel as the standard streams.
    fn spawn(&self) -> io::Result<Launcher> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0(NAME).stdin(OwnedFd::from(theirs)).stdout(self.lock.try_clone()?);
        match &self.temporary {
            Some((folder, lock)) => command.arg(folder).stderr(lock.try_clone()?),
            None => command.stderr(Stdio::null()),
        };
        Ok(Launcher { process: command.spawn()?, socket })
    }

    /// The caller has a permit.
    fn take(&self) -> Result<Launcher> {
        loop {
            let Some(launcher) = lock(&self.idle).pop() else {
                return self.spawn().step("start a launcher process");
            };
            if launcher.is_alive() {
                return Ok(launcher);
            }
            launcher.discard();
        }
    }

    /// Fails if no launcher works and none can be started.
    pub fn check(&self) -> Result<()> {
        // Without a free permit, all are busy.
        if let Ok(_permit) = self.permits.try_acquire() {
            let launcher = block_in_place(|| self.take())?;
            lock(&self.idle).push(launcher);
        }
        Ok(())
    }

    /// How many launches it takes to keep the machine busy.
    pub fn cores(&self) -> usize {
        self.cores
    }

    pub fn are_busy(&self) -> bool {
        self.permits.available_permits() <= self.cores
    }

    /// Once the launch has begun, dropping this does not interrupt it.
    pub(crate) async fn launch(&self, spec: &SandboxSpec, place: &Place) -> Result<Facts> {
        let _permit = self.permits.acquire().await;
        block_in_place(|| self.launch_with_retries(spec, place))
    }

    fn launch_with_retries(&self, spec: &SandboxSpec, place: &Place) -> Result<Facts> {
        for _ in 0..ATTEMPTS {
            let launcher = self.take()?;
            if let Ok(answer) = launcher.launch(spec, place) {
                lock(&self.idle).push(launcher);
                return answer;
            }
            launcher.discard();
            isolation::reset(&place.folder).step("clear up after a failed start")?;
        }
        Err(ErrorKind::Internal.error("cannot start the sandbox: the server's launcher processes keep dying"))
    }
}

/// The entry point of a launcher process.
pub fn main() -> io::Result<()> {
    let _ = rustix::thread::set_name(c"arenite-launch");
    // Ctrl-C is for the server, which needs its launchers while it shuts down.
    rustix::process::setsid()?;
    let server = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let _locks = [io::stdout().as_fd().try_clone_to_owned()?, io::stderr().as_fd().try_clone_to_owned()?];
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    // It ends when the server has gone.
    let _ = serve(&server);
    match std::env::args_os().nth(1) {
        Some(temporary) => crate::scratch::remove(temporary.as_ref()),
        None => Ok(()),
    }
}

fn serve(server: &UnixStream) -> io::Result<()> {
    let children = SignalQueue::divert(&[Signal::CHILD])?;
    loop {
        let mut waits = [PollFd::new(server, PollFlags::IN), PollFd::new(&children, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut waits, None))?;
        while children.take().is_some() {}
        while reap().is_some() {}
        if !waits[0].revents().is_empty() {
            // The spec may have a large repository's index in it.
            let (spec, place): (SandboxSpec, Place) = frame::receive(server, usize::MAX)?;
            let answer: Result<Facts> = launch(&spec, &place).map(|launched| launched.facts);
            frame::send(server, &answer)?;
        }
    }
}
