//! The host's end of the boot socket.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use arenite_protocol::{Launch, frame};

use super::failure::{BootFailure, During};
use crate::Error;

pub const BOOT_TIMEOUT: Duration = Duration::from_secs(60);

/// A tethered sandbox ends when this is cut or dropped.
pub struct Tether {
    socket: UnixStream,
    /// Whether the agent has been heard from.
    ready: bool,
}

/// What a sandbox has said while it started.
#[derive(Default)]
pub struct BootReport {
    pub warnings: Vec<String>,
    pub rootfs_in_memory: bool,
    pub added: Vec<crate::AddedPath>,
    ready: bool,
}

impl Tether {
    /// Waits for the agent. With `until_confined`, only until nothing but the agent's own start is left.
    pub(crate) fn follow(
        socket: UnixStream,
        until_confined: bool,
    ) -> Result<(Self, BootReport), BootFailure> {
        let report = read_report(&socket, until_confined)?;
        Ok((Self { socket, ready: report.ready }, report))
    }

    pub fn cut(&self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
    }

    /// Cuts the tether. Returns whether the agent has then said that no other process is left.
    pub fn cut_and_wait_for_workload(&self) -> bool {
        let _ = self.socket.shutdown(std::net::Shutdown::Write);
        let _ = self.socket.set_read_timeout(Some(Duration::from_secs(1)));
        let receive = || frame::receive(&self.socket, 1);
        match receive() {
            // The launch did not wait for this one.
            Ok(Launch::Ready) => matches!(receive(), Ok(Launch::WorkloadEnded)),
            first => matches!(first, Ok(Launch::WorkloadEnded)),
        }
    }

    /// A tethered launch returns while the agent is still starting. If the agent then does not
    /// answer, this says whether it failed to start, and why. Call it once.
    pub fn start_failure(&self) -> Option<Error> {
        if self.ready {
            return None;
        }
        read_report(&self.socket, false).err().map(BootFailure::into_error)
    }
}

fn read_report(socket: &UnixStream, until_confined: bool) -> Result<BootReport, BootFailure> {
    socket.set_read_timeout(Some(BOOT_TIMEOUT)).during("hear from the sandbox")?;
    let mut report = BootReport::default();
    loop {
        match frame::receive(socket, frame::MAX_REPLY).during("hear from the sandbox")? {
            Launch::Warning(warning) => report.warnings.push(warning),
            Launch::RootfsInMemory => report.rootfs_in_memory = true,
            Launch::Adding { path, bytes } => report.added.push(crate::AddedPath { path, bytes }),
            Launch::Confined if until_confined => return Ok(report),
            Launch::Confined | Launch::WorkloadEnded => {}
            Launch::Ready => return Ok(BootReport { ready: true, ..report }),
            Launch::Failed { step, errno } => {
                return Err(BootFailure::new(step, io::Error::from_raw_os_error(errno)));
            }
            Launch::MountFailed { step, errno, file_system } => {
                let cause = io::Error::from_raw_os_error(errno);
                return Err(BootFailure { step, cause, file_system: Some(file_system) });
            }
            Launch::GaveUp { step, cause } => return Err(BootFailure::new(step, io::Error::other(cause))),
        }
    }
}
