//! The pipes or the terminal that a command is started on.

use std::io;
use std::os::fd::OwnedFd;

use arenite_protocol::{Ids, Stdio, Stream, TerminalSize};
use rustix::fs::{Mode, OFlags};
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

/// Opens our ends, and the command's descriptors 0, 1 and 2.
pub fn open(kind: Stdio, user: Ids) -> io::Result<(OurEnds, [OwnedFd; 3])> {
    let mut ours = OurEnds::default();
    // The user must own these, or it could not open /dev/stdout.
    let give = |end: OwnedFd| -> io::Result<OwnedFd> {
        rustix::fs::fchown(
            &end,
            Some(Uid::from_raw_unchecked(user.uid)),
            Some(Gid::from_raw_unchecked(user.gid)),
        )?;
        Ok(end)
    };
    let theirs = match kind {
        Stdio::Pipes { stdin, merged } => {
            let input = if stdin {
                let (read, write) = pipe_with(PipeFlags::CLOEXEC)?;
                ours.stdin = Some(write);
                give(read)?
            } else {
                rustix::fs::open(c"/dev/null", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?
            };
            let mut output = |stream| {
                let (read, write) = pipe_with(PipeFlags::CLOEXEC)?;
                ours.outputs.push((stream, read));
                give(write)
            };
            let stdout = output(Stream::Stdout)?;
            let stderr = if merged { stdout.try_clone()? } else { output(Stream::Stderr)? };
            [input, stdout, stderr]
        }
        Stdio::Terminal(size) => {
            let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
            let master = pty::openpt(flags)?;
            pty::unlockpt(&master)?;
            let terminal = give(pty::ioctl_tiocgptpeer(&master, flags)?)?;
            let mut modes = termios::tcgetattr(&terminal)?;
            modes.input_modes |= InputModes::IUTF8;
            termios::tcsetattr(&terminal, OptionalActions::Now, &modes)?;
            resize(&master, size)?;
            ours.stdin = Some(master.try_clone()?);
            ours.terminal_peer = Some(terminal.try_clone()?);
            ours.outputs.push((Stream::Terminal, master));
            [terminal.try_clone()?, terminal.try_clone()?, terminal]
        }
    };
    for end in ours.stdin.iter().chain(ours.outputs.iter().map(|(_, end)| end)) {
        rustix::io::ioctl_fionbio(end, true)?;
    }
    Ok((ours, theirs))
}

pub fn resize(master: &OwnedFd, size: TerminalSize) -> io::Result<()> {
    let size = Winsize { ws_col: size.columns, ws_row: size.rows, ws_xpixel: 0, ws_ypixel: 0 };
    Ok(termios::tcsetwinsize(master, size)?)
}
