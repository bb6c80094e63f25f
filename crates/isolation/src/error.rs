//! Why a launch, or a change to a running sandbox, failed.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// This machine does not allow the back end. Only this kind lets `auto` try a weaker one.
    Unavailable,
    /// Something was asked for that cannot be done here.
    Refused,
    /// A disk, or one of the kernel's tables, has no room.
    Full,
    Failed,
    /// It cannot be done to the sandbox as it is now.
    WrongState,
}

impl Error {
    pub(crate) fn unavailable(backend: impl fmt::Display, why: impl fmt::Display) -> Self {
        Self {
            kind: ErrorKind::Unavailable,
            message: format!("the {backend} back end is unavailable: {why}"),
        }
    }

    pub(crate) fn refused(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Refused, message: message.into() }
    }

    pub(crate) fn full(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Full, message: message.into() }
    }

    pub(crate) fn wrong_state(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::WrongState, message: message.into() }
    }

    pub(crate) fn needs_stop(why: impl fmt::Display) -> Self {
        Self { kind: ErrorKind::WrongState, message: format!("{why}; stop the sandbox first") }
    }

    pub(crate) fn memory_in_use() -> Self {
        let message = "the sandbox uses more memory than the new limit allows; end some of its programs, \
                       delete files in /dev/shm, or stop it first";
        Self { kind: ErrorKind::WrongState, message: message.into() }
    }

    pub(crate) fn failed(step: impl fmt::Display, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        let is_full = matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        Self {
            kind: if is_full { ErrorKind::Full } else { ErrorKind::Failed },
            message: format!("cannot {step}: {cause}"),
        }
    }
}

pub(crate) trait Context<T> {
    /// Names the failed step, in words that follow "cannot".
    fn step(self, step: impl fmt::Display) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn step(self, step: impl fmt::Display) -> Result<T, Error> {
        self.map_err(|cause| Error::failed(step, cause))
    }
}

impl From<Error> for arenite_common::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind {
            ErrorKind::Refused | ErrorKind::Unavailable => arenite_common::ErrorKind::Invalid,
            ErrorKind::WrongState => arenite_common::ErrorKind::WrongState,
            ErrorKind::Full => arenite_common::ErrorKind::Exhausted,
            ErrorKind::Failed => arenite_common::ErrorKind::Internal,
        };
        kind.error(error.message)
    }
}
