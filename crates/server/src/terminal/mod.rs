//! Terminals, emulated here so that a client has only to draw rows and send keys.
//!
//! A command's output passes through `bounds`, the parser and `handler` into Alacritty's grid. `session` feeds that
//! `emulator`, and `viewer` turns it into frames. The output is a sandbox's, so all work and memory are bounded.

mod bounds;
mod emulator;
mod handler;
mod kept;
mod palette;
mod rows;
mod session;
mod viewer;

pub use self::kept::{KeptTerminals, TerminalKey};
pub use self::session::{Answers, Terminal};
