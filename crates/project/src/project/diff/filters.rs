//! Has git convert files to its own form, in a sandbox.
//!
//! A filter is a program, which may run what it is given, and write to the repository. So it runs in a new sandbox on
//! the real project. Only a process without threads can launch that, so a child does: see [`crate::filter_sandbox`].

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use arenite_isolation::Backend;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use super::edits::LARGEST_PATCH;
use crate::project::checkout::Project;

/// When this executable is started under this name, it must call [`crate::filter_sandbox::main`] and nothing else.
pub const NAME: &str = "arenite-filter";

/// Where the sandbox has [`FilterJob::inputs`].
pub const INPUTS: &str = "/opt/arenite/filter";

/// Its arguments are more options for git.
pub const SCRIPT: &str = r#"n=0
while [ -f /opt/arenite/filter/$n ]; do
    name=$(cat /opt/arenite/filter/$n.name; echo x)
    git -c core.safecrlf=false "$@" hash-object -w --stdin --path="${name%x}" < /opt/arenite/filter/$n || echo failed
    n=$((n + 1))
done | git cat-file --batch"#;

pub const MOST_OUTPUT: usize = LARGEST_PATCH as usize;

#[derive(Serialize, Deserialize)]
pub struct FilterJob {
    pub project: Project,
    pub backend: Backend,
    /// The names of those that must not be passed over if they fail.
    pub filters: Vec<String>,
    /// For each number from 0, it has a file's content under that number, and its path from the top beside it.
    pub inputs: PathBuf,
    /// The file for what the script prints.
    pub output: PathBuf,
}

impl FilterJob {
    /// Whatever goes wrong shows as files that are missing from the output.
    pub async fn run(&self, data: &Path) {
        let mut command = tokio::process::Command::new("/proc/self/exe");
        command.arg0(NAME).arg(data).process_group(0).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let Ok(mut child) = command.spawn() else { return };
        if let (Some(mut stdin), Ok(job)) = (child.stdin.take(), serde_json::to_vec(self)) {
            let _ = stdin.write_all(&job).await;
        }
        let _ = child.wait().await;
    }
}

pub fn write_input(inputs: &Path, number: usize, name: &Path, content: &[u8]) -> io::Result<()> {
    fs::create_dir_all(inputs)?;
    fs::write(inputs.join(format!("{number}.name")), name.as_os_str().as_bytes())?;
    fs::write(inputs.join(number.to_string()), content)
}

/// Reads the converted files, in the order of their numbers.
pub struct Output(Option<BufReader<File>>);

impl Output {
    pub fn open(path: &Path) -> Self {
        Self(File::open(path).ok().map(BufReader::new))
    }

    /// `None` for one that could not be converted.
    pub fn next(&mut self) -> Option<Vec<u8>> {
        let reader = self.0.as_mut()?;
        let mut head = String::new();
        reader.take(200).read_line(&mut head).ok()?;
        let len: usize = head.split_once(" blob ")?.1.trim_end().parse().ok()?;
        let mut content = Vec::new();
        reader.take((len as u64).saturating_add(1)).read_to_end(&mut content).ok()?;
        if content.pop() == Some(b'\n') && content.len() == len { Some(content) } else { None }
    }
}
