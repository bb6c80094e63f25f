//! The host's part in a save. It makes sure that there is room, asks the supervisor, and copies the result.
//!
//! gVisor could keep the files that it has written open, and change them later. That is why they are copied.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use arenite_common::units::show_size;
use arenite_protocol::frame;
use arenite_sys::descriptors::path_of;
use arenite_sys::sockets;

use super::checkpoint::{Answer, Request, SOCKET, STEP};
use crate::agent_process::AgentProcess;
use crate::cgroup::MemoryUse;
use crate::error::{Context, Error};

const TIMEOUT: Duration = Duration::from_secs(300);

pub fn check_possible(agent: &AgentProcess) -> Result<(), Error> {
    if agent.folder().join(SOCKET).exists() {
        return Ok(());
    }
    Err(Error::wrong_state(format!(
        "cannot {STEP}: the sandbox was started by an earlier version of Arenite, or with a runsc from before \
         July 2024; install a newer runsc if need be, and then stop and start the sandbox"
    )))
}

/// `deleted_bytes` is the size of the files that the sandbox has deleted and still holds.
pub fn save(
    agent: &AgentProcess,
    folder: &Path,
    most_bytes: u64,
    deleted_bytes: u64,
    request: &Request,
) -> Result<(), Error> {
    check_possible(agent)?;
    if let Some(memory) = agent.cgroups.memory_use() {
        check_memory_room(&memory, deleted_bytes)?;
        // The programs' memory is a file of gVisor's.
        let bytes = memory.shared.saturating_add(deleted_bytes);
        check_size(bytes, most_bytes)?;
        check_disk_room(folder, bytes)?;
    }
    let (names, files) = ask_supervisor(agent, request)?;
    let mut sizes = Vec::new();
    for (name, file) in names.iter().zip(&files) {
        let found = file.metadata().step(STEP)?;
        if !found.is_file() || !is_plain_name(name) {
            return Err(Error::failed(
                STEP,
                io::Error::other("runsc has written something other than files"),
            ));
        }
        sizes.push(found.len());
    }
    check_size(sizes.iter().copied().fold(0, u64::saturating_add), most_bytes)?;
    for ((name, file), size) in names.iter().zip(files).zip(sizes) {
        let mut copy =
            File::options().write(true).create_new(true).mode(0o600).open(folder.join(name)).step(STEP)?;
        io::copy(&mut file.take(size), &mut copy).step(STEP)?;
    }
    Ok(())
}

/// gVisor's kernel does the saving, within the sandbox's limit, and the sandbox would not survive running out.
/// What it needs grows with its own heap. It also reads each deleted file into memory, and encodes it there.
fn check_memory_room(memory: &MemoryUse, deleted_bytes: u64) -> Result<(), Error> {
    let needed = ((16 << 20) + 2 * memory.anonymous).saturating_add(deleted_bytes.saturating_mul(3));
    let free = memory.limit.saturating_sub(memory.total);
    if needed > free {
        return Err(Error::wrong_state(format!(
            "cannot {STEP}: that takes {} of memory, and the sandbox has {} left; raise its memory limit",
            show_size(needed),
            show_size(free)
        )));
    }
    Ok(())
}

fn check_size(bytes: u64, most_bytes: u64) -> Result<(), Error> {
    if bytes > most_bytes {
        return Err(Error::full(format!(
            "cannot {STEP}: they take {}, and the disk limit leaves {}",
            show_size(bytes),
            show_size(most_bytes)
        )));
    }
    Ok(())
}

/// For a moment, the disk has both the files and their copies.
fn check_disk_room(folder: &Path, bytes: u64) -> Result<(), Error> {
    let disk = rustix::fs::statvfs(folder).step(STEP)?;
    if disk.f_bavail.saturating_mul(disk.f_frsize) / 2 < bytes {
        return Err(Error::failed(STEP, rustix::io::Errno::NOSPC));
    }
    Ok(())
}

fn ask_supervisor(agent: &AgentProcess, request: &Request) -> Result<(Vec<String>, Vec<File>), Error> {
    let exchange = || {
        let folder = File::open(agent.folder())?;
        let supervisor = UnixStream::connect(path_of(&folder).join(SOCKET))?;
        supervisor.set_read_timeout(Some(TIMEOUT))?;
        frame::send(&supervisor, request)?;
        let (_, descriptors) = sockets::receive_descriptors(supervisor.as_fd())?;
        io::Result::Ok((frame::receive::<Answer>(&supervisor, 16 << 10)?, descriptors))
    };
    let (answer, descriptors) = exchange().map_err(|cause| match cause.kind() {
        io::ErrorKind::WouldBlock => {
            Error::wrong_state(format!("cannot {STEP}: the sandbox does not answer"))
        }
        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionRefused | io::ErrorKind::ConnectionReset => {
            Error::wrong_state(format!("cannot {STEP}: the sandbox stopped"))
        }
        _ => Error::failed(STEP, cause),
    })?;
    let names = answer?;
    // The kernel drops those for which this process has no room.
    if descriptors.len() != names.len() {
        return Err(Error::failed(STEP, rustix::io::Errno::MFILE));
    }
    Ok((names, descriptors.into_iter().map(File::from).collect()))
}

fn is_plain_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter))
}
