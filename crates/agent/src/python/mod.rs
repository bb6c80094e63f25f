//! Warm starts of Python: saving it once it has started, and starting from that file.

#[cfg(target_arch = "x86_64")]
mod save;
#[cfg(not(target_arch = "x86_64"))]
mod unsupported;
#[cfg(target_arch = "x86_64")]
mod warm;

#[cfg(not(target_arch = "x86_64"))]
pub use self::unsupported::{exec_warm, save};
#[cfg(target_arch = "x86_64")]
pub use self::{save::save, warm::exec_warm};
