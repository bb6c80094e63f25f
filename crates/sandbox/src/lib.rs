//! One sandbox, without a name or a record.
//!
//! A [`SandboxSpec`] says what it is, and [`launch`] starts it. An [`Instance`] is one that runs now: its commands,
//! files, cells and ports. A process with threads launches through a [`Machine`].

mod backends;
mod capacity;
pub mod copy;
pub mod descriptor_budget;
mod descriptors;
mod disk;
mod environment;
mod folders;
mod instance;
pub mod interpreter;
mod language;
mod launch;
pub mod launcher;
mod limits;
mod machine;
pub mod memory;
pub mod paths;
mod report;
mod resources;
pub mod scratch;
mod snapshot;
mod spec;
mod volume;
pub mod warm;
pub mod worker;

/// Outbound network, as callers describe and observe it.
pub mod network {
    pub use arenite_egress::{
        Bounds, HOST_LOOPBACK, IpNet, Login, Policy, Proxy, ProxyProtocol, ProxyTls, RESOLVER, Refusal, Rule,
        SitePattern, member_address, parse_range,
    };
    pub use arenite_isolation::ADDRESS;

    // Neither crate may import the other, and egress must answer where the images ask.
    const _: () = assert!(arenite_egress::RESOLVER.to_bits() == arenite_image::RESOLVER.to_bits());
}

pub use arenite_isolation::{
    Ability, Access, Backend, DiskLimit, Enforcement, Facts, Limit, Limits, Mount, Support, Unenforced,
    VolumeAccess, make_room_for_cgroups,
};
pub use arenite_protocol::{
    Account, CHUNK, Change, ChangeKind, CommandFilter, CommandInfo, Ending, Event, FileInfo, FileKind,
    FileTime, Ids, Outcome, Scope, StartStep, Stdio, Stream, TerminalSize, Usage, WriteOptions,
};
pub use arenite_protocol::{SocketAddress, TreeEntry, TreePart};
pub use backends::Backends;
pub use capacity::{free_memory, total_disk, total_memory};
pub use descriptors::{check_descriptors_for_command, descriptor_limit, spare_descriptors};
pub use disk::{DiskEnforcer, DiskMonitor, Reserve, StartKind};
pub use environment::{Environment, check_variable};
pub use folders::Folders;
pub use instance::{
    Captured, Command, Execution, Files, Input, Instance, LimitChange, MAX_ARGUMENT, PythonStartKind, Update,
};
pub use instance::{EventObserver, Listener, RawStream, TreeReader, TreeWriter};
pub use language::Language;
pub use launch::{Launched, launch};
pub use limits::{LimitRequest, check_limits_are_enforced};
pub use machine::{Attached, DiskUsage, Machine, MachineConfig};
pub use report::{Status, Verdict};
pub use resources::{HostResources, ProjectOverlay, Python};
pub use scratch::Scratch;
pub use snapshot::{NEEDS_OVERLAY, PendingSnapshot};
pub use spec::{Mode, Place, SandboxSpec};
pub use volume::{VolumeFolder, VolumeLock};
pub use warm::options::PythonOptions;
pub use warm::starts::WarmStarts;
