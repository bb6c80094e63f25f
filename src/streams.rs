//! This process's own stdin, stdout and stderr. They may be anything, and may block, so threads
//! serve them and the runtime stays free for signals.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::time::Duration;

use arenite_sandbox::{CHUNK, Stream};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FileType, fstat};
use rustix::io::Errno;
use rustix::process::Signal;
use rustix::stdio::{stderr, stdin, stdout};
use tokio::sync::mpsc;

/// Prints one of Arenite's own messages. Names in it may come from a sandbox, so it stays one line
/// and cannot steer the terminal.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("arenite: {}\n", printable(&message.to_string())).as_bytes());
}

pub fn warn(message: impl Display) {
    say(format_args!("warning: {message}"));
}

pub fn printable(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if character.is_control() {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Prints a result. A reader that has gone away is not an error.
pub fn print(text: impl Display) -> io::Result<()> {
    match write_all(stdout(), format!("{text}\n").as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// Whether both outputs go to one place, where their order shows.
pub fn stdout_is_stderr() -> bool {
    let (Ok(out), Ok(err)) = (fstat(stdout()), fstat(stderr())) else { return false };
    out.st_dev == err.st_dev && out.st_ino == err.st_ino
}

pub fn stdin_is_null() -> bool {
    let Ok(stat) = fstat(stdin()) else { return true };
    FileType::from_raw_mode(stat.st_mode).is_char_device() && stat.st_rdev == rustix::fs::makedev(1, 3)
}

/// Reads stdin, a little ahead of the receiver, until it ends.
pub fn read_stdin() -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel(1);
    // A background job that reads its terminal would otherwise be stopped, whether or not the
    // program wants input.
    arenite_sys::signals::ignore(Signal::TTIN);
    std::thread::spawn(move || {
        let mut buffer = vec![0; CHUNK];
        loop {
            match rustix::io::read(stdin(), &mut buffer) {
                Ok(len @ 1..) if sender.blocking_send(buffer[..len].to_vec()).is_ok() => {}
                Err(Errno::AGAIN | Errno::INTR) => wait_for(stdin(), PollFlags::IN),
                Err(Errno::IO) if rustix::termios::isatty(stdin()) => {
                    std::thread::sleep(Duration::from_millis(100))
                }
                _ => break,
            }
        }
    });
    receiver
}

/// Passes a program's output on to the matching stream of ours.
pub async fn pass_on(stream: Stream, bytes: Vec<u8>) -> io::Result<()> {
    tokio::task::spawn_blocking(move || write(stream, &bytes)).await?
}

pub fn write(stream: Stream, bytes: &[u8]) -> io::Result<()> {
    write_all(if stream == Stream::Stderr { stderr() } else { stdout() }, bytes)
}

fn write_all(target: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(target, bytes) {
            Ok(len) => bytes = &bytes[len..],
            // Another process may have made a shared stream non-blocking.
            Err(Errno::AGAIN | Errno::INTR) => wait_for(target, PollFlags::OUT),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn wait_for(fd: BorrowedFd<'_>, readiness: PollFlags) {
    let _ = poll(&mut [PollFd::new(&fd, readiness)], None);
}
