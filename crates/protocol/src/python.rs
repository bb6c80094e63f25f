//! Warm starts of Python: what the host asks for, and what came of it.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// With this as its one argument, the agent's executable reads a [`SaveRequest`] from stdin, and writes a memory file
/// to stdout. If it cannot, it says why on stderr.
pub const SAVE_PYTHON: &str = "save-python";

/// How to start a command whose program is Python. Paths are the sandbox's.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PythonStart {
    pub memory_file: Option<PathBuf>,
    /// A module there would take the place of one that the file holds.
    pub first_import_path: Option<ImportPath>,
    /// The folder with the code that preloads modules in a cold start. It may have been removed.
    pub hook: Option<PathBuf>,
    /// Laid over the command's variables, these make Python run that code.
    pub hook_env: Vec<(OsString, OsString)>,
}

/// What Python puts first on `sys.path`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ImportPath {
    WorkingFolder,
    FolderOf(OsString),
}

/// Why Python did not start from its memory file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ColdStart {
    pub reason: String,
    /// Whether a new file might do.
    pub is_stale: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SaveRequest {
    /// The interpreter and its options.
    pub interpreter: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub workdir: PathBuf,
    /// The script that does what `site` does, and tells what that depends on.
    pub probe: PathBuf,
    /// Laid over `env`, these make Python import its modules and ask to be saved.
    pub hook_env: Vec<(OsString, OsString)>,
}
