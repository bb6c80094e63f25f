//! How the agent gets its briefing and its descriptors, and does the chores that a back end has left to it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use arenite_protocol::{Arrival, Boot, Chore, Ids, Launch, frame};
use arenite_sys::descriptors::inherit;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{self, Resource, Rlimit};
use rustix::thread::{self, CpuSet};

/// The descriptors that a [`Boot`] names.
pub enum Estate {
    Inherited,
    Received(BTreeMap<RawFd, OwnedFd>),
}

impl Estate {
    /// Finds the boot socket by the agent's argument.
    pub fn find(argument: &str) -> io::Result<(Self, UnixStream)> {
        let socket = match argument.parse() {
            Ok(number) => return Ok((Self::Inherited, inherit(number)?.into())),
            _ if argument == "-" => io::stdin().as_fd().try_clone_to_owned()?.into(),
            _ => UnixStream::connect(argument)?,
        };
        // Every child keeps these three.
        let nothing = File::options().read(true).write(true).open("/dev/null")?;
        rustix::stdio::dup2_stdin(&nothing)?;
        rustix::stdio::dup2_stdout(&nothing)?;
        rustix::stdio::dup2_stderr(&nothing)?;
        Ok((Self::Received(BTreeMap::new()), socket))
    }

    pub fn hear(&mut self, socket: &UnixStream) -> io::Result<Boot> {
        let Self::Received(received) = self else { return frame::receive(socket, frame::MAX_REQUEST) };
        let (_, descriptors) = arenite_sys::sockets::take(socket.as_fd())?;
        let Arrival { numbers, chores, boot } = frame::receive(socket, frame::MAX_REQUEST)?;
        received.extend(numbers.into_iter().zip(descriptors));
        process::umask(Mode::from_raw_mode(0o022));
        let mut spared = Spared(Vec::new());
        chores.into_iter().try_for_each(|chore| carry_out(chore, socket, &mut spared)).map(|()| boot)
    }

    pub fn take(&mut self, number: RawFd) -> io::Result<OwnedFd> {
        match self {
            Self::Inherited => inherit(number),
            Self::Received(received) => Ok(received.remove(&number).ok_or(Errno::BADF)?),
        }
    }
}

struct Spared(Vec<PathBuf>);

impl Spared {
    /// Whether `path`, or the folder in which it would be made, lies there.
    fn has(&self, path: &Path) -> bool {
        let real = path.ancestors().find_map(|path| path.canonicalize().ok()).unwrap_or_default();
        self.0.iter().any(|spared| real.starts_with(spared))
    }
}

fn carry_out(chore: Chore, host: &UnixStream, spared: &mut Spared) -> io::Result<()> {
    match chore {
        Chore::Spare(paths) => {
            spared.0.extend(paths.iter().flat_map(|path| path.canonicalize()));
            Ok(())
        }
        Chore::Provide { path, .. } | Chore::Append { path, .. } if spared.has(&path) => Ok(()),
        // Where an image has a broken link, only the commands that need that folder should fail.
        Chore::Provide { path, owner, take_from } => provide(&path, owner, take_from).or(Ok(())),
        Chore::Append { path, text } => {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            let at_once = OFlags::NONBLOCK.bits() as i32;
            // Making a file follows no link that leads nowhere yet.
            let mut file = File::options()
                .create_new(!path.exists())
                .read(true)
                .append(true)
                .custom_flags(at_once)
                .open(path)?;
            arenite_protocol::append_account(&mut file, &text)
        }
        Chore::Reopen(path) => {
            fs::set_permissions(&path, fs::Permissions::from_mode(path.metadata()?.mode() | 0o700))
        }
        Chore::Remove(path) => fs::remove_file(path).or(Ok(())),
        Chore::WarnUnlessStatWorks(warning) => match rustix::fs::statat(CWD, c"/", AtFlags::NO_AUTOMOUNT) {
            Ok(_) => Ok(()),
            Err(_) => frame::send(host, &Launch::Warning(warning)),
        },
        Chore::Pin { cores } => {
            let mut set = CpuSet::new();
            cores.into_iter().for_each(|core| set.set(core));
            // The sandbox may have been given other cores than its launcher has.
            thread::sched_setaffinity(None, &set).or(Ok(()))
        }
        Chore::LimitTasks(most) => {
            Ok(process::setrlimit(Resource::Nproc, Rlimit { current: Some(most), maximum: Some(most) })?)
        }
        Chore::Filter(program) => {
            thread::set_no_new_privs(true)?;
            arenite_sys::filters::install_seccomp(&program)
        }
    }
}

fn provide(path: &Path, owner: Ids, take_from: Option<u32>) -> io::Result<()> {
    if path.metadata().is_ok_and(|found| Some(found.uid()) != take_from) {
        return Ok(());
    }
    fs::create_dir_all(path)?;
    std::os::unix::fs::chown(path, Some(owner.uid), Some(owner.gid))
}
