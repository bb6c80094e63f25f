//! Python packages. They are installed once, in a sandbox of their own, into a cached folder that other sandboxes
//! mount.

mod cache;
mod index;
pub mod installer;
pub mod local;
pub mod usage;

pub use self::cache::{InstallRequest, Packages, cache_folder};
