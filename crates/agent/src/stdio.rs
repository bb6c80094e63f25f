//! The pipes or the terminal that a command is started on.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use arenite_protocol::{Ids, Stdio, Stream, TerminalSize};
use rustix::fs::{MemfdFlags, Mode, OFlags, SealFlags};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Gid, Uid};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, InputModes, OptionalActions, Winsize};

/// The agent's side. What it reads and writes is non-blocking.
#[derive(Default)]
pub struct OurEnds {
    pub stdin: Option<OwnedFd>,
    pub terminal_peer: Option<OwnedFd>,
    pub outputs: Vec<(Stream, OwnedFd)>,
}

/// Input that is all there before its command starts. The agent holds it, so it counts against none of the limits.
#[derive(Default)]
pub struct StdinFile(Option<File>);

impl StdinFile {
    pub fn add(&mut self, bytes: &[u8]) -> io::Result<()> {
        let file = match self.0.take() {
            Some(file) => file,
            None => {
                rustix::fs::memfd_create(c"stdin", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?.into()
            }
        };
        self.0.insert(file).write_all(bytes)
    }

    /// Ready to be read, and closed to changes.
    pub fn finish(self) -> io::Result<Option<OwnedFd>> {
        let Some(mut file) = self.0 else { return Ok(None) };
        file.rewind()?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE)?;
        Ok(Some(file.into()))
    }
}

/// Opens our ends, and the command's descriptors, from 0 up.
pub fn open(kind: Stdio, user: Ids) -> io::Result<(OurEnds, Vec<OwnedFd>)> {
    let mut ours = OurEnds::default();
    let theirs = match kind {
        Stdio::Pipes { stdin, merged } => {
            let input = if stdin {
                let (read, write) = pipe_of(user)?;
                ours.stdin = Some(write);
                read
            } else {
                rustix::fs::open(c"/dev/null", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?
            };
            let mut output = |stream| {
                let (read, write) = pipe_of(user)?;
                ours.outputs.push((stream, read));
                io::Result::Ok(write)
            };
            let stdout = output(Stream::Stdout)?;
            let stderr = if merged { stdout.try_clone()? } else { output(Stream::Stderr)? };
            vec![input, stdout, stderr]
        }
        Stdio::Driven => {
            let (pipes, mut theirs) = open(Stdio::Pipes { stdin: false, merged: false }, user)?;
            let (near, far) = UnixStream::pair()?;
            ours = OurEnds { stdin: Some(near.try_clone()?.into()), ..pipes };
            ours.outputs.push((Stream::Side, near.into()));
            theirs.push(far.into());
            theirs
        }
        Stdio::Terminal(size) => {
            let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
            let master = pty::openpt(flags)?;
            pty::unlockpt(&master)?;
            let terminal = match pty::ioctl_tiocgptpeer(&master, flags) {
                Err(Errno::NOTTY) => {
                    rustix::fs::open(pty::ptsname(&master, [])?, flags.into(), Mode::empty())?
                }
                peer => peer?,
            };
            chown(&terminal, user)?;
            let mut modes = termios::tcgetattr(&terminal)?;
            modes.input_modes |= InputModes::IUTF8;
            termios::tcsetattr(&terminal, OptionalActions::Now, &modes)?;
            resize(&master, size)?;
            ours.stdin = Some(master.try_clone()?);
            ours.terminal_peer = Some(terminal.try_clone()?);
            ours.outputs.push((Stream::Terminal, master));
            vec![terminal.try_clone()?, terminal.try_clone()?, terminal]
        }
    };
    for end in ours.stdin.iter().chain(ours.outputs.iter().map(|(_, end)| end)) {
        rustix::io::ioctl_fionbio(end, true)?;
    }
    Ok((ours, theirs))
}

/// The user must own its ends, or it could not open /dev/stdout.
fn chown(end: &OwnedFd, user: Ids) -> Result<(), Errno> {
    rustix::fs::fchown(end, Some(Uid::from_raw_unchecked(user.uid)), Some(Gid::from_raw_unchecked(user.gid)))
}

fn pipe_of(user: Ids) -> Result<(OwnedFd, OwnedFd), Errno> {
    let pipe = pipe_with(PipeFlags::CLOEXEC)?;
    match chown(&pipe.0, user) {
        // Some kernels leave a pipe with whoever made it.
        Err(Errno::PERM) if rustix::process::geteuid().is_root() => {
            rustix::thread::set_thread_res_uid(None, Uid::from_raw_unchecked(user.uid), None)?;
            let pipe = pipe_with(PipeFlags::CLOEXEC);
            rustix::thread::set_thread_res_uid(None, Uid::ROOT, None).and(pipe)
        }
        Err(error) => Err(error),
        Ok(()) => Ok(pipe),
    }
}

pub fn resize(master: &OwnedFd, size: TerminalSize) -> io::Result<()> {
    let size = Winsize { ws_col: size.columns, ws_row: size.rows, ws_xpixel: 0, ws_ypixel: 0 };
    Ok(termios::tcsetwinsize(master, size)?)
}
