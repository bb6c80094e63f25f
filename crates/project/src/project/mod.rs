//! A folder of the user's that a sandbox works in, under an overlay.

mod changes;
mod checkout;
pub mod diff;
mod ignored;
mod patch;
mod secrets;

pub use self::checkout::Project;
