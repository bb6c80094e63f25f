//! The host's side of copying trees into and out of a sandbox.

mod destination;
mod source;

pub use self::destination::{Destination, Incoming};
pub use self::source::{Item, ItemKind, list_tree};
