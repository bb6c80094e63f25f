//! Root file systems for sandboxes.

pub mod accounts;
mod allow_list;
mod host;
mod skeleton;

pub use allow_list::shared_settings;
pub use host::HostImage;
pub use skeleton::{HOSTNAME, SCRIPTS, WORKSPACE, search_path, shell};
