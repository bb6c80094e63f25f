//! The exit code that is Arenite's own.

/// Arenite itself failed, or was called wrongly.
pub const FAILED: u8 = 125;
