//! What the agent does when the host finds a disk area past its limit.
//!
//! The host measures and decides. Here the commands that write to the area are found ([`writers`]), and later
//! commands ([`restrict`]) and uploads ([`uploads`]) are kept out of it. The host trusts none of this: if the area
//! goes on growing, it has every command killed and every write refused.

mod full_paths;
mod restrict;
mod state;
pub mod uploads;
pub mod writers;

pub use self::full_paths::FullPaths;
pub use self::state::{Disk, Full};
