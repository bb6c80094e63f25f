//! The stored images of a data folder, which `run`, the `image` commands and any server share.

mod collector;
mod draft;
mod export;
mod fetch;
mod install;
mod names;
mod progress;
mod pull;
mod push;
mod sharing;
mod spool;
mod workspace;

pub use arenite_image::contents::{Choice, Contents};
pub use arenite_image::oci::{Credentials, Reference};
pub use arenite_image::{Image, Sharing};

pub(crate) use self::collector::CollectOnDrop;
pub use self::collector::Collector;
pub use self::export::{Archive, Chunks};
pub use self::install::layout_folder;
pub use self::names::{parse_name, parse_new_name};
pub use self::progress::{Progress, ProgressSender, Stage, discard_progress};
pub use self::pull::{DEFAULT_MAX_BYTES, find_login};
pub use self::spool::Spool;
pub use self::workspace::Images;
