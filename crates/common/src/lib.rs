//! What the crates on the host's side share: the error type, the data folder, and units and text as people
//! write them.

mod blocking;
mod brief;
mod data_dir;
mod error;
mod id;
mod keyed_mutex;
pub mod python_json;
mod sync;
pub mod text;
pub mod units;

pub use blocking::{blocking, off_runtime, on_disk};
pub use brief::{BriefBlock, briefly};
pub use data_dir::{DataDir, SANDBOXES, SCRATCH, write_private};
pub use error::{Context, Error, ErrorKind, Result, plain};
pub use id::{random_hex, sandbox_id};
pub use keyed_mutex::KeyedMutex;
pub use sync::lock;
