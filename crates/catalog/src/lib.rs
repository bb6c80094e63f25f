//! The catalog: the records of sandboxes, images, snapshots, quotas and tokens.
//!
//! Each method of [`Catalog`] is one transaction, which checks names and quotas itself. So two callers cannot
//! both take a name, or the last of a quota. All SQL is in this crate.

mod catalog;
mod database;
mod emergency_space;
mod event;
mod event_reads;
mod event_tables;
mod event_writes;
mod groups;
mod holdings;
mod images;
mod layers;
mod life;
mod membership;
mod migration;
mod quota;
mod record;
mod reservation;
mod resources;
mod sandboxes;
mod schema;
mod secret;
mod secrets;
mod shelf;
mod snapshot;
mod tables;
mod transfer;
mod volume_tables;
mod volumes;
mod workspace_removal;
mod workspaces;

pub use catalog::Catalog;
pub use emergency_space::EmergencySpace;
pub use event::{Cause, EndStatus, Event, ExecutionEnd, ExecutionKind, ExecutionStart, Output, Transcript};
pub use event_reads::{EventFilter, EventPage, RunningExecution};
pub use event_tables::Retention;
pub use event_writes::{EventBatch, NewEvent};
pub use images::{IfTaken, NewImage, layers_in_use};
pub use life::{Deadline, Keep, Life, OnExpiry, State, Timer};
pub use membership::{Attachments, Condition, Membership, Restart, Service};
pub use quota::{Holdings, Quota};
pub use record::{DEFAULT_WORKSPACE, Record, Settings, VolumeUse};
pub use reservation::{Growth, Reservation};
pub use resources::{InstalledPackages, OwnProject, OwnPython, OwnResources};
pub use secret::{HeaderRule, RuleHeader, Secret, SecretGrant};
pub use secrets::SecretKey;
pub use shelf::Shelf;
pub use snapshot::{Snapshot, SourceSettings};
pub use transfer::{CATALOG_VERSION, CatalogReader, CatalogWriter, Contents, Row};
pub use volumes::Volume;
pub use workspaces::TokenRecord;
