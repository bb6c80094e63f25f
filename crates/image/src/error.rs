//! The error for input that cannot be used.

/// What was given cannot be used. The message follows "cannot …:".
pub fn refused(message: impl Into<String>) -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::InvalidData, message.into())
}
