//! Python's memory files: warm starts, and contexts that are saved and restored.

#[cfg(target_arch = "x86_64")]
mod context;
#[cfg(target_arch = "x86_64")]
mod save;
#[cfg(not(target_arch = "x86_64"))]
mod unsupported;
#[cfg(target_arch = "x86_64")]
mod warm;

#[cfg(not(target_arch = "x86_64"))]
pub use self::unsupported::{exec_warm, restore_context, save, save_context};
#[cfg(target_arch = "x86_64")]
pub use self::{
    context::{restore_context, save_context},
    save::save,
    warm::exec_warm,
};
