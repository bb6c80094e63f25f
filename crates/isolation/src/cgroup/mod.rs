//! A sandbox's cgroups, in either version.

mod advice;
mod ceiling;
mod controller;
mod enforced;
mod groups;
mod locate;
mod membership;
mod memory_use;
mod out_of_memory;
mod scope;
mod settings;
mod update;

pub use self::ceiling::MemoryCeiling;
pub use self::controller::Version;
pub use self::enforced::Enforced;
pub use self::groups::{AgentAccess, Cgroups};
pub use self::locate::make_room_for_cgroups;
pub use self::memory_use::MemoryUse;
pub use self::out_of_memory::OomAlarm;
pub use self::settings::usage_sources_inside;
