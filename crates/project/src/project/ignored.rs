//! Asks git which changed files it would ignore.
//!
//! Git sees the user's real repository, which no sandbox has written to, and a work tree of our making.
//! That holds the `.gitignore` files as the sandbox left them, which are only patterns, and nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use arenite_protocol::FileKind;

use super::changes::{Change, Tree};
use super::checkout::Project;

const RULES: &str = ".gitignore";
const LONGEST_RULES: u64 = 4 << 20;

/// The names of the changes that git would ignore. `scratch` is a path for a new folder.
pub fn among(changes: &[Change<'_>], project: &Project, scratch: &Path) -> io::Result<BTreeSet<PathBuf>> {
    // A submodule goes by its own rules alone.
    let mut by_top = BTreeMap::<_, Vec<_>>::new();
    let real = Tree(File::open(&project.path)?.into());
    for change in changes {
        let mut folders = change.name.ancestors().skip(1);
        let nested = folders.find(|folder| real.find(&folder.join(".git")).is_ok_and(|git| git.is_some()));
        let top = match nested {
            Some(folder) => Some(project.path.join(folder)),
            None => project.top.clone(),
        };
        by_top.entry(top).or_default().push(change);
    }
    let mut ignored = BTreeSet::new();
    for (number, (top, changes)) in by_top.iter().enumerate() {
        ignored.extend(in_work_tree(
            changes,
            &project.path,
            top.as_deref(),
            &scratch.join(number.to_string()),
        )?);
    }
    Ok(ignored)
}

/// `known_top` is that of their work tree, if they are in one.
fn in_work_tree(
    changes: &[&Change<'_>],
    project: &Path,
    known_top: Option<&Path>,
    scratch: &Path,
) -> io::Result<Vec<PathBuf>> {
    let top = known_top.unwrap_or(project);
    let mut names = Vec::new();
    for change in changes {
        names.push(project.join(&change.name).strip_prefix(top).map_err(io::Error::other)?.to_owned());
    }
    let work_tree = scratch.join("tree");
    copy_rules(changes, &names, top, &work_tree)?;
    let repository = match known_top {
        Some(top) => top.join(".git"),
        None => make_empty_repository(scratch)?,
    };
    // Without "./", a name could be taken for a pattern's magic.
    let listed: Vec<u8> =
        names.iter().flat_map(|name| [b"./", name.as_os_str().as_bytes(), b"\0"].concat()).collect();
    fs::write(scratch.join("names"), listed)?;
    let arguments = ["check-ignore", "--no-index", "-z", "--stdin"];
    let mut ignored =
        run_git(&repository, &work_tree, &arguments, File::open(scratch.join("names"))?.into())?;
    // A file that git tracks is never ignored.
    if known_top.is_some()
        && changes.iter().zip(&names).any(|(change, name)| change.old.is_some() && ignored.contains(name))
    {
        let tracked = run_git(&repository, top, &["ls-files", "-z"], Stdio::null())?;
        ignored.retain(|name| !tracked.contains(name));
    }
    let mut found = Vec::new();
    for (change, name) in changes.iter().zip(&names) {
        if ignored.contains(name) {
            found.push(change.name.clone());
        }
    }
    Ok(found)
}

/// Makes `work_tree`, with each `.gitignore` that bears on the changes. `names` are their paths from `top`.
fn copy_rules(changes: &[&Change<'_>], names: &[PathBuf], top: &Path, work_tree: &Path) -> io::Result<()> {
    fs::create_dir_all(work_tree)?;
    let real = Tree(File::open(top)?.into());
    let folders: BTreeSet<&Path> = names.iter().flat_map(|name| name.ancestors().skip(1)).collect();
    for folder in folders {
        let path = folder.join(RULES);
        let rules = match names.binary_search(&path) {
            Ok(index) => &changes[index].new,
            Err(_) => &real.find(&path)?,
        };
        if let Some(rules) = rules
            && rules.kind() == FileKind::File
            && rules.size <= LONGEST_RULES
        {
            fs::create_dir_all(work_tree.join(folder))?;
            io::copy(&mut rules.content()?, &mut File::create(work_tree.join(path))?)?;
        }
    }
    Ok(())
}

fn make_empty_repository(scratch: &Path) -> io::Result<PathBuf> {
    let repository = scratch.join("empty");
    fs::create_dir_all(repository.join("objects"))?;
    fs::create_dir_all(repository.join("refs"))?;
    fs::write(repository.join("HEAD"), "ref: refs/heads/main\n")?;
    Ok(repository)
}

/// Runs a command of git's that prints names.
fn run_git(
    repository: &Path,
    work_tree: &Path,
    arguments: &[&str],
    stdin: Stdio,
) -> io::Result<BTreeSet<PathBuf>> {
    let mut git = Command::new("git");
    for (name, _) in std::env::vars_os() {
        if name == "GIT_INDEX_FILE" || name.as_bytes().ends_with(b"_PATHSPECS") {
            git.env_remove(name);
        }
    }
    git.args(["-c", "core.fsmonitor=false"]).args(arguments).current_dir(work_tree).stdin(stdin);
    let output = git.env("GIT_DIR", repository).env("GIT_WORK_TREE", work_tree).output();
    let output = output
        .map_err(|cause| io::Error::other(format!("cannot run git: {}", arenite_common::plain(&cause))))?;
    // Exit code 1 means that it found none.
    if !matches!(output.status.code(), Some(0 | 1)) {
        return Err(io::Error::other(format!(
            "git says {:?}",
            String::from_utf8_lossy(&output.stderr).trim()
        )));
    }
    let names = output.stdout.split(|byte| *byte == 0).filter(|name| !name.is_empty());
    Ok(names.map(|name| OsStr::from_bytes(name.strip_prefix(b"./").unwrap_or(name)).into()).collect())
}
