//! The Dockerfile language, as BuildKit has it.
//!
//! The text is cut into [`statements`], each of which is read as an [`instruction`]. A [`Plan`] groups those into
//! stages. A [`Scope`] then follows one stage, and says what [`Work`] each line asks for. Only [`archives`] does I/O.

pub mod archives;
mod chmod;
mod filter;
mod instruction;
mod mounts;
mod node;
mod pattern;
mod plan;
mod scope;
mod statements;
mod values;
mod words;
mod work;

pub use self::chmod::Chmod;
pub use self::filter::{Filter, IgnoreFile, Verdict};
pub use self::instruction::{Action, CopyLine, Line, Program, RunLine};
pub use self::mounts::{Mount, MountKind};
pub use self::node::{Content, Node, NodeKind};
pub use self::pattern::{Pattern, clean, has_wildcards};
pub use self::plan::{LONGEST, Origin, Plan, Stage};
pub use self::scope::{Arguments, Scope};
pub use self::work::{Copy, GitSource, Network, Run, Source, Work};
