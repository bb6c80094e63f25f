//! Turns a new process of the workload into a command's program.
//!
//! This is the one place that sets a command's start state.

use std::ffi::{CString, OsString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use arenite_protocol::{ByteBuf, ColdStart, CommandSpec, PythonStart, StartStep, Stdio};
use arenite_sys::process::{Executable, exec};
use rustix::fs::Access;
use rustix::io::Errno;
use rustix::process::{self, Resource, Rlimit};

use crate::boot::SessionLeader;
use crate::search_path;
use crate::workload::Workload;

pub type StartFailure = (StartStep, i32);

/// How a command's Python starts, if not as any other program.
pub enum MemoryStart {
    Warm(PythonStart),
    /// From the memory file of a saved context.
    Context(PathBuf),
}

pub fn failure(step: StartStep, error: impl Into<io::Error>) -> StartFailure {
    (step, error.into().raw_os_error().unwrap_or(Errno::INVAL.raw_os_error()))
}

pub fn exec_program(
    spec: &CommandSpec,
    python: Option<&MemoryStart>,
    stdio: &[OwnedFd],
    workload: &Workload,
    entered: io::Result<()>,
    report_cold_start: impl FnOnce(ColdStart),
) -> Result<std::convert::Infallible, StartFailure> {
    entered
        .and_then(|()| set_start_state(spec, stdio, workload))
        .map_err(|error| failure(StartStep::Confine, error))?;
    process::chdir(spec.workdir.as_slice()).map_err(|error| failure(StartStep::Workdir, error))?;
    let mut argv = c_strings(&spec.argv)?;
    let mut env = c_strings(&spec.env)?;
    let code = crate::long_code::spill(&mut argv).map_err(|error| failure(StartStep::Exec, error))?;
    workload.disk.restrict(spec.stdio).map_err(|error| failure(StartStep::Confine, error))?;
    if let Some(MemoryStart::Context(memory_file)) = python {
        let reason = crate::python::restore_context(memory_file, &argv, &env);
        report_cold_start(ColdStart { reason, is_stale: false });
        return Err(failure(StartStep::Exec, Errno::NOEXEC));
    } else if let Some(MemoryStart::Warm(python)) = python {
        let mut cold_env = env.clone();
        if python.hook.as_ref().is_some_and(|folder| folder.exists()) {
            cold_env = c_strings(&overlay(&spec.env, &python.hook_env))?;
        }
        if code.is_some() {
            report_cold_start(ColdStart { reason: "its code is too long".into(), is_stale: false });
        } else {
            report_cold_start(crate::python::exec_warm(python, &argv, &env, &cold_env));
        }
        env = cold_env;
    }
    let program = spec.argv.first().ok_or(failure(StartStep::Exec, Errno::INVAL))?;
    let path = spec.env.iter().find_map(|entry| entry.strip_prefix(b"PATH="));
    let mut last_failure = failure(StartStep::Exec, Errno::NOENT);
    for candidate in search_path::candidates(program, path) {
        let mut error = Errno::from_io_error(&exec(Executable::Path(&candidate), &argv, &env));
        if error == Some(Errno::NOEXEC) && is_text(&candidate) {
            // As `execvp` does, take a text file with no shebang for a shell script.
            let argv = [&[c"/bin/sh".into(), candidate.clone()], &argv[1..]].concat();
            error = Errno::from_io_error(&exec(Executable::Path(c"/bin/sh"), &argv, &env));
        }
        let exists = rustix::fs::access(&candidate, Access::EXISTS).is_ok();
        match error.unwrap_or(Errno::INVAL) {
            Errno::NOENT if exists => return Err(failure(StartStep::Interpreter, Errno::NOENT)),
            Errno::NOENT | Errno::NOTDIR => {}
            // A folder on PATH that cannot be searched says nothing about the program.
            Errno::ACCESS if !exists && !program.contains(&b'/') => {}
            Errno::ACCESS => last_failure = failure(StartStep::Exec, Errno::ACCESS),
            error => return Err(failure(StartStep::Exec, error)),
        }
    }
    Err(last_failure)
}

fn c_strings<T: AsRef<[u8]>>(list: &[T]) -> Result<Vec<CString>, StartFailure> {
    let strings = list.iter().map(|bytes| CString::new(bytes.as_ref()));
    strings.collect::<Result<_, _>>().or(Err(failure(StartStep::Exec, Errno::INVAL)))
}

fn overlay(env: &[ByteBuf], changes: &[(OsString, OsString)]) -> Vec<Vec<u8>> {
    let mut env: Vec<Vec<u8>> = env.iter().map(|entry| entry.to_vec()).collect();
    for (name, value) in changes {
        let start = [name.as_encoded_bytes(), b"="].concat();
        let entry = [&start, value.as_encoded_bytes()].concat();
        match env.iter_mut().find(|old| old.starts_with(&start)) {
            Some(old) => *old = entry,
            None => env.push(entry),
        }
    }
    env
}

fn is_text(path: &CString) -> bool {
    let mut start = [0; 128];
    let file = rustix::fs::open(path, rustix::fs::OFlags::CLOEXEC, rustix::fs::Mode::empty());
    file.and_then(|file| rustix::io::read(file, &mut start)).is_ok_and(|len| !start[..len].contains(&0))
}

fn set_start_state(spec: &CommandSpec, stdio: &[OwnedFd], workload: &Workload) -> io::Result<()> {
    let [stdin, stdout, stderr, side @ ..] = stdio else { return Err(Errno::BADF.into()) };

    // Only a session's leader can take a terminal.
    let has_terminal = matches!(spec.stdio, Stdio::Terminal(_));
    if has_terminal || workload.session_leader == SessionLeader::Program {
        process::setsid()?;
    } else {
        process::setpgid(None, None)?;
    }
    rustix::stdio::dup2_stdin(stdin)?;
    rustix::stdio::dup2_stdout(stdout)?;
    rustix::stdio::dup2_stderr(stderr)?;
    if let [side] = side {
        arenite_sys::descriptors::dup_as_fd_3(side.as_fd())?;
    }
    if has_terminal {
        process::ioctl_tiocsctty(stdin)?;
    }
    let at_most =
        |resource, wanted: u64| process::getrlimit(resource).maximum.map_or(wanted, |most| most.min(wanted));
    for (resource, wanted) in [(Resource::Nofile, 65_536), (Resource::Stack, workload.stack_bytes)] {
        let maximum = process::getrlimit(resource).maximum;
        process::setrlimit(resource, Rlimit { current: Some(at_most(resource, wanted)), maximum })?;
    }
    // At exactly 1, and not at 0, the kernel also skips a host's piped core handler.
    let no_core = Some(at_most(Resource::Core, 1));
    process::setrlimit(Resource::Core, Rlimit { current: no_core, maximum: no_core })?;
    arenite_sys::signals::reset_all();
    Ok(())
}
