//! Asks a running interpreter to fork, and stops it there.
//!
//! It gets SIGURG until it answers. It does so by calling `access` on a path that begins with `arenite:`, and that
//! call succeeds only while it is being traced.
//!
//! | Then | Meaning |
//! |---|---|
//! | `heard` | It is getting ready |
//! | `stream:NUMBER:INODE` | That pipe or socket is what it was given as this descriptor |
//! | `thread:ID:NAME` | What it calls that thread |
//! | `lost:WHAT` | A copy will lack this |
//! | `refuse:WHY` | It cannot be saved |
//! | `save` | The child of its next fork is to be saved |
//!
//! After `save`, its `getppid` returns zero if none of its other threads is running. Python keeps its lock during that call.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use arenite_sys::signals::SignalQueue;
use arenite_sys::trace::{Registers, Stop, Tracee};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal};

use crate::threads;

/// A signal that comes just before it begins to wait for input is not handled until the next.
const ASK_AGAIN: Duration = Duration::from_millis(100);

/// From its answer to its fork. Libraries run their fork handlers meanwhile.
const TIME_TO_FORK: Duration = Duration::from_secs(20);

const LONGEST_NOTE: usize = 512;

#[derive(Default)]
pub struct Notes {
    /// By their inodes.
    pub streams: BTreeMap<u64, RawFd>,
    pub thread_names: BTreeMap<String, String>,
    pub lost: Vec<String>,
    has_answered: bool,
    is_about_to_fork: bool,
}

/// Returns the interpreter and its child, both stopped. It has `patience` to answer.
pub fn hold(pid: Pid, patience: Duration) -> io::Result<(Tracee, Tracee, Notes)> {
    let stops = SignalQueue::divert(&[Signal::CHILD])?;
    let parent = Tracee::seize(pid)
        .map_err(|cause| io::Error::other(format!("its interpreter cannot be traced ({})", cause.kind())))?;
    let mut notes = Notes::default();
    let began = Instant::now();
    let mut ask_at = began;
    loop {
        if notes.has_answered {
            if began.elapsed() > patience + TIME_TO_FORK {
                return Err(io::Error::other("a library's fork handler did not return"));
            }
        } else if began.elapsed() > patience {
            return Err(io::Error::other("its interpreter was busy in one long call"));
        } else if Instant::now() >= ask_at {
            parent.signal(libc::SIGURG)?;
            ask_at = Instant::now() + ASK_AGAIN;
        }
        let Some(stop) = parent.try_wait()? else {
            let _ =
                poll(&mut [PollFd::new(&stops, PollFlags::IN)], Timespec::try_from(ASK_AGAIN).ok().as_ref());
            while stops.take().is_some() {}
            continue;
        };
        let mut signal = 0;
        match stop {
            Stop::Signal(number) => signal = number,
            Stop::SystemCall => take_any_note(&parent, &mut notes)?,
            Stop::Forked(child) if notes.is_about_to_fork => {
                let child = Tracee::adopt(child)?;
                child.end_with_tracer()?;
                return Ok((parent, child, notes));
            }
            Stop::Forked(child) => Tracee::adopt(child)?.detach()?,
            Stop::Halted(libc::SIGTRAP) => {}
            Stop::Halted(_) => return Err(io::Error::other("a signal has stopped its interpreter")),
            Stop::Executed | Stop::Exited => return Err(io::Error::other("its interpreter has ended")),
        }
        parent.proceed(signal)?;
    }
}

fn take_any_note(parent: &Tracee, notes: &mut Notes) -> io::Result<()> {
    let registers = parent.registers()?;
    let is_entering = registers.rax as i64 == -i64::from(libc::ENOSYS);
    if is_entering {
        return Ok(());
    }
    if registers.orig_rax == libc::SYS_getppid as u64 && notes.is_about_to_fork {
        if threads::is_any_other_running(parent.pid())? {
            std::thread::sleep(Duration::from_millis(1));
            return Ok(());
        }
        return parent.set_registers(&Registers { rax: 0, ..registers });
    }
    if registers.orig_rax != libc::SYS_access as u64 {
        return Ok(());
    }
    let mut path = [0; LONGEST_NOTE];
    // What cannot be read is no note.
    let _ = parent.read_memory(registers.rdi, &mut path);
    let path = String::from_utf8_lossy(path.split(|byte| *byte == 0).next().unwrap_or_default());
    let Some(note) = path.strip_prefix("arenite:") else { return Ok(()) };
    notes.has_answered = true;
    let (kind, text) = note.split_once(':').unwrap_or((note, ""));
    let (first, second) = text.split_once(':').unwrap_or_default();
    match kind {
        "stream" => {
            if let (Ok(number), Ok(inode)) = (first.parse(), second.parse()) {
                notes.streams.insert(inode, number);
            }
        }
        "thread" => drop(notes.thread_names.insert(first.into(), second.into())),
        "lost" => notes.lost.push(text.into()),
        "refuse" => return Err(io::Error::other(text)),
        "save" => notes.is_about_to_fork = true,
        _ => {}
    }
    parent.set_registers(&Registers { rax: 0, ..registers })
}
