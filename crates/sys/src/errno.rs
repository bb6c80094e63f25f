//! How the C library reports a failure.

use std::io;

/// Turns the C convention of -1 and `errno` into a result.
pub fn check<T: PartialEq + From<i8>>(returned: T) -> io::Result<T> {
    if returned == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(returned) }
}
