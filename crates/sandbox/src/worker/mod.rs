//! Work on trees of files, done by a process of its own.
//!
//! Without root, only the root of a user namespace can read and make files of a sandbox's ids, and a
//! process with threads cannot become that. A process can also be killed halfway, and ends with its parent.

mod process;
mod tasks;

pub use self::process::{Worker, serve};
pub use self::tasks::{NAME, Part, Task, main, open_parts, run};
