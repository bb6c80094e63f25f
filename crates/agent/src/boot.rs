//! How the agent gets its configuration and its descriptors, and does the set-up that a back end has left to it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use arenite_protocol::{Boot, ExternalBoot, Ids, Launch, SetupStep, frame};
use arenite_sys::descriptors::inherit;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{self, Resource, Rlimit};
use rustix::thread::{self, CpuSet};

/// Who leads the session of a command that has no terminal.
#[derive(Clone, Copy, PartialEq)]
pub enum SessionLeader {
    Program,
    /// The program leads only its process group. [`SetupStep::AvoidOrphanedGroups`] says why.
    Parent,
}

/// The descriptors that a [`Boot`] names.
pub enum BootDescriptors {
    Inherited,
    Received(BTreeMap<RawFd, OwnedFd>),
}

impl BootDescriptors {
    /// Finds the boot socket by the agent's argument.
    pub fn find(argument: &str) -> io::Result<(Self, UnixStream)> {
        let socket = match argument.parse() {
            Ok(number) => return Ok((Self::Inherited, inherit(number)?.into())),
            _ if argument == "-" => io::stdin().as_fd().try_clone_to_owned()?.into(),
            _ => UnixStream::connect(argument)?,
        };
        // It may be the link.
        let stdout = (rustix::stdio::raw_stdout(), io::stdout().as_fd().try_clone_to_owned()?);
        // Every child keeps these three.
        let nothing = File::options().read(true).write(true).open("/dev/null")?;
        rustix::stdio::dup2_stdin(&nothing)?;
        rustix::stdio::dup2_stdout(&nothing)?;
        rustix::stdio::dup2_stderr(&nothing)?;
        Ok((Self::Received(BTreeMap::from([stdout])), socket))
    }

    /// Also carries out any set-up steps that come with it.
    pub fn receive_boot(&mut self, socket: &UnixStream) -> io::Result<(Boot, SessionLeader)> {
        let Self::Received(received) = self else {
            return Ok((frame::receive(socket, frame::MAX_REQUEST)?, SessionLeader::Program));
        };
        let (_, descriptors) = arenite_sys::sockets::receive_descriptors(socket.as_fd())?;
        let ExternalBoot { numbers, setup_steps, boot } = frame::receive(socket, frame::MAX_REQUEST)?;
        received.extend(numbers.into_iter().zip(descriptors));
        process::umask(Mode::from_raw_mode(0o022));
        let mut protected = ProtectedPaths(Vec::new());
        let mut session_leader = SessionLeader::Program;
        for step in setup_steps {
            carry_out(step, socket, &mut protected, &mut session_leader)?;
        }
        Ok((boot, session_leader))
    }

    pub fn take(&mut self, number: RawFd) -> io::Result<OwnedFd> {
        match self {
            Self::Inherited => inherit(number),
            Self::Received(received) => Ok(received.remove(&number).ok_or(Errno::BADF)?),
        }
    }
}

struct ProtectedPaths(Vec<PathBuf>);

impl ProtectedPaths {
    /// Whether `path`, or the folder in which it would be made, lies there.
    fn has(&self, path: &Path) -> bool {
        let real = path.ancestors().find_map(|path| path.canonicalize().ok()).unwrap_or_default();
        self.0.iter().any(|protected| real.starts_with(protected))
    }
}

fn carry_out(
    step: SetupStep,
    host: &UnixStream,
    protected: &mut ProtectedPaths,
    session_leader: &mut SessionLeader,
) -> io::Result<()> {
    match step {
        SetupStep::Protect(paths) => {
            protected.0.extend(paths.iter().flat_map(|path| path.canonicalize()));
            Ok(())
        }
        SetupStep::EnsureFolder { path, .. } | SetupStep::Append { path, .. } if protected.has(&path) => {
            Ok(())
        }
        // Where an image has a broken link, only the commands that need that folder should fail.
        SetupStep::EnsureFolder { path, owner, take_from } => {
            ensure_folder(&path, owner, take_from).or(Ok(()))
        }
        SetupStep::Append { path, text } => {
            if let Some(parent) = path.parent() {
                fs::create_dir_all(parent)?;
            }
            let non_blocking = OFlags::NONBLOCK.bits() as i32;
            // Making a file follows no link that leads nowhere yet.
            let mut file = File::options()
                .create_new(!path.exists())
                .read(true)
                .append(true)
                .custom_flags(non_blocking)
                .open(path)?;
            arenite_protocol::append_account(&mut file, &text)
        }
        SetupStep::RestoreOwnerAccess(path) => {
            fs::set_permissions(&path, fs::Permissions::from_mode(path.metadata()?.mode() | 0o700))
        }
        SetupStep::Remove(path) => fs::remove_file(path).or(Ok(())),
        SetupStep::WarnUnlessStatWorks(warning) => match rustix::fs::statat(CWD, c"/", AtFlags::NO_AUTOMOUNT)
        {
            Ok(_) => Ok(()),
            Err(_) => frame::send(host, &Launch::Warning(warning)),
        },
        SetupStep::PinCores { cores } => {
            let mut set = CpuSet::new();
            for core in cores {
                set.set(core);
            }
            // The sandbox may have been given other cores than its launcher has.
            thread::sched_setaffinity(None, &set).or(Ok(()))
        }
        SetupStep::LimitTasks(most) => {
            Ok(process::setrlimit(Resource::Nproc, Rlimit { current: Some(most), maximum: Some(most) })?)
        }
        SetupStep::AvoidOrphanedGroups => {
            *session_leader = SessionLeader::Parent;
            Ok(())
        }
        SetupStep::Seccomp(program) => {
            thread::set_no_new_privs(true)?;
            arenite_sys::filters::install_seccomp(&program)
        }
    }
}

fn ensure_folder(path: &Path, owner: Ids, take_from: Option<u32>) -> io::Result<()> {
    if path.metadata().is_ok_and(|found| Some(found.uid()) != take_from) {
        return Ok(());
    }
    fs::create_dir_all(path)?;
    std::os::unix::fs::chown(path, Some(owner.uid), Some(owner.gid))
}
