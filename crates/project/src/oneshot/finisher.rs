//! A process that removes a run's sandbox after the run has returned.
//!
//! It is forked while the sandbox starts, and waits until the run lets go of it or dies. It shares the lock on the
//! scratch folder, so if it is killed too, the next run clears up.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use arenite_isolation::{Remains, remove_tree};
use arenite_sandbox::Scratch;
use arenite_sys::process::Fork;
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};

/// The kernel gives the machine's first PID namespace this fixed number.
const FIRST_PID_NAMESPACE: &str = "pid:[4026531836]";

/// Dropping it lets it do its work.
pub struct Finisher {
    pid: Pid,
    socket: UnixStream,
}

impl Finisher {
    /// The calling process must have one thread. `None` if the run has to clear up by itself.
    pub fn start(scratch: &Scratch, agent: Pid) -> Option<Self> {
        // A container may end with the run, and its first process may never reap what outlives the run.
        if fs::read_link("/proc/self/ns/pid").ok()?.as_os_str() != FIRST_PID_NAMESPACE {
            return None;
        }
        let remains = Remains::of(scratch.path(), agent).ok()?;
        let (socket, theirs) = UnixStream::pair().ok()?;
        let keep = [theirs.as_fd(), scratch.lock(), remains.descriptor()];
        let body = || i32::from(finish(&theirs, &remains, scratch).is_err());
        let pid = Fork { keep: &keep, ..Fork::default() }.run(body).ok()?;
        Some(Self { pid, socket })
    }

    /// Waits until it has let go of all that belongs to the run's caller. False if it has died.
    pub fn is_ready(&self) -> bool {
        let has_exited = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        (&self.socket).read_exact(&mut [0]).is_ok()
            && matches!(process::waitid(WaitId::Pid(self.pid), has_exited), Ok(None))
    }

    /// For a run that clears up by itself after all.
    pub fn dismiss(self) {
        let _ = process::kill_process(self.pid, Signal::KILL);
        let _ = process::waitpid(Some(self.pid), WaitOptions::empty());
    }
}

fn finish(mut run: &UnixStream, remains: &Remains, scratch: &Scratch) -> io::Result<()> {
    let _ = rustix::thread::set_name(c"arenite-finish");
    process::setsid()?;
    process::chdir("/")?;
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&nothing)?;
    rustix::stdio::dup2_stdout(&nothing)?;
    rustix::stdio::dup2_stderr(&nothing)?;
    // These end, one way or another, when the run's end of the socket closes.
    let _ = run.write_all(b"!");
    let _ = run.read_to_end(&mut Vec::new());
    remains.remove()?;
    remove_tree(scratch.path())
}
