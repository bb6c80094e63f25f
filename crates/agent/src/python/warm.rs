//! Starts Python from its memory file, if that would give all that a cold start gives.

use std::convert::Infallible;
use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arenite_memory::{Environment, Inputs, Mismatch, WarmFile};
use arenite_protocol::{ColdStart, ImportPath, PythonStart};

use crate::search_path;

/// Returns only the reason for not doing so.
pub fn exec_warm(python: &PythonStart, argv: &[CString], env: &[CString], cold_env: &[CString]) -> ColdStart {
    let Err(cold) = try_exec(python, argv, env, cold_env);
    cold
}

fn stale(reason: impl Into<String>) -> ColdStart {
    ColdStart { reason: reason.into(), is_stale: true }
}

/// The cause lies with this command, so a new file would not help.
fn unsuitable(reason: impl Into<String>) -> ColdStart {
    ColdStart { reason: reason.into(), is_stale: false }
}

fn try_exec(
    python: &PythonStart,
    argv: &[CString],
    env: &[CString],
    cold_env: &[CString],
) -> Result<Infallible, ColdStart> {
    let (Some(path), Some(program)) = (&python.memory_file, argv.first()) else {
        return Err(unsuitable("it has no memory file"));
    };
    let file =
        WarmFile::open(path).map_err(|error| stale(format!("its memory file cannot be read: {error}")))?;
    let variables = parse_variables(env);
    let search_path = variables.get(OsStr::new("PATH")).map(|path| path.as_bytes());
    let executable = file.inputs().executable.clone();
    if search_path::find(program.to_bytes(), search_path).as_ref() != Some(&executable) {
        return Err(stale("another Python comes first on PATH"));
    }
    if let Some(first) = &python.first_import_path {
        check_shadowing(file.inputs(), first)?;
    }
    file.inputs().check(&variables).map_err(explain)?;
    let executable = CString::new(executable.as_os_str().as_bytes()).unwrap_or_default();
    let Err(error) = file.exec(&executable, argv, env, cold_env);
    Err(unsuitable(format!("its memory file cannot be restored: {error}")))
}

fn parse_variables(env: &[CString]) -> Environment {
    let mut variables = Environment::new();
    for entry in env {
        let mut halves = entry.to_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
        if let (Some(name), Some(value)) = (halves.next(), halves.next()) {
            variables.insert(name.into(), value.into());
        }
    }
    variables
}

fn check_shadowing(inputs: &Inputs, first: &ImportPath) -> Result<(), ColdStart> {
    let mut folder = PathBuf::from(".");
    if let ImportPath::FolderOf(script) = first {
        folder = Path::new(script).canonicalize().unwrap_or_default();
        // Python also runs a folder or a zip archive, and then imports from within it.
        if !folder.is_file() || folder.extension() != Some("py".as_ref()) {
            return Err(unsuitable("its program is not a .py file"));
        }
        folder.pop();
    }
    match inputs.modules_in(&folder).first() {
        Some(name) => {
            Err(unsuitable(format!("{} may shadow a preloaded module", folder.join(name).display())))
        }
        None => Ok(()),
    }
}

fn explain(mismatch: Mismatch) -> ColdStart {
    match mismatch {
        Mismatch::Machine => stale("the processor or the kernel has changed"),
        Mismatch::Cores => stale("the number of cores has changed"),
        Mismatch::Path(path) => stale(format!("{} has changed", path.display())),
        Mismatch::WorkingFolder => unsuitable("its start depends on the working folder"),
        Mismatch::Variable(name) => {
            unsuitable(format!("its start depends on the variable {}", name.display()))
        }
    }
}
