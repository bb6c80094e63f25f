//! Runs git on the host.
//!
//! It only ever sees the real repository, which no sandbox writes to. That may still be a stranger's, so git is given
//! no command that runs a filter, and it may start no hook, monitor or download.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::MemfdFlags;

#[derive(Clone)]
pub struct Git {
    /// Names that git takes and prints are relative to this.
    folder: PathBuf,
    variables: Vec<(&'static str, PathBuf)>,
}

impl Git {
    /// For the work tree at `top`.
    pub fn at(top: &Path) -> Self {
        Self::of(&top.join(".git"), top)
    }

    pub fn of(repository: &Path, work_tree: &Path) -> Self {
        let git = Self { folder: work_tree.into(), variables: Vec::new() };
        git.with("GIT_DIR", repository).with_work_tree(work_tree).with_settings("/dev/null".as_ref())
    }

    /// For a folder that is in no repository. An empty one is made at the path `repository`.
    pub fn without_repository(folder: &Path, repository: &Path) -> io::Result<Self> {
        fs::create_dir_all(repository.join("objects"))?;
        fs::create_dir_all(repository.join("refs"))?;
        fs::write(repository.join("HEAD"), "ref: refs/heads/main\n")?;
        Ok(Self::of(repository, folder))
    }

    pub fn with(mut self, variable: &'static str, path: &Path) -> Self {
        self.variables.push((variable, path.into()));
        self
    }

    /// The file takes the place of the user's and the system's settings.
    pub fn with_settings(self, file: &Path) -> Self {
        self.with("GIT_CONFIG_GLOBAL", file)
    }

    pub fn with_work_tree(self, work_tree: &Path) -> Self {
        self.with("GIT_WORK_TREE", work_tree).within(work_tree)
    }

    pub fn within(self, folder: &Path) -> Self {
        Self { folder: folder.into(), ..self }
    }

    /// Returns what it printed.
    pub fn run(&self, arguments: &[&str], input: &[u8]) -> io::Result<Vec<u8>> {
        let mut git = command_in(&self.folder);
        for (name, _) in std::env::vars_os() {
            if name.as_bytes().starts_with(b"GIT_") {
                git.env_remove(name);
            }
        }
        git.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_NO_LAZY_FETCH", "1"), ("GIT_ALLOW_PROTOCOL", "none")]);
        git.envs(self.variables.iter().map(|(name, path)| (name, path)));
        git.args(["-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"]).args(arguments);
        // A pipe would need a second thread, which a process that launches a sandbox must not have.
        let mut stdin = File::from(rustix::fs::memfd_create("git-input", MemfdFlags::CLOEXEC)?);
        stdin.write_all(input)?;
        stdin.rewind()?;
        let output = git.stdin(stdin).output().map_err(|cause| {
            io::Error::other(format!("cannot run git: {}", arenite_common::plain(&cause)))
        })?;
        // Exit code 1 means that it found none.
        if !matches!(output.status.code(), Some(0 | 1)) {
            let complaint = String::from_utf8_lossy(&output.stderr);
            return Err(io::Error::other(format!("git says {:?}", complaint.trim())));
        }
        Ok(output.stdout)
    }

    /// Runs a command that prints names, each with a NUL after it.
    pub fn names(&self, arguments: &[&str], input: &[u8]) -> io::Result<Vec<PathBuf>> {
        let output = self.run(arguments, input)?;
        let name = |name: &[u8]| OsStr::from_bytes(name.strip_prefix(b"./").unwrap_or(name)).into();
        Ok(fields(&output).map(name).collect())
    }
}

/// It starts elsewhere, since a `.` in `PATH` would find a `git` of the project's.
pub fn command_in(folder: &Path) -> Command {
    let mut git = Command::new("git");
    git.current_dir("/").arg("-C").arg(folder);
    git
}

/// The parts of what git prints with `-z`.
pub fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split_inclusive(|byte| *byte == 0).filter_map(|field| field.strip_suffix(b"\0"))
}

/// Names as git reads them with `-z`. Without "./", a name could be taken for a pattern's magic.
pub fn list_names(names: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<u8> {
    let mut listed = Vec::new();
    for name in names {
        listed.extend([b"./", name.as_ref().as_os_str().as_bytes(), b"\0"].concat());
    }
    listed
}
