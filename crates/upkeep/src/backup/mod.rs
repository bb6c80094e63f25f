//! A backup: the catalog's rows, the layers that they list, and a snapshot's copy of each sandbox, as one stream.
//!
//! ```text
//! take ──► packer ──► blocks ══ a file ══► blocks ──► unpacker ◄── restore
//!          (a worker)                                 (a worker)
//! ```
//!
//! `item` says what the stream has, and `blocks` how it is compressed and checked.

mod blocks;
mod held;
mod item;
mod limits;
mod no_server;
pub(crate) mod packer;
mod restore;
mod stream;
mod take;
mod take_sandbox;
mod take_volume;
pub(crate) mod unpacker;

pub use self::blocks::Verifier;
pub use self::held::{Held, Holder, Sandboxes, SavedMemory};
pub use self::item::Summary;
pub use self::no_server::NoServer;
pub use self::restore::restore;
pub use self::stream::BackupStream;
