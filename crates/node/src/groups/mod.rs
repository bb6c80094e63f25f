//! Groups: sandboxes of one workspace that reach each other by name.
//!
//! A sandbox joins a group when it is created, or a whole group is made from the services of a compose file.
//! The `peers` module connects the members.

mod composing;
mod group_volumes;
mod health;
mod joining;
mod managing;
mod ordering;
mod request;

pub use group_volumes::{GroupVolume, VolumeScope};
pub use request::{ImageSource, ServiceRequest};
