//! The Python files that preload modules, and that save and resume an interpreter.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use arenite_isolation::AGENT_DIGEST;

const FILES: [(&str, &str); 5] = [
    ("sitecustomize.py", include_str!("hooks/sitecustomize.py")),
    ("arenite_save.py", include_str!("hooks/arenite_save.py")),
    ("arenite_exit.py", include_str!("hooks/arenite_exit.py")),
    (TRIAL, include_str!("hooks/arenite_trial.py")),
    (PROBE, include_str!("hooks/arenite_watch.py")),
];

pub const TRIAL: &str = "arenite_trial.py";
pub const PROBE: &str = "arenite_watch.py";

/// Differs between any two builds whose memory files could differ.
pub fn version() -> u64 {
    let mut hasher = DefaultHasher::new();
    (AGENT_DIGEST, FILES).hash(&mut hasher);
    hasher.finish()
}

pub fn write(folder: &Path) -> io::Result<()> {
    for (name, text) in FILES {
        fs::write(folder.join(name), text)?;
        fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o444))?;
    }
    Ok(())
}
