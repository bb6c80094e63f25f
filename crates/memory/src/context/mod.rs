//! Saves an interpreter that has been running for any time, with all that it has open, and restores it.

mod descriptors;
mod format;
mod hold;
mod reopen;
mod restore;
mod save;

pub use self::format::Context;
pub use self::restore::restore;
pub use self::save::HeldContext;
