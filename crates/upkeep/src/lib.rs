//! Looks after a data folder, with or without a server: measures it, prunes it, backs it up, restores it and removes it.
//!
//! It knows where things are stored, and does not own them. Where a server runs, that holds its sandboxes still for a
//! backup, through [`backup::Sandboxes`].

pub mod backup;
mod folder;
mod in_use;
mod prune;
mod removal;
mod usage;
pub mod worker;

pub use folder::Upkeep;
pub use prune::{PruneOptions, Pruned};
pub use removal::{Removal, remove_warm_starts};
pub use usage::{Kind, Usage};
