//! Memory files: a process as a file. Both halves run inside a sandbox, so the host never parses what a sandbox wrote.
//!
//! ```text
//! a warm start   watch ──► save ──► a file ──► check the inputs ──► restore
//! a context      hold  ──► save ──► a file ──► open its files ────► restore
//! ```
//!
//! The program forks, and the child is saved before its first instruction. So every restored copy returns from that
//! fork, and runs the libraries' own fork handlers. For a warm start, the program is traced from its start, to learn
//! its [`Inputs`]. A [`context`] has been running for any time, and is saved with all that it has open.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod child;
pub mod context;
mod format;
mod inputs;
mod layout;
mod mapped_files;
mod maps;
mod plan;
mod restore;
mod save;
mod shared_object;
mod sharing;
mod system_calls;
mod threads;
mod warm;
mod watch;

pub use format::{Details, Manifest};
pub use inputs::{Environment, Inputs, Mismatch};
pub use plan::{Start, plan};
pub use warm::{WarmFile, save};
pub use watch::Watcher;
