//! A folder of the user's that a sandbox works in, under an overlay.

mod checkout;
pub mod diff;
mod git;
mod secrets;
mod tree;

pub use self::checkout::{Checkout, Project};
pub use self::git::settings::GitSettings;
