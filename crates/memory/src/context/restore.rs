//! Replaces this process with a saved context.

use std::convert::Infallible;
use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::Mode;
use rustix::process;

use super::format::{Context, MATRIX_REGISTERS, RESOURCES};
use super::reopen::reopen;
use crate::inputs;
use crate::plan::Call;
use crate::restore::{MemoryFile, Restore, cannot_open};

const ARCH_REQ_XCOMP_PERM: u64 = 0x1023;

/// `argv` and `env` are only what `/proc` will show. If a step fails after this process has been replaced, it exits.
pub fn restore(path: &Path, argv: &[CString], env: &[CString]) -> io::Result<Infallible> {
    let file =
        MemoryFile::<Context>::open(path).map_err(|_| io::Error::other("its memory file cannot be read"))?;
    let context = &file.manifest.details;
    if context.machine != inputs::machine() {
        return Err(io::Error::other("the processor or the kernel has changed"));
    }
    if (context.user.uid, context.user.gid) != (process::getuid().as_raw(), process::getgid().as_raw()) {
        return Err(io::Error::other(format!("it ran as another user, with the id {}", context.user.uid)));
    }
    if let Some(workdir) = &context.workdir {
        std::env::set_current_dir(workdir).map_err(|cause| cannot_open(workdir.as_ref(), cause))?;
    }
    let unnamed_files = file.make_unnamed_files()?;
    let mut reopened = reopen(&context.open_files, &unnamed_files)?;
    process::umask(Mode::from_raw_mode(context.umask));

    let mut last_calls = std::mem::take(&mut reopened.finishing);
    if context.uses_matrix_registers {
        last_calls.push(Call::new(libc::SYS_arch_prctl, &[ARCH_REQ_XCOMP_PERM, MATRIX_REGISTERS]));
    }
    for (resource, limits) in RESOURCES.into_iter().zip(&context.limits) {
        let most = process::getrlimit(resource).maximum.unwrap_or(u64::MAX);
        let data = limits.map(|limit| limit.min(most).to_ne_bytes()).concat();
        last_calls.push(Call { data, ..Call::new(libc::SYS_setrlimit, &[resource as u64]) });
    }
    let executable = CString::new(context.executable.as_bytes())?;
    file.exec(Restore {
        executable: &executable,
        argv,
        env,
        cold_env: None,
        first_own_descriptor: reopened.first_free_descriptor,
        before_closing: &reopened.placing,
        after_closing: &last_calls,
        unnamed_files: &unnamed_files,
    })
}
