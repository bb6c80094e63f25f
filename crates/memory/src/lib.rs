//! Memory files: a process as a file. Both halves run inside a sandbox, with the rights of its programs, so the host
//! never parses what a sandbox wrote.
//!
//! ```text
//! watch ──► save ──► a file ──► check the inputs ──► restore
//! ```
//!
//! A program is traced from its start, to learn its [`Inputs`]. It then forks, and the child is saved before its first
//! instruction. So every restored copy returns from that fork, and runs the libraries' own fork handlers.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod format;
mod inputs;
mod layout;
mod maps;
mod plan;
mod restore;
mod save;
mod shared_object;
mod system_calls;
mod watch;

pub use format::Manifest;
pub use inputs::{Environment, Inputs, Mismatch};
pub use plan::{Start, plan};
pub use restore::MemoryFile;
pub use save::save;
pub use watch::Watcher;
