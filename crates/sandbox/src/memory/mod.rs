//! Saves what a running sandbox has in memory to a layer, and starts a sandbox from such a layer.
//!
//! A back end saves either every process at once, or each Python context by itself. The host never looks into the
//! files. It only makes sure that they are as they were written.

mod checksums;
mod draft;
mod losses;
mod restore;
mod save;
mod saver;

pub use self::restore::prepare_restore;
pub use self::save::{PendingMemory, SaveOptions};
