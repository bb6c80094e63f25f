//! Root file systems for sandboxes: the `host` image, and stored images made of layers.

pub mod accounts;
pub mod added_layers;
mod allow_list;
pub mod archive;
pub mod contents;
pub mod digest;
pub mod dockerfile;
pub mod download;
mod error;
mod files;
mod host;
pub mod memory;
pub mod oci;
pub mod owners;
mod platform;
mod random;
mod record;
mod skeleton;
pub mod store;
pub mod tree;
mod view;

pub use allow_list::shared_settings;
pub use host::HostImage;
pub use platform::ARCHITECTURE;
pub use random::random_name;
pub use record::{Config, HealthCheck, Image, Layer, MOST_LAYERS, Sharing};
pub use skeleton::{DEFAULT_PATH, HOSTNAME, RESOLVER, RUN_WORKDIR, SCRIPTS, search_path, shell};
pub use view::View;
