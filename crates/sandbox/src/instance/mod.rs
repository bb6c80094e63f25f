//! A sandbox that is running, as reached through its agent.
//!
//! `handle` defines [`Instance`]. `commands`, `code`, `users`, `ports`, `streams`, `disk` and `limits` each add some of its methods.

mod agent;
mod bundles;
mod code;
mod command;
mod commands;
mod connection;
mod disk;
mod execution;
mod files;
mod handle;
mod limits;
mod network;
mod parking;
mod ports;
mod processes;
mod saving;
mod streams;
mod trees;
mod trust;
mod uploads;
mod users;

pub use self::code::MAX_ARGUMENT;
pub use self::command::Command;
pub use self::execution::{Captured, EventObserver, Execution, Input, PythonStartKind, Update};
pub use self::files::Files;
pub use self::handle::Instance;
pub use self::limits::LimitChange;
pub(crate) use self::network::check_network;
pub(crate) use self::saving::Hold;
pub use self::streams::{Listener, RawStream};
pub use self::trees::{TreeReader, TreeWriter};
pub(crate) use self::uploads::BytesByArea;
