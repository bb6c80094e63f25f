//! What a sandbox is.
//!
//! An [`Instance`] is a sandbox that runs now: its commands, files and ports. [`oneshot`] makes one
//! for a single program. [`managed`] keeps named sandboxes across stops and server restarts.

pub mod build;
pub mod copy;
mod data_dir;
mod disk;
mod error;
mod folders;
mod furnishings;
mod id;
pub mod images;
mod instance;
pub mod interpreter;
mod language;
pub mod managed;
pub mod oneshot;
pub mod packages;
pub mod paths;
mod project;
mod report;
mod room;
mod scratch;
pub mod share;
mod sync;
pub mod text;
mod turns;
pub mod units;
pub mod worker;

/// Outbound network, as callers describe and observe it.
pub mod network {
    pub use arenite_egress::{Bounds, IpNet, Policy, Refusal, Rule, parse_range};
    pub use arenite_isolation::ADDRESS;

    // Neither crate may import the other, and egress must answer where the images ask.
    const _: () = assert!(arenite_egress::RESOLVER.to_bits() == arenite_image::RESOLVER.to_bits());
}

pub use arenite_isolation::{
    Ability, Access, Backend, Facts, Limit, Limits, Mount, Space, Support, Unenforced, make_room_for_cgroups,
};
pub use arenite_protocol::{
    Account, CHUNK, Change, ChangeKind, CommandInfo, Ending, Event, FileInfo, FileKind, FileTime, Only,
    Outcome, Scope, StartStep, Stdio, Stream, TerminalSize, Usage, WriteOptions,
};
pub use data_dir::{DataDir, write_private};
pub use disk::Reserve;
pub use error::{Error, ErrorKind, Result};
pub use furnishings::{HostResources, Python};
pub use id::random_hex;
pub use instance::*;
pub use language::Language;
pub use project::Project;
pub use report::{Status, Verdict};
pub use room::{descriptor_limit, free_memory, spare_descriptors, total_disk, total_memory};
pub use scratch::Scratch;
pub use turns::Turns;
