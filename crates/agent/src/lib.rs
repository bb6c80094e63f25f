//! The first process of every sandbox. It starts commands, owns their process trees and their
//! output, and touches files for the host.
//!
//! It has one thread and handles no signals but SIGCHLD and SIGIO, so a workload cannot stop it. Work that can
//! block (files, relays) is done by forked workers.

mod acceptor;
mod accounts;
mod boot;
mod checkpoint;
mod command;
mod commands;
mod connection;
mod disk;
mod event_loop;
mod files;
mod held_calls;
mod long_code;
mod meminfo;
mod network;
mod output_log;
mod outputs;
mod program;
mod python;
mod reader;
mod reaper;
mod relay;
mod search_path;
mod sockets;
mod stdin;
mod stdio;
mod sudo;
mod survey;
mod tree;
mod usage;
mod workload;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use arenite_protocol::{Launch, SAVE_PYTHON, frame};
use arenite_sys::signals::{self, SignalQueue};
use rustix::process::{self, DumpableBehavior, Resource, Rlimit, Signal};

use crate::acceptor::Acceptor;
use crate::boot::BootDescriptors;
use crate::event_loop::EventLoop;
use crate::meminfo::MeminfoFile;
use crate::sudo::Sudo;
use crate::workload::Workload;

pub fn main() -> ExitCode {
    if sudo::is_invoked() {
        return sudo::client::main();
    }
    if std::env::args_os().nth(1).is_some_and(|argument| argument == SAVE_PYTHON) {
        let Err(error) = python::save() else { return ExitCode::SUCCESS };
        eprintln!("{error}");
        return ExitCode::FAILURE;
    }
    let Some((descriptors, socket)) =
        std::env::args().nth(1).and_then(|argument| BootDescriptors::find(&argument).ok())
    else {
        eprintln!("this program is started by arenite, inside a sandbox");
        return ExitCode::from(2);
    };
    let is_forked = matches!(descriptors, BootDescriptors::Inherited);
    let (mut event_loop, tethered, _leases) = match start(descriptors, &socket) {
        Ok(booted) => booted,
        Err(error) => {
            let errno = error.raw_os_error().unwrap_or(0);
            let _ = frame::send(&socket, &Launch::Failed { step: "start the agent".into(), errno });
            return ExitCode::FAILURE;
        }
    };
    if frame::send(&socket, &Launch::Ready).is_err() {
        return ExitCode::FAILURE;
    }
    let tether = if tethered {
        Some(socket)
    } else {
        drop(socket);
        None
    };
    let outcome = event_loop.run(tether.as_ref());
    // The agent's own exit takes a while, as the mounts go with it. The host need not wait for that.
    if let Some(tether) = tether
        && is_forked
        && tree::empty_namespace()
    {
        let _ = frame::send(&tether, &Launch::WorkloadEnded);
    }
    tree::end_everything();
    // The listener closes last: to the host, an agent that refuses a connection has no work left and may be killed.
    drop(event_loop);
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Returns the loop, whether the sandbox is tethered, and the leases to hold.
fn start(
    mut descriptors: BootDescriptors,
    socket: &UnixStream,
) -> io::Result<(EventLoop, bool, Vec<OwnedFd>)> {
    let (boot, session_leader) = descriptors.receive_boot(socket)?;
    arenite_sys::memory::reuse_freed_chunks();
    // The agent's own id may be unmapped here, and then could not own a pipe. Where the only id is
    // not root, this fails and is not needed.
    let _ = arenite_sys::credentials::act_on_files_as(0, 0);
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    process::set_child_subreaper(Some(process::getpid()))?;
    rustix::thread::set_name(c"arenite-agent")?;
    let most = process::getrlimit(Resource::Nofile).maximum;
    process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    // The runtime's stack-overflow handlers would let a workload's SIGSEGV through to PID 1.
    signals::restore_default(Signal::SEGV);
    signals::restore_default(Signal::BUS);
    signals::ignore(Signal::PIPE);
    let signals = SignalQueue::divert(&[Signal::CHILD, Signal::IO])?;
    let acceptor = Acceptor::new(&boot.connections, &mut descriptors)?;
    let leases = boot.leases.iter().map(|lease| descriptors.take(*lease)).collect::<io::Result<_>>()?;
    let tethered = boot.tethered;
    let sudo = boot.sudo.as_deref().map(Sudo::offer).transpose()?;
    let mut meminfo = None;
    if let Some([file, limit]) = boot.meminfo {
        meminfo = Some(MeminfoFile::new(descriptors.take(file)?, descriptors.take(limit)?));
    }
    let workload = Workload::new(boot, session_leader, &mut descriptors)?;
    Ok((EventLoop::new(acceptor, sudo, signals, meminfo, workload)?, tethered, leases))
}
