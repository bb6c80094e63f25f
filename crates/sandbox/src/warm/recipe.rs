//! How one memory file is made. The file is named after this.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arenite_isolation::Layout;
use arenite_protocol::{ByteBuf, CommandSpec, Ids};
use serde::{Deserialize, Serialize};

use super::cache::MOUNT_POINT;

/// A file is made with these variables, and those of the image, as its command has them. Other sandboxes can read the
/// file, so it gets no other variable, which could be a secret.
#[rustfmt::skip]
const SHARED_VARIABLES: [&str; 26] = [
    "HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "MKL_NUM_THREADS", "MPLBACKEND", "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS", "PATH", "PYTHONDONTWRITEBYTECODE", "PYTHONHASHSEED", "PYTHONIOENCODING", "PYTHONNOUSERSITE",
    "PYTHONOPTIMIZE", "PYTHONPATH", "PYTHONSAFEPATH", "PYTHONUNBUFFERED", "PYTHONUTF8", "PYTHONWARNINGS", "SSL_CERT_FILE",
    "TERM", "TMPDIR", "TZ", "USER", "VIRTUAL_ENV",
];

/// What the sandbox that makes a file may use. It runs the image's code, so it gets no more than the one that asked.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Allowance {
    pub memory_bytes: u64,
    pub cpus: Option<f64>,
}

pub type Variables = Vec<(OsString, OsString)>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Recipe {
    /// Python and its options.
    pub(super) interpreter: Vec<OsString>,
    pub(super) env: Variables,
    pub(super) user: Ids,
    pub(super) groups: Option<Vec<u32>>,
    pub(super) workdir: PathBuf,
    /// Libraries size their thread pools by this.
    cpus: Option<f64>,
    pub(super) imports: Imports,
}

/// What a start runs before its program.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Imports {
    /// Python code, which runs before the modules are imported.
    pub prepare: String,
    pub modules: Vec<String>,
}

pub(super) fn split(entry: &ByteBuf) -> (&OsStr, &OsStr) {
    let mut halves = entry.splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
    (halves.next().unwrap_or_default(), halves.next().unwrap_or_default())
}

impl Recipe {
    pub(super) fn new(
        interpreter: &[OsString],
        command: &CommandSpec,
        layout: &Layout,
        cpus: Option<f64>,
        imports: Imports,
    ) -> Self {
        let mut env = Variables::new();
        for (name, value) in command.env.iter().map(split) {
            let Some(text) = name.to_str() else { continue };
            if SHARED_VARIABLES.contains(&text)
                || layout.env.get(text).is_some_and(|own| value == own.as_str())
            {
                env.push((name.into(), value.into()));
            }
        }
        // A bare Python rarely minds the working folder or the cores, so one file serves all.
        let is_bare = imports.prepare.is_empty() && imports.modules.is_empty();
        let has_python_path = env.iter().any(|(name, _)| name == "PYTHONPATH");
        let workdir = if is_bare && !has_python_path { b"/" } else { command.workdir.as_slice() };
        Self {
            interpreter: interpreter.into(),
            env,
            user: command.user,
            groups: command.groups.clone(),
            workdir: Path::new(OsStr::from_bytes(workdir)).into(),
            cpus: if is_bare { None } else { cpus },
            imports,
        }
    }

    pub(super) fn name(&self) -> String {
        let mut bytes = Vec::new();
        arenite_protocol::frame::encode(self, &mut bytes);
        arenite_image::digest::of(&bytes)[..32].into()
    }

    /// The variables that make Python run `hooks/sitecustomize.py`, and tell that what to do.
    pub(super) fn hook_env(&self) -> Variables {
        let mut env: Variables = vec![
            ("ARENITE_HOOK_IMPORT".into(), self.imports.modules.join(",").into()),
            ("ARENITE_HOOK_PREPARE".into(), self.imports.prepare.clone().into()),
        ];
        let mut python_path = OsString::from(format!("{MOUNT_POINT}/hooks"));
        if let Some((_, own)) = self.env.iter().find(|(name, _)| name == "PYTHONPATH") {
            env.push(("ARENITE_HOOK_PYTHONPATH".into(), own.clone()));
            if !own.is_empty() {
                python_path.extend([OsStr::new(":"), own]);
            }
        }
        env.push(("PYTHONPATH".into(), python_path));
        env
    }
}
