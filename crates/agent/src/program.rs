//! Turns a new process of the workload into a command's program.
//!
//! This is the one place that sets a command's start state.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use arenite_protocol::{ByteBuf, CommandSpec, StartStep, Stdio};
use arenite_sys::process::{Executable, exec};
use rustix::fs::Access;
use rustix::io::Errno;
use rustix::process::{self, Resource, Rlimit};

use crate::boot::SessionLeader;
use crate::workload::Workload;

pub type StartFailure = (StartStep, i32);

pub fn failure(step: StartStep, error: impl Into<io::Error>) -> StartFailure {
    (step, error.into().raw_os_error().unwrap_or(Errno::INVAL.raw_os_error()))
}

pub fn exec_program(
    spec: &CommandSpec,
    stdio: &[OwnedFd],
    workload: &Workload,
    entered: io::Result<()>,
) -> Result<std::convert::Infallible, StartFailure> {
    entered
        .and_then(|()| set_start_state(spec, stdio, workload.session_leader))
        .map_err(|error| failure(StartStep::Confine, error))?;
    process::chdir(spec.workdir.as_slice()).map_err(|error| failure(StartStep::Workdir, error))?;
    let invalid = failure(StartStep::Exec, Errno::INVAL);
    let strings = |list: &[ByteBuf]| -> Result<Vec<_>, _> {
        list.iter().map(|s| CString::new(s.to_vec()).or(Err(invalid))).collect()
    };
    let mut argv = strings(&spec.argv)?;
    let env = strings(&spec.env)?;
    let _code = crate::long_code::spill(&mut argv).map_err(|error| failure(StartStep::Exec, error))?;
    workload.disk.restrict(spec.stdio).map_err(|error| failure(StartStep::Confine, error))?;
    let program = spec.argv.first().ok_or(invalid)?;
    let mut last_failure = failure(StartStep::Exec, Errno::NOENT);
    for candidate in candidates(program, &spec.env) {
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

fn candidates(program: &[u8], env: &[ByteBuf]) -> Vec<CString> {
    if program.contains(&b'/') || program.is_empty() {
        return CString::new(program).into_iter().collect();
    }
    let path = env.iter().find_map(|entry| entry.strip_prefix(b"PATH=")).unwrap_or(b"/usr/bin:/bin");
    let within =
        |folder: &[u8]| CString::new([if folder.is_empty() { b"." } else { folder }, b"/", program].concat());
    path.split(|byte| *byte == b':').flat_map(within).collect()
}

fn is_text(path: &CString) -> bool {
    let mut start = [0; 128];
    let file = rustix::fs::open(path, rustix::fs::OFlags::CLOEXEC, rustix::fs::Mode::empty());
    file.and_then(|file| rustix::io::read(file, &mut start)).is_ok_and(|len| !start[..len].contains(&0))
}

fn set_start_state(spec: &CommandSpec, stdio: &[OwnedFd], session_leader: SessionLeader) -> io::Result<()> {
    let [stdin, stdout, stderr, side @ ..] = stdio else { return Err(Errno::BADF.into()) };

    // Only a session's leader can take a terminal.
    let has_terminal = matches!(spec.stdio, Stdio::Terminal(_));
    if has_terminal || session_leader == SessionLeader::Program {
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
    for (resource, wanted) in [(Resource::Nofile, 65_536), (Resource::Stack, 8 << 20)] {
        let maximum = process::getrlimit(resource).maximum;
        process::setrlimit(resource, Rlimit { current: Some(at_most(resource, wanted)), maximum })?;
    }
    // At exactly 1, and not at 0, the kernel also skips a host's piped core handler.
    let no_core = Some(at_most(Resource::Core, 1));
    process::setrlimit(Resource::Core, Rlimit { current: no_core, maximum: no_core })?;
    arenite_sys::signals::reset_all();
    Ok(())
}
