//! Why a launch failed.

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
            ErrorKind::Full => arenite_common::ErrorKind::Exhausted,
            ErrorKind::Failed => arenite_common::ErrorKind::Internal,
        };
        kind.error(error.message)
    }
}
