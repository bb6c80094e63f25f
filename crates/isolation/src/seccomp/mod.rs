//! The system-call filter: an allow-list, and its translation into classic BPF.

mod compile;
#[cfg(target_arch = "x86_64")]
mod i386;
mod lists;
mod policy;
mod rules;

pub use self::policy::{Confinement, Policy, Preallocation};
