//! Disk limits that the kernel does not enforce, and the disk's reserve.
//!
//! To walk every sandbox's files all the time would cost too much. But no sandbox can have grown by
//! more than the whole file system has, and that takes one call to learn. So a sandbox is measured when
//! the file system has grown by as much as it had left. Deletions elsewhere can mask that, so it is also
//! measured now and then while anything changes at all.

mod area;
mod enforcer;
mod measure;
mod monitor;
mod overrun;
mod resize;
mod volume;

pub use self::enforcer::{DiskEnforcer, StartKind};
pub use self::measure::{measure, skipped_folders};
pub use self::monitor::{DiskMonitor, Reserve};
pub use self::resize::Resize;
