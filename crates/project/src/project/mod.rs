//! A folder of the user's that a sandbox works in, under an overlay.

mod changes;
mod checkout;
mod ignored;
mod patch;
pub mod review;
mod secrets;

pub use self::checkout::Project;
