//! Processes that launch sandboxes for a server, which has threads and so must not fork.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use arenite_isolation::{self as isolation, Facts, Spec};
use arenite_protocol::frame;
use arenite_sys::process::{Fork, reap};
use arenite_sys::signals::SignalQueue;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::Signal;
use tokio::sync::Semaphore;

use crate::Scratch;
use crate::error::{Context, ErrorKind, Result};
use crate::sync::lock;

type Answer = Result<Facts, isolation::Error>;

pub struct Launchers {
    idle: Mutex<Vec<UnixStream>>,
    turns: Semaphore,
    under_way: AtomicUsize,
}

impl Launchers {
    /// Forks the launchers, so it must run before any thread does. Each holds `lock` until it has
    /// finished its last launch, and clears `temporary` away if the server dies.
    pub fn start(lock: BorrowedFd<'_>, temporary: Option<&Scratch>) -> Result<Self> {
        let count = std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 8);
        let start_one = |_| {
            let (ours, theirs) = UnixStream::pair()?;
            let keep: Vec<_> =
                [theirs.as_fd(), lock].into_iter().chain(temporary.map(Scratch::lock)).collect();
            Fork { keep: &keep, ..Fork::default() }.run(|| {
                let _ = serve(&theirs);
                temporary.map_or(0, |scratch| crate::scratch::remove(scratch.path()).is_err().into())
            })?;
            Ok(ours)
        };
        let idle =
            (0..count).map(start_one).collect::<std::io::Result<_>>().step("start a launcher process")?;
        Ok(Self { idle: Mutex::new(idle), turns: Semaphore::new(count), under_way: 0.into() })
    }

    pub fn are_busy(&self) -> bool {
        self.under_way.load(Ordering::Relaxed) > 0
    }

    /// Must not be cancelled, or the sandbox would start with nobody to own it.
    pub async fn launch(&self, spec: &Spec) -> Result<Answer> {
        self.under_way.fetch_add(1, Ordering::Relaxed);
        let answer = self.ask_one(spec).await;
        self.under_way.fetch_sub(1, Ordering::Relaxed);
        answer
    }

    async fn ask_one(&self, spec: &Spec) -> Result<Answer> {
        let idle = || lock(&self.idle);
        let gone = || {
            ErrorKind::Internal.error("the server's launcher processes have been killed; restart the server")
        };
        loop {
            let turn = self.turns.acquire().await.map_err(|_| gone())?;
            let launcher = idle().pop().ok_or_else(gone)?;
            let ask = || {
                frame::send(&launcher, spec)
                    .and_then(|()| frame::receive::<Answer>(&launcher, frame::MAX_REPLY))
            };
            if let Ok(answer) = tokio::task::block_in_place(ask) {
                idle().push(launcher);
                return Ok(answer);
            }
            tracing::error!("a launcher process has died");
            tokio::task::block_in_place(|| isolation::reset(&spec.folder))
                .step("clear up after a failed start")?;
            // The last turn stays, so that later launches fail rather than wait.
            if self.turns.available_permits() > 0 {
                turn.forget();
            }
        }
    }
}

fn serve(server: &UnixStream) -> std::io::Result<()> {
    let _ = rustix::thread::set_name(c"arenite-launch");
    // Ctrl-C is for the server, which needs its launchers while it winds down.
    rustix::process::setsid()?;
    let nothing = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&nothing)?;
    rustix::stdio::dup2_stdout(&nothing)?;
    rustix::stdio::dup2_stderr(&nothing)?;
    let children = SignalQueue::divert(&[Signal::CHILD])?;
    loop {
        let mut waits = [PollFd::new(server, PollFlags::IN), PollFd::new(&children, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut waits, None))?;
        while children.take().is_some() || reap().is_some() {}
        if !waits[0].revents().is_empty() {
            let spec: Spec = frame::receive(server, frame::MAX_REQUEST)?;
            frame::send(server, &isolation::launch(&spec).map(|launched| launched.facts) as &Answer)?;
        }
    }
}
