//! Asks git which changed files it would ignore.
//!
//! Git sees the user's real repository, which no sandbox has written to, and a work tree of our making.
//! That holds the `.gitignore` files as the sandbox left them, which are only patterns, and nothing else.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use arenite_protocol::FileKind;

use super::Project;
use super::changes::{Change, Tree};

const RULES: &str = ".gitignore";
const LONGEST_RULES: u64 = 4 << 20;

/// `prefix` leads from the work tree's top to the project. `scratch` is a new folder's name.
pub fn among(
    changes: &[Change<'_>],
    project: &Project,
    prefix: &Path,
    scratch: &Path,
) -> io::Result<BTreeSet<PathBuf>> {
    let (work_tree, top) = (scratch.join("tree"), project.top.as_ref().unwrap_or(&project.path));
    fs::create_dir_all(&work_tree)?;
    let names: Vec<_> = changes.iter().map(|change| prefix.join(&change.name)).collect();
    let real = Tree(File::open(top)?.into());
    for folder in names.iter().flat_map(|name| name.ancestors().skip(1)).collect::<BTreeSet<_>>() {
        let path = folder.join(RULES);
        let changed = names.binary_search(&path).ok().map(|at| &changes[at].new);
        let unchanged = real.find(&path)?;
        if let Some(rules) = changed.unwrap_or(&unchanged)
            && rules.kind() == FileKind::File
            && rules.size <= LONGEST_RULES
        {
            fs::create_dir_all(work_tree.join(folder))?;
            io::copy(&mut rules.content()?, &mut File::create(work_tree.join(path))?)?;
        }
    }

    let repository = project.top.as_ref().map_or(scratch.join("empty"), |top| top.join(".git"));
    if project.top.is_none() {
        ["objects", "refs"].iter().try_for_each(|name| fs::create_dir_all(repository.join(name)))?;
        fs::write(repository.join("HEAD"), "ref: refs/heads/main\n")?;
    }
    // Without "./", a name could be taken for a pattern's magic.
    let listed: Vec<u8> =
        names.iter().flat_map(|name| [b"./", name.as_os_str().as_bytes(), b"\0"].concat()).collect();
    fs::write(scratch.join("names"), listed)?;
    let question = ["check-ignore", "--no-index", "-z", "--stdin"];
    let mut ignored = ask(&repository, &work_tree, &question, File::open(scratch.join("names"))?.into())?;
    // A file that git tracks is never ignored.
    if project.top.is_some()
        && changes.iter().zip(&names).any(|(change, name)| change.old.is_some() && ignored.contains(name))
    {
        let tracked = ask(&repository, top, &["ls-files", "-z", "--recurse-submodules"], Stdio::null())?;
        ignored.retain(|name| !tracked.contains(name));
    }
    Ok(ignored.iter().filter_map(|name| Some(name.strip_prefix(prefix).ok()?.into())).collect())
}

fn ask(
    repository: &Path,
    work_tree: &Path,
    question: &[&str],
    stdin: Stdio,
) -> io::Result<BTreeSet<PathBuf>> {
    let mut git = Command::new("git");
    git.args(["-c", "core.fsmonitor=false"]).args(question).current_dir(work_tree).stdin(stdin);
    let answer =
        git.env("GIT_DIR", repository).env("GIT_WORK_TREE", work_tree).env_remove("GIT_INDEX_FILE").output();
    let answer = answer
        .map_err(|cause| io::Error::other(format!("cannot run git: {}", crate::error::plain(&cause))))?;
    // With 1 it says that it found none.
    if !matches!(answer.status.code(), Some(0 | 1)) {
        return Err(io::Error::other(format!(
            "git says {:?}",
            String::from_utf8_lossy(&answer.stderr).trim()
        )));
    }
    let names = answer.stdout.split(|byte| *byte == 0).filter(|name| !name.is_empty());
    Ok(names.map(|name| OsStr::from_bytes(name.strip_prefix(b"./").unwrap_or(name)).into()).collect())
}
