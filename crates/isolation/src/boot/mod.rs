//! Starting the agent: the part of a launch that all back ends share.
//!
//! Either a child of ours confines itself and executes the agent (`forked`), or another program starts it and
//! we send it its configuration (`external`). The launcher then follows its start on the boot socket (`tether`).

pub mod capabilities;
mod external;
mod failure;
mod forked;
mod tether;

pub use self::external::ExternalAgent;
pub use self::failure::{BootFailure, During, report};
pub use self::forked::{AgentConfig, BootChannel};
pub use self::tether::{BOOT_TIMEOUT, Tether};
