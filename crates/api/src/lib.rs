//! The JSON of the `/arenite/v1/` routes, for the server and its command-line client. Durations read
//! `90s`, and times follow RFC 3339. An unknown field in a request is refused.

mod commands;
mod images;
mod interpreter;
mod network;
mod sandboxes;
mod screen;
pub mod time;
mod transfer;
mod workspaces;

pub use self::commands::*;
pub use self::images::*;
pub use self::interpreter::*;
pub use self::network::*;
pub use self::sandboxes::*;
pub use self::screen::*;
pub use self::transfer::*;
pub use self::workspaces::*;
