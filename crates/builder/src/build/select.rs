//! Finds the files that the sources of a COPY mean.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use arenite_common::{Error, Result};
use arenite_image::archive::MOST_PATH_BYTES;
use arenite_image::dockerfile::{Copy, Filter, Node, NodeKind, Pattern, Verdict, clean, has_wildcards};

use super::tree::{Tree, resolve};

const MOST_FILES: usize = 1_000_000;

/// How much one step has selected. Its sources may name the same files again and again.
#[derive(Default)]
pub struct Tally {
    files: usize,
    path_bytes: usize,
}

impl Tally {
    fn add(&mut self, path: &Path, node: &Node) -> Result<()> {
        self.files += 1;
        self.path_bytes += path.as_os_str().len();
        if let NodeKind::Link(target) = &node.kind {
            self.path_bytes += target.as_os_str().len();
        }
        if self.files > MOST_FILES || self.path_bytes > MOST_PATH_BYTES {
            return Err(Error::invalid("it copies over a million files, or 128 MiB of names"));
        }
        Ok(())
    }
}

/// One file or folder that a source names. A folder stands for its content.
pub struct Item {
    pub name: OsString,
    pub node: Node,
    /// Each folder comes before its content.
    pub members: Vec<Member>,
    /// Whether the members are those of an archive, and replace whatever is in their way.
    pub is_unpacked: bool,
}

pub struct Member {
    /// From the item.
    pub path: PathBuf,
    pub node: Node,
    /// For a folder that is not selected itself, but has something that is.
    pub is_only_parent: bool,
}

impl Item {
    pub fn new(name: impl Into<OsString>, node: Node) -> Self {
        Self { name: name.into(), node, members: Vec::new(), is_unpacked: false }
    }
}

pub struct Selector<'a, T> {
    pub tree: &'a mut T,
    pub copy: &'a Copy,
    pub tally: &'a mut Tally,
    /// Follows the name of a source that is not there.
    pub when_missing: &'a str,
    /// Whether `**` in a source stands for any number of folders.
    pub has_deep_wildcards: bool,
}

impl<T: Tree> Selector<'_, T> {
    /// A pattern with wildcards may mean nothing.
    pub async fn by_pattern(&mut self, source: &str) -> Result<Vec<Item>> {
        let (mut source, mut includes) = (source, None);
        if self.copy.parents {
            let (start, kept) = source.split_once("/./").unwrap_or(("/", source));
            let kept = clean(&format!("/{kept}"));
            if !has_wildcards(source) {
                self.find(clean(&format!("/{start}{kept}")).as_ref()).await?;
            }
            if kept != "/" {
                includes = Some(Filter::new(&[kept[1..].into()]).map_err(Error::invalid)?);
            }
            source = start;
        }
        let mut items = Vec::new();
        for path in self.expand_wildcards(&clean(&format!("/{source}"))).await? {
            items.push(self.item(&path, includes.as_ref()).await?);
        }
        Ok(items)
    }

    pub async fn by_path(&mut self, path: &Path) -> Result<Item> {
        self.item(path, None).await
    }

    async fn find(&mut self, path: &Path) -> Result<(PathBuf, Node)> {
        match resolve(self.tree, path).await? {
            (real, Some(node)) => Ok((real, node)),
            (_, None) => {
                let shown =
                    if self.copy.from.is_some() { path } else { path.strip_prefix("/").unwrap_or(path) };
                Err(Error::invalid(format!("{shown:?} {}", self.when_missing)))
            }
        }
    }

    async fn item(&mut self, path: &Path, includes: Option<&Filter>) -> Result<Item> {
        let (real, node) = self.find(path).await?;
        self.tally.add(&real, &node)?;
        let mut item = Item::new(path.file_name().unwrap_or_default(), node);
        if item.node.is_folder() {
            item.members = self.members(&real, includes).await?;
        }
        Ok(item)
    }

    /// The part with wildcards leads through no link.
    async fn expand_wildcards(&mut self, source: &str) -> Result<Vec<PathBuf>> {
        let names: Vec<&str> = source.split('/').collect();
        let Some(first) = names.iter().position(|name| has_wildcards(name)) else {
            return Ok(vec![source.into()]);
        };
        let text = names[first..].join("/");
        let pattern =
            if self.has_deep_wildcards { Pattern::of_filter(&text) } else { Pattern::of_source(&text) };
        let pattern = pattern.map_err(Error::invalid)?;
        let (top, node) = self.find(&Path::new("/").join(names[..first].join("/"))).await?;
        let mut found = Vec::new();
        let mut waiting = if node.is_folder() { vec![PathBuf::new()] } else { Vec::new() };
        while let Some(folder) = waiting.pop() {
            for (name, node) in self.tree.list(&top.join(&folder)).await? {
                let path = folder.join(name);
                if pattern.matches(&path) {
                    found.push(top.join(path));
                } else if node.is_folder() && pattern.may_match_below(&path) {
                    waiting.push(path);
                }
            }
        }
        found.sort();
        Ok(found)
    }

    async fn members(&mut self, top: &Path, includes: Option<&Filter>) -> Result<Vec<Member>> {
        let excludes = Filter::new(&self.copy.excludes).map_err(Error::invalid)?;
        let mut members = Vec::new();
        let mut waiting = vec![(PathBuf::new(), Verdict::default(), Verdict::default())];
        while let Some((folder, folder_included, folder_excluded)) = waiting.pop() {
            for (name, node) in self.tree.list(&top.join(&folder)).await? {
                let path = folder.join(name);
                let excluded = excludes.judge(&path, &folder_excluded);
                let mut is_taken = !excluded.matches;
                let mut may_have_more = is_taken || excludes.may_differ_below(&path, &excluded);
                let mut included = Verdict::default();
                if let Some(includes) = includes {
                    included = includes.judge(&path, &folder_included);
                    is_taken &= included.matches;
                    may_have_more &= included.matches || includes.may_differ_below(&path, &included);
                }
                if node.is_folder() && may_have_more {
                    waiting.push((path.clone(), included, excluded));
                } else if !is_taken {
                    continue;
                }
                self.tally.add(&top.join(&path), &node)?;
                members.push(Member { path, node, is_only_parent: !is_taken });
            }
        }
        drop_needless_parents(&mut members);
        Ok(members)
    }
}

fn drop_needless_parents(members: &mut Vec<Member>) {
    let mut needed = HashSet::new();
    for member in members.iter().rev() {
        if (!member.is_only_parent || needed.contains(&member.path))
            && let Some(parent) = member.path.parent()
        {
            needed.insert(parent.to_owned());
        }
    }
    members.retain(|member| !member.is_only_parent || needed.contains(&member.path));
}
