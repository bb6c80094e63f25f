//! Writes what a COPY has selected into the step's sandbox.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use arenite_common::{Error, Result, on_disk};
use arenite_image::accounts;
use arenite_image::dockerfile::{Chmod, Content, Copy, Node, NodeKind};
use arenite_image::owners::{HIGHEST_STORED_ID, stored_id};
use arenite_protocol::{CHUNK, FileTime, Ids, WriteOptions};
use arenite_sandbox::Files;

use super::select::{Item, Member};
use super::tree::{ImageTree, Tree, is_arenites_own, resolve};

const FOLDER_MODE: u32 = 0o755;

fn time_of(node: &Node) -> FileTime {
    FileTime { seconds: node.modified.0, nanos: node.modified.1 }
}

/// An id above 65534 works only in a sandbox whose image names it. Elsewhere the file gets the id that stands for it.
async fn set_owner_and_mode(files: &mut Files, path: &Path, owner: Ids, mode: u32) -> Result<()> {
    if !is_stored_as_it_is(owner) {
        for uid in [stored_id(owner.uid), owner.uid] {
            for gid in [stored_id(owner.gid), owner.gid] {
                files.change(path, Ids { uid, gid }, None).await?;
            }
        }
    }
    files.change(path, owner, Some(mode)).await
}

fn is_stored_as_it_is(owner: Ids) -> bool {
    owner.uid.max(owner.gid) <= HIGHEST_STORED_ID
}

/// Reads `USER` or `USER:GROUP`. As with Docker, a number alone stands for the group too. A bare step has only the
/// image's own accounts.
pub async fn find_owner(tree: &mut ImageTree, owner: &str, is_bare: bool) -> Result<Ids> {
    let (passwd, groups) = (tree.text("/etc/passwd").await?, tree.text("/etc/group").await?);
    let owner = owner.trim_end_matches(':');
    let whole = if owner.parse::<u64>().is_ok() { format!("{owner}:{owner}") } else { owner.into() };
    let user = accounts::resolve(&whole, &passwd, &groups, "".as_ref()).map_err(Error::invalid)?;
    if is_bare && user.entries.is_some() {
        return Err(Error::invalid(format!("the image has no user {:?}; add it first", user.name)));
    }
    Ok(Ids { uid: user.uid, gid: user.gid })
}

/// Makes a folder and those above it, also where links lead. Only the new ones get the owner and the mode.
/// Returns its path behind all links.
pub async fn make_folders(tree: &mut ImageTree, folder: &Path, owner: Ids, mode: u32) -> Result<PathBuf> {
    let (real, found) = resolve(tree, folder).await?;
    if found.is_some_and(|node| !node.is_folder()) {
        return Err(Error::invalid(format!("{folder:?} is in the image, and is not a folder")));
    }
    let mut missing = Vec::new();
    for path in real.ancestors() {
        if tree.get(path).await?.is_some() {
            break;
        }
        missing.push(path);
    }
    for path in missing.into_iter().rev() {
        tree.files.make_dir(path, false).await?;
        set_owner_and_mode(&mut tree.files, path, owner, mode).await?;
    }
    Ok(real)
}

pub struct Placer<'a> {
    tree: &'a mut ImageTree,
    copy: &'a Copy,
    owner: Option<Ids>,
    /// The folders that this step has made. With `--link` it knows no others.
    own_folders: HashSet<PathBuf>,
    /// Whether a file has been given the destination's name.
    has_renamed: bool,
    /// Where each file of the current item lies, for its hard links.
    first_names: HashMap<[u64; 3], PathBuf>,
}

impl<'a> Placer<'a> {
    pub fn new(tree: &'a mut ImageTree, copy: &'a Copy, owner: Option<Ids>) -> Self {
        let own_folders = HashSet::from(["/".into()]);
        Self { tree, copy, owner, own_folders, has_renamed: false, first_names: HashMap::new() }
    }

    /// `source` reaches the item's files, if they lie in a sandbox.
    pub async fn place(&mut self, item: &Item, mut source: Option<&mut Files>) -> Result<()> {
        self.first_names.clear();
        let destination = &self.copy.destination;
        if !item.node.is_folder() && !item.is_unpacked {
            let path = self.find_place_for_file(item).await?;
            self.tree.files.remove(&path, self.copy.link).await?;
            return self.write(&path, &item.node, self.copy.mode.as_ref(), source).await;
        }
        let mode = if item.is_unpacked { None } else { self.copy.mode.as_ref() };
        let top = self.make_folders(destination, mode).await?;
        let members = item.members.iter().map(|member| (top.join(&member.path), member));
        let members: Vec<_> = members.filter(|(path, _)| !is_arenites_own(path)).collect();
        let mut new_folders = HashSet::new();
        for (path, member) in &members {
            // Asking about each file would take as long as writing it.
            let may_exist =
                item.is_unpacked || path.parent().is_none_or(|parent| !new_folders.contains(parent));
            let replaces_anything = item.is_unpacked || self.copy.link;
            if member.node.is_folder() {
                let existing = if may_exist { self.tree.get(path).await? } else { None };
                if self.write_folder(path, member, existing, mode, replaces_anything).await? {
                    new_folders.insert(path.as_path());
                }
                continue;
            }
            if may_exist {
                self.tree.files.remove(path, replaces_anything).await?;
            }
            self.write(path, &member.node, mode, source.as_deref_mut()).await?;
        }
        // Making an entry changes its folder's time.
        for (path, member) in members.iter().filter(|(_, member)| member.node.is_folder()) {
            self.tree.files.set_time(path, time_of(&member.node)).await?;
        }
        Ok(())
    }

    async fn find_place_for_file(&mut self, item: &Item) -> Result<PathBuf> {
        let Copy { destination, mode, .. } = self.copy;
        let (real, is_folder) = if self.copy.link {
            (destination.clone(), self.own_folders.contains(destination))
        } else {
            let (real, found) = resolve(self.tree, destination).await?;
            (real, found.is_some_and(|node| node.is_folder()))
        };
        if is_folder || self.copy.names_folder {
            return Ok(self.make_folders(destination, mode.as_ref()).await?.join(&item.name));
        }
        // BuildKit would keep only the last.
        if std::mem::replace(&mut self.has_renamed, true) {
            return Err(Error::invalid(format!(
                "several files need a folder; end {destination:?} with a slash"
            )));
        }
        self.make_folders(real.parent().unwrap_or(&real), mode.as_ref()).await?;
        Ok(real)
    }

    async fn make_folders(&mut self, folder: &Path, mode: Option<&Chmod>) -> Result<PathBuf> {
        let owner = self.owner.unwrap_or(Ids::ROOT);
        let mode = if let Some(Chmod::Octal(mode)) = mode { mode & 0o777 } else { FOLDER_MODE };
        if !self.copy.link {
            return make_folders(self.tree, folder, owner, mode).await;
        }
        let mut reached = PathBuf::new();
        for name in folder {
            reached.push(name);
            if self.own_folders.insert(reached.clone()) {
                if !self.tree.get(&reached).await?.is_some_and(|node| node.is_folder()) {
                    self.tree.files.remove(&reached, false).await?;
                    self.tree.files.make_dir(&reached, false).await?;
                }
                set_owner_and_mode(&mut self.tree.files, &reached, owner, mode).await?;
            }
        }
        Ok(reached)
    }

    /// Returns whether it is new.
    async fn write_folder(
        &mut self,
        path: &Path,
        member: &Member,
        existing: Option<Node>,
        mode: Option<&Chmod>,
        replaces_anything: bool,
    ) -> Result<bool> {
        let files = &mut self.tree.files;
        let is_new = match existing {
            Some(folder) if folder.is_folder() && member.is_only_parent && !self.copy.link => {
                let owner = Ids { uid: folder.owner.0, gid: folder.owner.1 };
                set_owner_and_mode(files, path, owner, member.node.mode).await?;
                return Ok(false);
            }
            Some(folder) if folder.is_folder() => false,
            // Such as /bin, where that leads to /usr/bin.
            Some(Node { kind: NodeKind::Link(_), .. }) if !replaces_anything => {
                files.make_dir(path, true).await?;
                return Ok(false);
            }
            Some(_) if !replaces_anything => {
                return Err(Error::invalid(format!("{path:?} is in the image, and is not a folder")));
            }
            Some(_) => {
                files.remove(path, false).await?;
                true
            }
            None => true,
        };
        if is_new {
            files.make_dir(path, true).await?;
        }
        self.own_folders.insert(path.into());
        let (owner, mode) = self.owner_and_mode(&member.node, mode);
        set_owner_and_mode(&mut self.tree.files, path, owner, mode).await?;
        Ok(is_new)
    }

    /// Writes anything but a folder, at a path that is free.
    async fn write(
        &mut self,
        path: &Path,
        node: &Node,
        mode: Option<&Chmod>,
        source: Option<&mut Files>,
    ) -> Result<()> {
        let (owner, mode) = self.owner_and_mode(node, mode);
        let files = &mut self.tree.files;
        match &node.kind {
            NodeKind::Folder => {}
            NodeKind::Link(target) => {
                files.symlink(path, target).await?;
                files.set_time(path, time_of(node)).await?;
            }
            NodeKind::Fifo => files.make_fifo(path).await?,
            NodeKind::File { content, identity } => {
                // A link cannot cross mounts, so a copy may have to do.
                if let Some(first) = identity.and_then(|identity| self.first_names.get(&identity))
                    && files.hard_link(path, first).await.is_ok()
                {
                    return Ok(());
                }
                if let Some(identity) = identity {
                    self.first_names.insert(*identity, path.into());
                }
                let options =
                    WriteOptions { overwrite: true, mode: Some(mode), modified: Some(time_of(node)) };
                let mut reader = Reader::open(content, source).await?;
                let first = reader.next_chunk().await?;
                let mut next = reader.next_chunk().await?;
                // Most files are small, and their time goes into waiting for answers.
                if next.is_empty() && is_stored_as_it_is(owner) {
                    return files.put_at_once(path, options, &first, owner).await;
                }
                files.create(path, options).await?;
                files.append(&first).await?;
                while !next.is_empty() {
                    files.append(&next).await?;
                    next = reader.next_chunk().await?;
                }
                files.commit().await?;
            }
        }
        set_owner_and_mode(files, path, owner, mode).await
    }

    fn owner_and_mode(&self, node: &Node, mode: Option<&Chmod>) -> (Ids, u32) {
        let owner = self.owner.unwrap_or(Ids { uid: node.owner.0, gid: node.owner.1 });
        (owner, mode.map_or(node.mode, |change| change.apply(node.mode, node.is_folder())))
    }
}

/// Gives a file's content.
enum Reader<'a> {
    OnHost(Box<dyn Read + Send + 'a>),
    InSandbox(&'a mut Files),
    Ended,
}

impl<'a> Reader<'a> {
    async fn open(content: &'a Content, source: Option<&'a mut Files>) -> Result<Self> {
        match (content, source) {
            (Content::OnHost(extent), _) => match on_disk(|| extent.open()) {
                Ok(file) => Ok(Self::OnHost(Box::new(file))),
                Err(error) => Err(error.during("read a file of the context")),
            },
            (Content::Text(text), _) => Ok(Self::OnHost(Box::new(text.as_bytes()))),
            (Content::InSandbox { path, len }, Some(source)) => {
                source.open_and_read(path, *len).await?;
                Ok(Self::InSandbox(source))
            }
            (Content::InSandbox { path, .. }, None) => unreachable!("{path:?} was selected in a sandbox"),
        }
    }

    /// Empty at the end.
    async fn next_chunk(&mut self) -> Result<Vec<u8>> {
        let mut chunk = Vec::new();
        let has_ended = match self {
            Self::OnHost(file) => on_disk(|| file.take(CHUNK as u64).read_to_end(&mut chunk))? < CHUNK,
            Self::InSandbox(source) => {
                chunk = source.next_chunk().await?.unwrap_or_default();
                chunk.is_empty()
            }
            Self::Ended => true,
        };
        if has_ended {
            *self = Self::Ended;
        }
        Ok(chunk)
    }
}
