//! The files that a COPY reads or writes: those of the build's context, or of an image, seen through a sandbox.
//!
//! Every path here is absolute. No link leads out of a tree, since its root is all that there is.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arenite_common::{Error, ErrorKind, Result};
use arenite_image::contents::{Contents, Entry, Kind};
use arenite_image::dockerfile::{Content, Node, NodeKind};
use arenite_protocol::{FileInfo, FileKind};
use arenite_sandbox::Files;

use super::step_sandbox::StepSandbox;

const MOST_LINKS: usize = 255;
const PAGE: u32 = 4096;

/// Whether a sandbox has its own version of this path, whatever its image has there.
pub fn is_arenites_own(path: &Path) -> bool {
    ["/dev", "/proc", "/sys", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf"]
        .iter()
        .any(|own| path.starts_with(own))
}

pub trait Tree: Send {
    /// What is at `path`, which has no link before its last name.
    fn get(&mut self, path: &Path) -> impl Future<Output = Result<Option<Node>>> + Send;

    /// A folder's entries, by name.
    fn list(&mut self, folder: &Path) -> impl Future<Output = Result<Vec<(OsString, Node)>>> + Send;
}

/// Where `path` leads behind all links, and what is there.
pub async fn resolve(tree: &mut impl Tree, path: &Path) -> Result<(PathBuf, Option<Node>)> {
    let names = |path: &Path| -> Vec<OsString> { path.iter().rev().map(Into::into).collect() };
    let mut waiting = names(path);
    let mut reached = PathBuf::from("/");
    let mut found = None;
    let mut links = 0;
    while let Some(name) = waiting.pop() {
        if found.as_ref().is_some_and(|node: &Node| !node.is_folder()) {
            return Err(Error::invalid(format!("{reached:?} is not a folder, so there is no {path:?}")));
        }
        if name == ".." {
            reached.pop();
        } else if name != "." {
            reached.push(name);
        }
        found = tree.get(&reached).await?;
        if let Some(Node { kind: NodeKind::Link(target), .. }) = &found {
            links += 1;
            if links > MOST_LINKS {
                return Err(Error::invalid(format!("the links at {path:?} lead in a circle")));
            }
            waiting.extend(names(target));
            reached.pop();
            found = None;
        }
    }
    Ok((reached, found))
}

/// All of it belongs to root.
pub struct ContextTree<'a>(pub &'a Contents);

fn node_of_entry(Entry { kind, mode, modified, .. }: &Entry) -> Node {
    let kind = match kind {
        Kind::Folder => NodeKind::Folder,
        Kind::File(extent) => NodeKind::File { content: Content::OnHost(extent.clone()), identity: None },
        Kind::Link(target) => NodeKind::Link(target.clone()),
    };
    Node { kind, mode: *mode, owner: (0, 0), modified: (*modified, 0) }
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

impl Tree for ContextTree<'_> {
    async fn get(&mut self, path: &Path) -> Result<Option<Node>> {
        Ok(self.0.get(relative(path)).map(node_of_entry))
    }

    async fn list(&mut self, folder: &Path) -> Result<Vec<(OsString, Node)>> {
        // Nothing else here waits, and a large walk must notice a cancel.
        tokio::task::yield_now().await;
        let folder = relative(folder);
        let own = self.0.below(folder).filter(|(path, _)| path.parent() == Some(folder));
        Ok(own
            .map(|(path, entry)| (path.file_name().unwrap_or_default().into(), node_of_entry(entry)))
            .collect())
    }
}

pub struct ImageTree {
    pub files: Files,
    sandbox: StepSandbox,
}

/// `None` for a socket or a device.
fn node_of_info(path: &Path, info: FileInfo) -> Result<Option<Node>> {
    const FIFO: u32 = 0o01;
    let unreadable = || ErrorKind::Internal.error(format!("cannot read {path:?}"));
    let owner = info.owner.parse().ok().zip(info.group.parse().ok()).ok_or_else(unreadable)?;
    let kind = match info.kind() {
        FileKind::Folder => NodeKind::Folder,
        FileKind::File => {
            // Inode numbers alone may repeat across mounts.
            let identity = Some([info.inode, info.size, info.changed.nanos.into()]);
            NodeKind::File { content: Content::InSandbox { path: path.into(), len: info.size }, identity }
        }
        FileKind::Symlink => {
            NodeKind::Link(OsStr::from_bytes(&info.link_target.ok_or_else(unreadable)?).into())
        }
        FileKind::Other if info.mode >> 12 == FIFO => NodeKind::Fifo,
        FileKind::Other => return Ok(None),
    };
    Ok(Some(Node {
        kind,
        mode: info.mode & 0o7777,
        owner,
        modified: (info.modified.seconds, info.modified.nanos),
    }))
}

impl ImageTree {
    pub async fn of(sandbox: StepSandbox) -> Result<Self> {
        let mut files = sandbox.instance().files().await?;
        files.use_numeric_owners().await?;
        Ok(Self { files, sandbox })
    }

    pub fn into_sandbox(self) -> StepSandbox {
        self.sandbox
    }

    /// Empty if there is no such file.
    pub async fn text(&mut self, path: &str) -> Result<String> {
        if self.files.open(path.as_ref()).await.is_err() {
            return Ok(String::new());
        }
        let bytes = self.files.load(4 << 20).await?;
        let bytes = bytes.ok_or_else(|| Error::invalid(format!("{path} has over 4 MiB")))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    async fn list_all(&mut self, folder: &Path) -> Result<Vec<(OsString, Node)>> {
        let mut entries = Vec::new();
        let mut after = Vec::new();
        loop {
            let page = self.files.list(folder, &after, PAGE).await?;
            let is_last = page.len() < PAGE as usize;
            for info in page {
                after = info.name.to_vec();
                let name = OsStr::from_bytes(&after);
                let path = folder.join(name);
                let added = &self.sandbox.instance().facts().added;
                if !is_arenites_own(&path)
                    && !added.iter().any(|added| added.path == relative(&path))
                    && let Some(node) = node_of_info(&path, info)?
                {
                    entries.push((name.into(), node));
                }
            }
            if is_last {
                return Ok(entries);
            }
        }
    }
}

impl Tree for ImageTree {
    async fn get(&mut self, path: &Path) -> Result<Option<Node>> {
        match self.files.describe(path).await {
            Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
            info => node_of_info(path, info?),
        }
    }

    /// Leaves out what is Arenite's own.
    async fn list(&mut self, folder: &Path) -> Result<Vec<(OsString, Node)>> {
        let mut entries = self.list_all(folder).await?;
        if folder == "/"
            && let Some(index) = entries.iter().position(|(name, node)| name == "etc" && node.is_folder())
            && self.list_all("/etc".as_ref()).await?.is_empty()
        {
            entries.remove(index);
        }
        Ok(entries)
    }
}
