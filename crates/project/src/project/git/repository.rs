//! Finds the parts of a repository that lie outside the project.
//!
//! A project may be a stranger's, and its files can name any folder of the user's. So each of those counts only with
//! evidence that it belongs to the project.

use std::fs;
use std::path::{Component, Path, PathBuf};

use arenite_isolation::{Access, Mount};

use super::command::Git;
use super::index;
use crate::project::tree::Tree;

/// Git follows alternates no deeper.
const DEEPEST_ALTERNATES: usize = 6;

/// The nearest folder at or above `path` that has a `.git`.
pub fn work_tree_of(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.join(".git").exists())
}

/// The real path of the folder that has a work tree's index.
pub fn git_dir(top: &Path) -> Option<PathBuf> {
    if top.join(".git").is_dir() {
        return top.join(".git").canonicalize().ok();
    }
    follow_pointer(top, ".git", "gitdir:")
}

/// The repository of a worktree, a submodule or a `--separate-git-dir`.
pub fn outside_repository(project: &Path) -> Option<PathBuf> {
    let git_dir = git_dir(project)?;
    if git_dir.starts_with(project) {
        return None;
    }
    let is_worktree = follow_pointer(&git_dir, "gitdir", "") == Some(project.join(".git"));
    let is_submodule =
        project.ancestors().skip(1).any(|above| git_dir.starts_with(above.join(".git/modules")));
    let repository = follow_pointer(&git_dir, "commondir", "").unwrap_or(git_dir);
    let belongs = is_worktree || is_submodule || is_known_to_index(project);
    if belongs && repository.join("objects").is_dir() { Some(repository) } else { None }
}

/// Whether git has seen one of these very files. No archive can bring an inode and a change time along.
fn is_known_to_index(project: &Path) -> bool {
    let (Ok(tree), Ok(tracked)) = (Tree::at(project), index::list(&Git::at(project))) else { return false };
    tracked.iter().any(|entry| matches!(tree.find(&entry.name), Ok(Some(file)) if entry.is_still(&file)))
}

/// The real path that a file in `folder` names, after `prefix`.
fn follow_pointer(folder: &Path, name: &str, prefix: &str) -> Option<PathBuf> {
    let text = read_text(&folder.join(name))?;
    folder.join(text.strip_prefix(prefix)?.trim()).canonicalize().ok()
}

fn read_text(file: &Path) -> Option<String> {
    if file.is_file() { fs::read_to_string(file).ok() } else { None }
}

/// A repository's own folder, and those that it has for its submodules and worktrees.
pub fn folders_of(repository: &Path) -> Vec<PathBuf> {
    let mut waiting = vec![repository.to_owned()];
    let mut found = Vec::new();
    while let Some(folder) = waiting.pop() {
        // A submodule's name may have several parts.
        if folder != repository && !folder.join("HEAD").exists() {
            waiting.extend(subfolders(&folder));
            continue;
        }
        waiting.extend(subfolders(&folder.join("modules")));
        waiting.extend(subfolders(&folder.join("worktrees")));
        found.push(folder);
    }
    found
}

fn subfolders(folder: &Path) -> Vec<PathBuf> {
    if folder.is_symlink() {
        return Vec::new();
    }
    let Ok(entries) = fs::read_dir(folder) else { return Vec::new() };
    let folders = entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.map(|entry| entry.path()).collect()
}

/// The folders of objects that a repository borrows, as after `git clone --reference` or `--shared`. Those in the
/// project are left out.
pub fn borrowed_stores(repository: &Path, project: &Path) -> Vec<Mount> {
    let mut mounts: Vec<Mount> = Vec::new();
    for folder in folders_of(repository) {
        let own = folder.join("objects");
        let mut stores = alternates(&own);
        if let Ok(target) = fs::read_link(&own) {
            stores.push(without_dots(&folder.join(target)));
        }
        if stores.is_empty() {
            continue;
        }
        stores.retain(|store| has_history_of(store, &folder));
        // What such a store borrows in turn was not the stranger's choice.
        for _ in 0..DEEPEST_ALTERNATES {
            for store in std::mem::take(&mut stores) {
                if let Ok(source) = store.canonicalize()
                    && !source.starts_with(project)
                    && !source.starts_with(repository)
                    && is_object_store(&source)
                    && store.to_str().and(source.to_str()).is_some()
                    && mounts.iter().all(|mount| mount.destination != store)
                {
                    stores.extend(alternates(&store));
                    mounts.push(Mount { source, destination: store, access: Access::Read });
                }
            }
        }
    }
    mounts
}

fn is_object_store(folder: &Path) -> bool {
    folder.ends_with("objects") && folder.join("pack").is_dir()
}

fn alternates(store: &Path) -> Vec<PathBuf> {
    let text = read_text(&store.join("info/alternates")).unwrap_or_default();
    let paths = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    paths.map(|path| without_dots(&store.join(path))).collect()
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain
}

/// Whether the store has one of the repository's latest commits, or else its first.
fn has_history_of(store: &Path, repository: &Path) -> bool {
    let git = Git::of(repository, repository);
    for choice in ["--max-count=500", "--max-parents=0"] {
        let commits = git.run(&["rev-list", "--all", choice], b"").unwrap_or_default();
        let in_store = git.clone().with("GIT_OBJECT_DIRECTORY", store);
        let kinds = in_store.run(&["cat-file", "--batch-check=%(objecttype)"], &commits).unwrap_or_default();
        if kinds.split(|byte| *byte == b'\n').any(|kind| kind == b"commit") {
            return true;
        }
    }
    false
}
