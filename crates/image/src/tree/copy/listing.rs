//! What a layer holds, but for the content of its files.
//!
//! Listings are stored, so a change to these types needs a new [`super::History::VERSION`].

use std::collections::BTreeMap;
use std::ffi::{CString, OsString};
use std::path::Path;

use rustix::fs::{Stat, Timespec};
use serde::{Deserialize, Serialize};

use crate::tree::attributes::Attributes;

/// Tells one version of a sandbox's file from another, with the exceptions that [`super::doubts`] deals with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    /// The index of the source that has the file.
    pub source: u8,
    pub inode: u64,
    /// The seconds and nanoseconds of its `ctime`, which no program can set.
    pub changed: (i64, u32),
    pub size: u64,
    pub links: u32,
}

impl Stamp {
    pub fn of(source: u8, found: &Stat) -> Self {
        Self {
            source,
            inode: found.st_ino,
            changed: (found.st_ctime, found.st_ctime_nsec as u32),
            size: found.st_size as u64,
            links: found.st_nlink as u32,
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct File {
    pub stamp: Stamp,
    /// On the disk.
    pub bytes: u64,
    /// In a listing of several layers, the index of the one that has the copy.
    #[serde(skip)]
    pub layer: u8,
}

impl File {
    pub fn of(source: u8, found: &Stat) -> Self {
        Self { stamp: Stamp::of(source, found), bytes: found.st_blocks as u64 * 512, layer: 0 }
    }
}

/// How a folder of a layer relates to the layers below.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Mark {
    /// Their folder of the same name shows through.
    None,
    Opaque,
    /// It was renamed, and their folder at this path shows through.
    Redirect(Vec<u8>),
}

/// Names and values.
pub type Xattrs = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Folder {
    pub attributes: Attributes,
    pub xattrs: Xattrs,
    pub mark: Mark,
    /// Whether the overlay's lowest layer is a folder of the host, which may change at any time.
    pub is_over_host: bool,
    /// Whether it lists only what has changed since an earlier snapshot, whose layer has the mark.
    pub is_partial: bool,
    pub entries: BTreeMap<OsString, Node>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Node {
    Folder(Box<Folder>),
    File(File),
    Symlink(Attributes, CString),
    /// With its ACL, or nothing.
    Fifo(Attributes, Box<[u8]>),
    Whiteout,
}

/// No folder has this mode.
const BLANK: u32 = u32::MAX;

impl Node {
    /// Whether they are the same, and not folders.
    pub fn is_same_leaf(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(a), Self::File(b)) => a.stamp == b.stamp,
            (Self::Symlink(a, a_target), Self::Symlink(b, b_target)) => a == b && a_target == b_target,
            (Self::Fifo(a, a_acl), Self::Fifo(b, b_acl)) => a == b && a_acl == b_acl,
            (Self::Whiteout, Self::Whiteout) => true,
            _ => false,
        }
    }

    /// What it counts as in a layer's size.
    pub fn bytes(&self) -> u64 {
        match self {
            Self::Folder(folder) => folder.bytes(),
            Self::File(file) => file.bytes.max(512),
            Self::Symlink(_, target) => 512 + target.count_bytes() as u64,
            Self::Fifo(_, acl) => 512 + acl.len() as u64,
            Self::Whiteout => 512,
        }
    }
}

impl Folder {
    /// One that has yet to be read or written.
    pub fn blank() -> Self {
        Self {
            attributes: Attributes { owner: (0, 0), mode: BLANK, modified: Timespec::default() },
            xattrs: Xattrs::new(),
            mark: Mark::None,
            is_over_host: false,
            is_partial: false,
            entries: BTreeMap::new(),
        }
    }

    pub fn is_blank(&self) -> bool {
        self.attributes.mode == BLANK
    }

    pub fn without_entries(&self) -> Self {
        Self { xattrs: self.xattrs.clone(), mark: self.mark.clone(), entries: BTreeMap::new(), ..*self }
    }

    /// The mark that the folder has on the disk.
    pub fn stored_mark(&self) -> &Mark {
        if self.is_partial { &Mark::None } else { &self.mark }
    }

    pub fn bytes(&self) -> u64 {
        let xattrs: usize = self.xattrs.iter().map(|(name, value)| name.len() + value.len()).sum();
        4096 + xattrs as u64 + self.entries.values().map(Node::bytes).sum::<u64>()
    }

    pub fn subfolders(&mut self) -> impl Iterator<Item = (&OsString, &mut Self)> {
        self.entries.iter_mut().filter_map(|(name, node)| match node {
            Node::Folder(folder) => Some((name, &mut **folder)),
            _ => None,
        })
    }

    /// At any depth.
    pub fn each_file(&mut self, visit: &mut impl FnMut(&mut File)) {
        for node in self.entries.values_mut() {
            match node {
                Node::Folder(folder) => folder.each_file(visit),
                Node::File(file) => visit(file),
                _ => {}
            }
        }
    }

    /// Adds the listing of the next snapshot's layer.
    pub fn apply(&mut self, mut above: Self) {
        let entries = std::mem::take(&mut above.entries);
        *self = Self { entries: std::mem::take(&mut self.entries), is_partial: false, ..above };
        for (name, node) in entries {
            match (self.entries.get_mut(&name), node) {
                (Some(Node::Folder(own)), Node::Folder(above)) if above.is_partial => own.apply(*above),
                (_, node) => drop(self.entries.insert(name, node)),
            }
        }
    }

    /// Puts `other` at the path `at`, in place of anything but a folder there.
    pub fn graft(&mut self, at: &Path, mut other: Self) {
        let usual = Attributes { owner: (0, 0), mode: 0o755, modified: other.attributes.modified };
        if self.is_blank() {
            self.attributes = usual;
        }
        let mut names = at.iter();
        if let Some(name) = names.next() {
            let mut inner = match self.entries.remove(name) {
                Some(Node::Folder(inner)) => inner,
                _ => Box::new(Self::blank()),
            };
            inner.graft(names.as_path(), other);
            self.entries.insert(name.into(), Node::Folder(inner));
            return;
        }
        for (name, node) in std::mem::take(&mut self.entries) {
            match (other.entries.remove(&name), node) {
                (Some(Node::Folder(theirs)), Node::Folder(mut own)) => {
                    own.graft("".as_ref(), *theirs);
                    other.entries.insert(name, Node::Folder(own))
                }
                (theirs, own) => other.entries.insert(name, theirs.unwrap_or(own)),
            };
        }
        if other.mark == Mark::None {
            other.mark = self.mark.clone();
        }
        *self = other;
    }
}
