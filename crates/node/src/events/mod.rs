//! The record of what happens to sandboxes. The log, the metrics and the API's events all come from here.
//!
//! ```text
//!  an owner's changes ─┐                        ┌─► the log and the metrics, at once
//!  commands ───────────┼─► Recorder ─► Journal ─┤
//!  cells ──────────────┘  (a sandbox's)         └─► the catalog, in batches ─► readers
//! ```
//!
//! Readers see only what is stored, so an event that a client has read keeps its number over a crash.

mod cells;
mod commands;
mod endings;
mod journal;
mod origin;
mod outputs;
mod passwords;
mod recorder;
mod secrets;

pub(crate) use self::cells::RecordedCell;
pub(crate) use self::commands::StartingCommand;
pub(crate) use self::journal::Journal;
pub use self::journal::Meters;
pub use self::origin::Origin;
pub(crate) use self::recorder::{Recorder, Run};
pub(crate) use self::secrets::observe_secrets;
