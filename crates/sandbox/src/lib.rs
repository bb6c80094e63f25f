//! One sandbox, without a name or a record.
//!
//! A [`SandboxSpec`] says what it is, and [`launch`] starts it. An [`Instance`] is one that runs now: its commands,
//! files, cells and ports. A process with threads launches through a [`Machine`].

pub mod copy;
mod disk;
mod folders;
mod instance;
pub mod interpreter;
mod language;
mod launch;
pub mod launcher;
mod machine;
pub mod paths;
mod report;
mod resources;
mod room;
pub mod scratch;
pub mod share;
mod snapshot;
mod spec;
pub mod worker;

/// Outbound network, as callers describe and observe it.
pub mod network {
    pub use arenite_egress::{Bounds, IpNet, Policy, Refusal, Rule, parse_range};
    pub use arenite_isolation::ADDRESS;

    // Neither crate may import the other, and egress must answer where the images ask.
    const _: () = assert!(arenite_egress::RESOLVER.to_bits() == arenite_image::RESOLVER.to_bits());
}

pub use arenite_isolation::{
    Ability, Access, Backend, DiskLimit, Facts, Limit, Limits, Mount, Support, Unenforced,
    make_room_for_cgroups,
};
pub use arenite_protocol::{
    Account, CHUNK, Change, ChangeKind, CommandInfo, Ending, Event, FileInfo, FileKind, FileTime, Only,
    Outcome, Scope, StartStep, Stdio, Stream, TerminalSize, Usage, WriteOptions,
};
pub use disk::{DiskEnforcer, DiskMonitor, Reserve, Start};
pub use folders::Folders;
pub use instance::*;
pub use language::Language;
pub use launch::{Launched, launch};
pub use machine::{Attached, Backends, Machine, MachineConfig};
pub use report::{Status, Verdict};
pub use resources::{HostResources, ProjectOverlay, Python};
pub use room::{
    check_descriptors, descriptor_limit, free_memory, spare_descriptors, total_disk, total_memory,
};
pub use scratch::Scratch;
pub use snapshot::{NEEDS_OVERLAY, PendingSnapshot};
pub use spec::{LimitRequest, Mode, Place, SandboxSpec};
