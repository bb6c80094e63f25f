//! The one error type. Callers branch on its kind, and show its message as it is.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    Invalid,
    NotFound,
    AlreadyExists,
    PermissionDenied,
    /// The request makes sense, but not for the object as it is now.
    WrongState,
    /// A limit that waiting will not lift.
    Exhausted,
    /// The sandbox ended, or its agent misbehaved, in the middle of the operation.
    Interrupted,
    /// The server is on its way down, and nothing was done.
    ShuttingDown,
    Internal,
}

impl ErrorKind {
    pub fn error(self, message: impl Into<String>) -> Error {
        Error { kind: self, message: message.into() }
    }
}

impl Error {
    pub fn invalid(message: impl Into<String>) -> Self {
        ErrorKind::Invalid.error(message)
    }

    /// A failed operation on a file, whose kind follows the cause.
    pub fn of_file(step: impl fmt::Display, cause: &io::Error) -> Self {
        Self::from_cause(cause).during(step)
    }

    /// Says what was being done, in words that follow "cannot".
    pub fn during(self, step: impl fmt::Display) -> Self {
        self.kind.error(format!("cannot {step}: {self}"))
    }

    pub fn from_cause(cause: &io::Error) -> Self {
        use io::ErrorKind::*;
        let kind = match cause.kind() {
            NotFound => ErrorKind::NotFound,
            AlreadyExists => ErrorKind::AlreadyExists,
            PermissionDenied | ReadOnlyFilesystem => ErrorKind::PermissionDenied,
            DirectoryNotEmpty | ResourceBusy | ConnectionRefused | TimedOut => ErrorKind::WrongState,
            StorageFull | QuotaExceeded | FileTooLarge | OutOfMemory | WouldBlock => ErrorKind::Exhausted,
            _ => ErrorKind::Invalid,
        };
        kind.error(plain(cause))
    }
}

/// An I/O error's description, starting in lower case, without the system's error number.
pub fn plain(cause: &io::Error) -> String {
    let mut text = match cause.raw_os_error() {
        Some(number) => errno::Errno(number).to_string(),
        None => cause.to_string(),
    };
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_lowercase();
    }
    text
}

pub trait Context<T> {
    /// Names the failed step, in words that follow "cannot".
    fn step(self, step: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn step(self, step: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| match Error::of_file(step, &cause.into()) {
            error if error.kind == ErrorKind::Exhausted => error,
            error => Error { kind: ErrorKind::Internal, ..error },
        })
    }
}
