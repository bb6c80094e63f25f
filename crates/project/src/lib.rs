//! What `run` and servers bring from the host into a sandbox, and take back: mounted folders, a project and its
//! patch, a Python and its packages, and the files of a one-shot job.

pub mod filter_sandbox;
pub mod mounts;
pub mod oneshot;
pub mod packages;
mod project;
pub mod python;
pub mod warm;

pub use project::{Checkout, GitSettings, Project, diff};
