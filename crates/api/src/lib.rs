//! The JSON of the `/arenite/v1/` routes, for the server and its clients. Durations are written `90s`,
//! and times follow RFC 3339. An unknown field in a request is refused.

mod commands;
mod events;
mod files;
mod groups;
mod images;
mod interpreter;
mod jobs;
mod network;
mod project;
mod sandboxes;
mod screen;
mod secrets;
pub mod time;
mod upkeep;
mod volumes;
mod workspaces;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::commands::*;
pub use self::events::*;
pub use self::files::*;
pub use self::groups::*;
pub use self::images::*;
pub use self::interpreter::*;
pub use self::jobs::*;
pub use self::network::*;
pub use self::project::*;
pub use self::sandboxes::*;
pub use self::screen::*;
pub use self::secrets::*;
pub use self::upkeep::*;
pub use self::volumes::*;
pub use self::workspaces::*;

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Empty {}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ErrorBody {
    /// Such as `NOT_FOUND` or `INVALID_PARAMETER_VALUE`. Programs should branch on this.
    pub error_code: String,
    pub message: String,
}
