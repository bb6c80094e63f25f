//! Work on whole trees of files: unpacking, packing, copying, dumping, measuring and syncing.
//!
//! A tree may come from a stranger, or a sandbox may be changing it. So each step is relative
//! to an open folder, and no link is followed. Without root, this runs in a user namespace in which
//! the caller is root.

mod attributes;
mod budget;
mod copy;
mod dump;
mod entries;
mod incoming;
mod lost_owners;
mod marks;
mod measure;
mod pack;
mod sync;
mod unpack;

pub use self::budget::{Budget, is_short};
pub use self::copy::{Copied, Copier, Copying, History, Origin, Source};
pub use self::dump::{Dumping, IdSpace, Loading, Ownership, duplicate};
pub use self::marks::Marks;
pub use self::measure::{Size, measure};
pub use self::pack::{Packed, Packing};
pub use self::sync::sync;
pub use self::unpack::{Unpacked, Unpacking};
