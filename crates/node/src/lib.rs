//! This machine's named sandboxes. They are stored in the catalog, can be stopped and started, and outlive the
//! server.
//!
//! A [`Node`] is one workspace's view of them. Each has an owner task, which alone changes it, as the
//! `lifecycle` module decides. A [`Sandbox`] is the handle through which others ask that task.

mod client_sandboxes;
mod copy;
mod create;
mod defaults;
mod diff;
mod events;
mod group_turns;
mod groups;
mod history;
mod lifecycle;
mod monitor;
mod node;
mod owner;
mod peers;
mod pool;
mod project;
mod registry;
mod resources;
mod samples;
mod sandbox;
mod secrets;
mod server_lock;
mod service_runs;
mod services;
mod snapshots;
mod startup;
mod tokens;
mod unanswered;
mod upkeep;
mod usage;
mod volume_files;
mod volume_request;
mod volume_store;
mod volumes;
mod watchers;
mod workspace_removal;
mod workspaces;

pub use arenite_image::HealthCheck;
pub use arenite_project::GitSettings;
pub use arenite_secrets::{SecretChange, Write, check_header};
pub use client_sandboxes::{ABANDONED_AFTER, ClientSandboxes};
pub use copy::KeepMemory;
pub use create::{CreateRequest, UserChoice};
pub use defaults::{HOST_USER, ServerDefaults};
pub use diff::Patch;
pub use events::{Meters, Origin};
pub use groups::{GroupVolume, ImageSource, ServiceRequest, VolumeScope};
pub use history::EventStream;
pub use node::Node;
pub use pool::PoolSize;
pub use project::{ProjectRequest, open_project};
pub use resources::ResourceRequest;
pub use samples::Sample;
pub use sandbox::{Sandbox, Session};
pub use server_lock::{ServerLock, ServerStatus};
pub use service_runs::ServiceRun;
pub use snapshots::{ForkRequest, ForkTimeout};
pub use startup::{NodeConfig, Startup};
pub use tokens::{Token, new_secret};
pub use unanswered::PendingAnswer;
pub use volume_files::VolumeSession;
pub use volume_request::{NewVolume, VolumeRequest, parse_owner};
pub use volume_store::{VolumeDetails, Volumes, owner_of};
pub use watchers::{Watcher, Watchers};
