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

use super::Project;
use super::changes::{Change, Tree};

const RULES: &str = ".gitignore";
const LONGEST_RULES: u64 = 4 << 20;

/// `scratch` is a new folder's name.
pub fn among(changes: &[Change<'_>], project: &Project, scratch: &Path) -> io::Result<BTreeSet<PathBuf>> {
    // A submodule goes by its own rules alone.
    let mut by_top = BTreeMap::<_, Vec<_>>::new();
    let real = Tree(File::open(&project.path)?.into());
    for change in changes {
        let mut folders = change.name.ancestors().skip(1);
        let nested = folders.find(|folder| real.find(&folder.join(".git")).is_ok_and(|git| git.is_some()));
        by_top
            .entry(nested.map(|folder| project.path.join(folder)).or(project.top.clone()))
            .or_default()
            .push(change);
    }
    let mut ignored = BTreeSet::new();
    for (number, (top, changes)) in by_top.iter().enumerate() {
        ignored.extend(in_one(changes, &project.path, top.as_deref(), &scratch.join(number.to_string()))?);
    }
    Ok(ignored)
}

/// `known_top` is that of their work tree, if they are in one.
fn in_one(
    changes: &[&Change<'_>],
    project: &Path,
    known_top: Option<&Path>,
    scratch: &Path,
) -> io::Result<Vec<PathBuf>> {
    let (work_tree, top) = (scratch.join("tree"), known_top.unwrap_or(project));
    fs::create_dir_all(&work_tree)?;
    let from_top = |change: &&Change<'_>| project.join(&change.name).strip_prefix(top).map(Path::to_owned);
    let names = changes.iter().map(from_top).collect::<Result<Vec<_>, _>>().map_err(io::Error::other)?;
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

    let repository = known_top.map_or(scratch.join("empty"), |top| top.join(".git"));
    if known_top.is_none() {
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
    if known_top.is_some()
        && changes.iter().zip(&names).any(|(change, name)| change.old.is_some() && ignored.contains(name))
    {
        let tracked = ask(&repository, top, &["ls-files", "-z"], Stdio::null())?;
        ignored.retain(|name| !tracked.contains(name));
    }
    Ok(changes
        .iter()
        .zip(&names)
        .filter(|(_, name)| ignored.contains(*name))
        .map(|(change, _)| change.name.clone())
        .collect())
}

fn ask(
    repository: &Path,
    work_tree: &Path,
    question: &[&str],
    stdin: Stdio,
) -> io::Result<BTreeSet<PathBuf>> {
    let mut git = Command::new("git");
    for (name, _) in std::env::vars_os()
        .filter(|(name, _)| name == "GIT_INDEX_FILE" || name.as_bytes().ends_with(b"_PATHSPECS"))
    {
        git.env_remove(name);
    }
    git.args(["-c", "core.fsmonitor=false"]).args(question).current_dir(work_tree).stdin(stdin);
    let answer = git.env("GIT_DIR", repository).env("GIT_WORK_TREE", work_tree).output();
    let answer = answer
        .map_err(|cause| io::Error::other(format!("cannot run git: {}", arenite_common::plain(&cause))))?;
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
