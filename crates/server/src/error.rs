//! Errors that are the server's own fault.

use arenite_common::{Error, ErrorKind};

pub fn failed(step: impl std::fmt::Display, cause: impl std::fmt::Display) -> Error {
    ErrorKind::Internal.error(format!("cannot {step}: {cause}"))
}
