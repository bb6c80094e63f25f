//! Saves a running interpreter, which stands still meanwhile.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use arenite_protocol::Ids;
use arenite_sys::trace::Tracee;
use rustix::process::{Pid, Signal};

use super::format::{Context, MATRIX_REGISTERS, RESOURCES};
use super::{descriptors, hold};
use crate::child::Child;
use crate::mapped_files::DELETED;
use crate::save::Draft;
use crate::{inputs, threads};

const ARCH_GET_XCOMP_PERM: u64 = 0x1022;

/// The interpreter goes on when this process exits.
pub struct HeldContext {
    /// What a restored copy will lack.
    pub lost: Vec<String>,
    pub user: Ids,
    /// How much [`Self::write`] writes.
    pub saved_bytes: u64,
    /// The memory files that have to lie beside the new one.
    pub earlier_files: Vec<PathBuf>,
    parent: Tracee,
    child: Child,
    unwritten: Option<(Draft, Context)>,
}

impl HeldContext {
    /// The interpreter has `patience` to answer. It may have been restored from a file in `memory_folders`.
    pub fn hold(pid: Pid, patience: Duration, memory_folders: &[PathBuf]) -> io::Result<Self> {
        let (parent, child, notes) = hold::hold(pid, patience)?;
        let child = Child::new(child)?;
        let mut lost = notes.lost;
        let mut names = Vec::new();
        for (id, name) in threads::others(pid)? {
            names.push(notes.thread_names.get(&id).cloned().unwrap_or(name));
        }
        let count = names.len();
        names.dedup();
        match count {
            0 => {}
            1 => lost.push(format!("the thread {}", names[0])),
            _ => lost.push(format!("{count} threads: {}", names.join(", "))),
        }

        let mut draft = Draft::default();
        let (open_files, lost_files) = descriptors::describe(&child, pid, &notes.streams, &mut draft)?;
        lost.extend(lost_files);
        draft.describe(&child, memory_folders)?;

        let executable = fs::read_link(child.path("exe"))?;
        if executable.to_string_lossy().ends_with(DELETED) {
            return Err(io::Error::other("its Python has been replaced since it started"));
        }
        let workdir = fs::read_link(child.path("cwd"))?;
        let has_workdir = workdir.is_dir();
        if !has_workdir {
            lost.push("its working folder, which had been deleted".into());
        }
        let user = Ids { uid: child.status("Uid", 10)? as u32, gid: child.status("Gid", 10)? as u32 };
        let context = Context {
            machine: inputs::machine(),
            executable: executable.into(),
            user,
            workdir: if has_workdir { Some(workdir.into()) } else { None },
            umask: child.status("Umask", 8)? as u32,
            limits: limits(&child)?,
            uses_matrix_registers: uses_matrix_registers(&child)?,
            open_files,
        };
        let (saved_bytes, earlier_files) = (draft.layout.saved_bytes, draft.earlier.clone());
        Ok(Self { lost, user, saved_bytes, earlier_files, parent, child, unwritten: Some((draft, context)) })
    }

    /// Writes the saved pages, and returns the rest of the file. This works only once.
    pub fn write(&mut self, output: &mut impl Write) -> io::Result<Vec<u8>> {
        let (draft, context) = self.unwritten.take().ok_or(io::ErrorKind::InvalidInput)?;
        draft.write(&self.child, context, output)
    }

    /// From now on, the interpreter is killed when this process exits. None of its handlers runs.
    pub fn end_with_this_process(&self) -> io::Result<()> {
        self.parent.end_with_tracer()
    }

    pub fn release(self) -> io::Result<()> {
        let _ = rustix::process::kill_process(self.child.tracee.pid(), Signal::KILL);
        self.parent.detach()
    }
}

fn limits(child: &Child) -> io::Result<Vec<[u64; 2]>> {
    let mut limits = Vec::new();
    for resource in RESOURCES {
        child.call(libc::SYS_getrlimit, [resource as u64, child.scratch(), 0, 0])?;
        limits.push(child.read_words(child.scratch())?);
    }
    Ok(limits)
}

fn uses_matrix_registers(child: &Child) -> io::Result<bool> {
    // A kernel that lacks the call gives them to nobody.
    if child.call(libc::SYS_arch_prctl, [ARCH_GET_XCOMP_PERM, child.scratch(), 0, 0]).is_err() {
        return Ok(false);
    }
    let [features] = child.read_words(child.scratch())?;
    Ok(features >> MATRIX_REGISTERS & 1 == 1)
}
