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
    Err(Error::wrong_state(
        "the sandbox was started by an earlier version of Arenite, or with a runsc from before July 2024; \
         install a newer runsc if need be, and then stop and start the sandbox",
    ))
}

/// What gVisor's kernel has on its heap when it has just started.
pub const FIRST_HEAP: u64 = 16 << 20;

/// Fails if the memory or the disk has no room for a save. `deleted_bytes` is the size of the files that the
/// sandbox has deleted and still holds. `last_heap` is what gVisor's kernel had on its heap after the save before.
pub fn check_room(
    memory: &MemoryUse,
    last_heap: u64,
    deleted_bytes: u64,
    folder: &Path,
    most_bytes: u64,
) -> Result<(), Error> {
    // The programs' memory is a file of gVisor's.
    let bytes = memory.shared.saturating_add(deleted_bytes);
    check_size(bytes, most_bytes)?;
    check_disk_room(folder, bytes)?;
    check_memory_room(memory, last_heap, deleted_bytes)
}

pub fn save(agent: &AgentProcess, folder: &Path, most_bytes: u64, request: &Request) -> Result<(), Error> {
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
///
/// This is an estimate, from measurements. To save its objects, gVisor takes up to five times their size again.
/// That then stays on its heap for a while, and the next save reuses most of it. It also reads each deleted file.
fn check_memory_room(memory: &MemoryUse, last_heap: u64, deleted_bytes: u64) -> Result<(), Error> {
    let heap = memory.anonymous;
    let peak_heap = FIRST_HEAP + last_heap * 3 / 2 + heap.saturating_sub(last_heap) * 6;
    let needed = (peak_heap - heap).saturating_add(deleted_bytes.saturating_mul(2));
    let free = memory.limit.saturating_sub(memory.total);
    if needed > free {
        return Err(Error::wrong_state(format!(
            "a save takes {} of memory, and the sandbox has {} left; raise its memory limit",
            show_size(needed),
            show_size(free)
        )));
    }
    Ok(())
}

fn check_size(bytes: u64, most_bytes: u64) -> Result<(), Error> {
    if bytes > most_bytes {
        return Err(Error::full(format!(
            "its processes take {}, and the disk limit leaves {}",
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
        io::ErrorKind::WouldBlock => Error::wrong_state("the sandbox does not answer"),
        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionRefused | io::ErrorKind::ConnectionReset => {
            Error::wrong_state("the sandbox stopped")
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
