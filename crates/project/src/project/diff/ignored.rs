//! Asks git which changed files it would ignore.
//!
//! Git sees the user's real repository, which no sandbox has written to, and a work tree of our making.
//! That holds the `.gitignore` files as the sandbox left them, which are only patterns, and nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use arenite_protocol::FileKind;

use super::changes::Change;
use super::view::Overlay;
use crate::project::checkout::Project;
use crate::project::git::command::{Git, list_names};
use crate::project::tree::Tree;

const RULES: &str = ".gitignore";
const LONGEST_RULES: u64 = 4 << 20;
/// Of all the files of patterns that are copied to the host. Hard links and holes cost a sandbox nothing.
pub const MOST_PATTERN_BYTES: u64 = 16 << 20;

pub struct IgnoreRules<'a> {
    pub project: &'a Project,
    pub overlay: &'a Overlay,
    /// The file that has the caller's git settings.
    pub settings: &'a Path,
}

impl IgnoreRules<'_> {
    /// The names of the changes that git would ignore. `scratch` is a path for a new folder.
    pub fn among(&self, changes: &[Change<'_>], scratch: &Path) -> io::Result<BTreeSet<PathBuf>> {
        // A submodule goes by its own rules alone.
        let mut by_top = BTreeMap::<_, Vec<_>>::new();
        let has_git = |folder: &&Path| matches!(self.overlay.real.find(&folder.join(".git")), Ok(Some(_)));
        for change in changes {
            let top = match change.name.ancestors().skip(1).find(has_git) {
                Some(folder) => Some(self.project.path.join(folder)),
                None => self.project.top.clone(),
            };
            by_top.entry(top).or_default().push(change);
        }
        let mut ignored = BTreeSet::new();
        for (number, (top, changes)) in by_top.iter().enumerate() {
            ignored.extend(self.in_work_tree(changes, top.as_deref(), &scratch.join(number.to_string()))?);
        }
        Ok(ignored)
    }

    /// `known_top` is that of their work tree, if they are in one.
    fn in_work_tree(
        &self,
        changes: &[&Change<'_>],
        known_top: Option<&Path>,
        scratch: &Path,
    ) -> io::Result<Vec<PathBuf>> {
        let top = known_top.unwrap_or(&self.project.path);
        let mut names = Vec::new();
        for change in changes {
            let path = self.project.path.join(&change.name);
            names.push(path.strip_prefix(top).map_err(io::Error::other)?.to_owned());
        }
        let work_tree = scratch.join("tree");
        self.copy_rules(&names, top, &work_tree)?;
        let git = match known_top {
            Some(top) => Git::at(top),
            None => Git::without_repository(top, &scratch.join("empty"))?,
        };
        let checker = git.clone().with_work_tree(&work_tree).with_settings(self.settings);
        let arguments = ["check-ignore", "--no-index", "-z", "--stdin"];
        let mut ignored = BTreeSet::from_iter(checker.names(&arguments, &list_names(&names))?);
        // A file that git tracks is never ignored.
        if !ignored.is_empty() {
            for tracked in git.names(&["ls-files", "-z"], b"")? {
                ignored.remove(&tracked);
            }
        }
        let mut found = Vec::new();
        for (change, name) in changes.iter().zip(&names) {
            if ignored.contains(name) {
                found.push(change.name.clone());
            }
        }
        Ok(found)
    }

    /// Makes `work_tree`, with each `.gitignore` that bears on `names`, which are paths from `top`.
    fn copy_rules(&self, names: &[PathBuf], top: &Path, work_tree: &Path) -> io::Result<()> {
        fs::create_dir_all(work_tree)?;
        let above_project = Tree::at(top)?;
        let folders: BTreeSet<&Path> = names.iter().flat_map(|name| name.ancestors().skip(1)).collect();
        let mut copied = 0;
        for folder in folders {
            let path = folder.join(RULES);
            let rules = match top.join(&path).strip_prefix(&self.project.path) {
                Ok(name) => self.overlay.find_path(0, name)?.file,
                Err(_) => above_project.find(&path)?,
            };
            if let Some(rules) = rules
                && rules.kind() == FileKind::File
                && rules.stamp.size <= LONGEST_RULES
            {
                copied += rules.stamp.size;
                if copied > MOST_PATTERN_BYTES {
                    return Err(io::Error::other("the .gitignore files have over 16M in all"));
                }
                fs::create_dir_all(work_tree.join(folder))?;
                io::copy(&mut rules.content()?, &mut File::create(work_tree.join(path))?)?;
            }
        }
        Ok(())
    }
}
