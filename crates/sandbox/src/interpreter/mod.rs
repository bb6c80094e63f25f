//! A code interpreter whose state lasts from one cell to the next.
//!
//! A context is one driver, which is a command of the agent's like any other, so it outlives the server.
//! Each cell gets its final answer from here, whatever the driver does.

mod cell;
mod contexts;
mod driver;
mod drivers;
mod kernels;
mod language;
mod observer;
mod run;
mod saving;
mod table;
mod types;

pub use self::contexts::Accepted;
pub use self::language::CellLanguage;
pub use self::observer::{CellEnding, CellObserver, CellPlace};
pub(crate) use self::saving::{SavedContext, SavedState};
pub(crate) use self::table::ContextTable;
pub use self::types::{
    Cell, CellError, CellEvent, CellEvents, CellResult, CellStatus, Context, DEFAULT_INTERRUPT_GRACE, Formats,
};
