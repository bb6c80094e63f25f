//! Root file systems for sandboxes: the `host` image, and stored images made of layers.

pub mod accounts;
mod allow_list;
pub mod archive;
pub mod contents;
pub mod digest;
pub mod dockerfile;
pub mod frame;
mod host;
pub mod oci;
mod record;
mod skeleton;
pub mod store;
pub mod tree;
mod view;

pub use allow_list::shared_settings;
pub use host::HostImage;
pub use record::{Config, Image, Layer, MOST_LAYERS, Sharing};
pub use skeleton::{HOSTNAME, RESOLVER, SCRIPTS, USUAL_PATH, WORKSPACE, search_path, shell};
pub use view::View;

/// This machine's, as images name it.
pub const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// What was given cannot be used. The message follows "cannot …:".
fn refused(message: impl Into<String>) -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::InvalidData, message.into())
}

/// Fit to be a layer's id.
pub fn random_name() -> String {
    let mut bytes = [0; 16];
    rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()))
        .expect("the kernel gives random bytes");
    format!("{:032x}", u128::from_ne_bytes(bytes))
}
