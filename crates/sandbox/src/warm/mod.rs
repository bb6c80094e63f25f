//! Warm starts: Python starts from a memory file, which was made once in a sandbox of its own.
//!
//! The host picks a file by a digest of how Python is started, and never reads it. The agent checks that the file
//! still fits, and says so if it has started Python cold. A missing or stale file is made in the background.

pub mod cache;
pub mod command_line;
mod hooks;
pub mod leading_imports;
pub mod maker;
pub mod options;
pub mod recipe;
pub(crate) mod starts;
