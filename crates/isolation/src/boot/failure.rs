//! A step of a sandbox's start that failed, and how the child tells its launcher.

use std::fmt::Display;
use std::io;
use std::os::unix::net::UnixStream;

use arenite_protocol::{Launch, frame};

use crate::Error;

pub struct BootFailure {
    /// In words that follow "cannot".
    pub step: String,
    pub cause: io::Error,
    /// If the step was to mount a new file system, its type.
    pub file_system: Option<String>,
}

impl BootFailure {
    pub fn new(step: impl Display, cause: impl Into<io::Error>) -> Self {
        Self { step: step.to_string(), cause: cause.into(), file_system: None }
    }

    pub fn into_error(self) -> Error {
        Error::failed(self.step, self.cause)
    }
}

pub trait During<T> {
    fn during(self, step: impl Display) -> Result<T, BootFailure>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, step: impl Display) -> Result<T, BootFailure> {
        self.map_err(|cause| BootFailure::new(step, cause))
    }
}

/// Tells the launcher of a failure, and returns the code to exit with.
pub fn report(socket: &UnixStream, BootFailure { step, cause, file_system }: BootFailure) -> i32 {
    let message = match (cause.raw_os_error(), file_system) {
        (Some(errno), Some(file_system)) => Launch::MountFailed { step, errno, file_system },
        (Some(errno), None) => Launch::Failed { step, errno },
        (None, _) => Launch::GaveUp { step, cause: cause.to_string() },
    };
    let _ = frame::send(socket, &message);
    1
}
