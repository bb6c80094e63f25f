//! What runs as `sudo`: it stands in for the command, passing signals on and the exit code back.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use arenite_protocol::{Ids, frame};
use arenite_sys::signals::{self, SignalQueue};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Signal, getgid, getuid};

use super::request::{SudoRequest, address};

const PASSED_ON: [Signal; 7] =
    [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2, Signal::WINCH];

pub fn main() -> ExitCode {
    match ask_agent() {
        Ok(code) => return ExitCode::from(code),
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
            eprintln!("sudo: this sandbox was made without it");
        }
        Err(error) => eprintln!("sudo: the command was lost: {error}"),
    }
    ExitCode::FAILURE
}

fn ask_agent() -> io::Result<u8> {
    // Under `nohup`, or in a shell's background job, some are not for the command either.
    let forwarded: Vec<_> = PASSED_ON.into_iter().filter(|signal| !signals::is_ignored(*signal)).collect();
    let signals = SignalQueue::divert(&forwarded)?;
    let mut agent = UnixStream::connect_addr(&address()?)?;
    let open =
        |path| rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    let here = open(".").or_else(|_| open("/"))?;
    let descriptors =
        [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr(), here.as_fd()];
    arenite_sys::sockets::send_descriptors(agent.as_fd(), 0, &descriptors)?;
    let request = SudoRequest {
        arguments: std::env::args_os().skip(1).map(|word| word.into_vec().into()).collect(),
        env: std::env::vars_os()
            .map(|(name, value)| [name.into_vec(), value.into_vec()].join(&b'=').into())
            .collect(),
        caller: Ids { uid: getuid().as_raw(), gid: getgid().as_raw() },
    };
    frame::send(&agent, &request)?;
    loop {
        let mut waits = [PollFd::new(&agent, PollFlags::IN), PollFd::new(&signals, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut waits, None))?;
        if !waits[0].revents().is_empty() {
            let mut code = [0];
            agent.read_exact(&mut code)?;
            return Ok(code[0]);
        }
        while let Some(signal) = signals.take() {
            let _ = agent.write_all(&[signal.as_raw() as u8]);
        }
    }
}
