//! All that a saved process has learnt from its surroundings. It may be restored only where they are the same.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arenite_protocol::ByteBuf;
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use crate::format::Details;

pub type Environment = BTreeMap<OsString, OsString>;

/// The loader and some libraries search the environment for these, without calling `getenv`.
const SEARCHED_PREFIXES: [&str; 9] =
    ["LD_", "GLIBC_", "MALLOC_", "MIMALLOC_", "TCMALLOC_", "OMP_", "GOMP_", "KMP_", "ACC_"];

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Inputs {
    pub executable: PathBuf,
    pub(crate) machine: String,
    /// If it has asked how many cores it has.
    pub(crate) cores: Option<u32>,
    /// If it has asked where it is.
    pub(crate) workdir: Option<PathBuf>,
    pub(crate) env: Environment,
    pub(crate) read_variables: BTreeSet<OsString>,
    pub(crate) has_read_all_variables: bool,
    /// The top-level modules that it has looked for, whether or not it found them.
    pub(crate) modules: BTreeSet<OsString>,
    /// A relative path is relative to the working folder.
    pub(crate) paths: Vec<(ByteBuf, Look, u64)>,
}

/// A way of looking at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Look {
    /// Whether it exists and what it is, and for a file its size and times.
    Status,
    LinkTarget,
    Listing,
    /// The names in a folder that could change an import. The user's other files may come and go.
    Modules,
    /// For the kernel's files, whose times say nothing.
    Content,
}

#[derive(Debug, PartialEq)]
pub enum Mismatch {
    Machine,
    Cores,
    WorkingFolder,
    Variable(OsString),
    Path(PathBuf),
}

/// Such a file is only ever read by the version that wrote it, since its name has that version.
impl Details for Inputs {
    const SIGNATURE: [u8; 16] = *b"arenite warm   1";
}

impl Inputs {
    /// Compares them with this process's surroundings, and with the variables that the restored one would get.
    pub fn check(&self, env: &Environment) -> Result<(), Mismatch> {
        for name in env.keys().chain(self.env.keys()) {
            if self.depends_on_variable(name) && env.get(name) != self.env.get(name) {
                return Err(Mismatch::Variable(name.clone()));
            }
        }
        if self.machine != machine() {
            return Err(Mismatch::Machine);
        }
        if self.cores.is_some() && self.cores != cores() {
            return Err(Mismatch::Cores);
        }
        if self.workdir.is_some() && self.workdir != std::env::current_dir().ok() {
            return Err(Mismatch::WorkingFolder);
        }
        for (path, look, digest) in &self.paths {
            let path = Path::new(OsStr::from_bytes(path));
            if self.digest(path, *look) != *digest {
                return Err(Mismatch::Path(path.into()));
            }
        }
        Ok(())
    }

    fn depends_on_variable(&self, name: &OsStr) -> bool {
        self.has_read_all_variables
            || self.read_variables.contains(name)
            || SEARCHED_PREFIXES.iter().any(|prefix| name.as_bytes().starts_with(prefix.as_bytes()))
    }

    /// The names in `folder` that an import might have found, had the folder been searched first.
    pub fn modules_in(&self, folder: &Path) -> Vec<OsString> {
        let mut names = list(folder);
        names.retain(|name| {
            let bytes = name.as_bytes();
            let stem = bytes.split(|byte| matches!(byte, b'.' | b'-')).next().unwrap_or_default();
            if !self.modules.contains(OsStr::from_bytes(stem)) {
                return false;
            }
            let endings = [".py", ".pyc", ".so", ".dist-info", ".egg-info"];
            endings.iter().any(|ending| bytes.ends_with(ending.as_bytes()))
                || folder.join(name).join("__init__.py").exists()
        });
        names
    }

    pub(crate) fn digest(&self, path: &Path, look: Look) -> u64 {
        match look {
            Look::Status => match rustix::fs::stat(path) {
                Err(errno) => hash(errno.raw_os_error()),
                // Each sandbox has folders of its own, such as its home.
                Ok(found) if FileType::from_raw_mode(found.st_mode).is_dir() => hash("folder"),
                Ok(found) => hash((
                    found.st_mode,
                    found.st_size,
                    [found.st_mtime, found.st_ctime],
                    [found.st_mtime_nsec, found.st_ctime_nsec],
                )),
            },
            Look::LinkTarget => hash(fs::read_link(path).ok()),
            Look::Listing => hash(list(path)),
            Look::Modules => hash(self.modules_in(path)),
            Look::Content => hash(fs::read(path).ok()),
        }
    }
}

fn list(folder: &Path) -> Vec<OsString> {
    let Ok(entries) = fs::read_dir(folder) else { return Vec::new() };
    let mut names: Vec<_> = entries.flatten().map(|entry| entry.file_name()).collect();
    names.retain(|name| name != "__pycache__");
    names.sort_unstable();
    names
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The kernel's build decides what is in the vDSO.
pub(crate) fn machine() -> String {
    let kernel = rustix::system::uname();
    let (release, version) = (kernel.release().to_string_lossy(), kernel.version().to_string_lossy());
    let processor = arenite_sys::restorer::processor().map(|word| format!("{word:x}")).join(" ");
    format!("{release} {version} {processor}")
}

pub(crate) fn cores() -> Option<u32> {
    Some(rustix::thread::sched_getaffinity(None).ok()?.count())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn here() -> Inputs {
        Inputs { machine: machine(), cores: cores(), ..Inputs::default() }
    }

    #[test]
    fn another_kernel_processor_or_count_of_cores_does_not_match() {
        let env = Environment::new();
        assert_eq!(here().check(&env), Ok(()));
        assert_eq!(Inputs { machine: "other".into(), ..here() }.check(&env), Err(Mismatch::Machine));
        assert_eq!(
            Inputs { cores: cores().map(|count| count + 1), ..here() }.check(&env),
            Err(Mismatch::Cores)
        );
    }

    #[test]
    fn only_names_that_an_import_would_find_count_as_modules() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["json.py", "json.txt", "other.py", "re.abi3.so"] {
            fs::write(folder.path().join(name), "").unwrap();
        }
        for name in ["json", "numpy", "numpy-1.dist-info", "other.egg-info"] {
            fs::create_dir(folder.path().join(name)).unwrap();
        }
        fs::write(folder.path().join("numpy/__init__.py"), "").unwrap();
        let inputs = Inputs { modules: ["json", "numpy", "re"].map(Into::into).into(), ..here() };
        assert_eq!(inputs.modules_in(folder.path()), ["json.py", "numpy", "numpy-1.dist-info", "re.abi3.so"]);
    }
}
