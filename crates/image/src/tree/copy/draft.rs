//! The layer that is being made. Each pass changes only what differs from the listing that it is given.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode};
use rustix::io::Errno;

use super::content;
use super::doubts::{self, Copies, Observed};
use super::listing::{File, Folder, Mark, Node, Stamp, Xattrs};
use super::source::{Source, SourceFolder, has_gone, open_below};
use crate::tree::budget::Budget;
use crate::tree::entries::{clear, create_file, make_whiteout};
use crate::tree::marks::Marks;

#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    /// The sandbox runs. A file that is changing is left to a later pass.
    Early,
    Last,
}

pub struct Draft {
    /// What the folder holds.
    pub listing: Folder,
    pub copies: Copies,
    /// A folder with one more name for each file that has several, to make the others from.
    links: PathBuf,
    marks: Marks,
    budget: Budget,
}

impl Draft {
    /// Makes the folder `files`, and `links` if that is needed.
    pub fn new(files: &Path, links: PathBuf, marks: Marks, reserve: u64) -> io::Result<Self> {
        std::fs::create_dir_all(files)?;
        let copies = Copies { top: std::fs::File::open(files)?.into(), doubts: Default::default() };
        Ok(Self { listing: Folder::blank(), copies, links, marks, budget: Budget::new(files, reserve)? })
    }

    /// Notes which copies have become outdated without their stamps showing it.
    pub fn recheck(&mut self, sources: &[Source]) -> io::Result<()> {
        doubts::recheck(&mut self.listing, std::slice::from_mut(&mut self.copies), sources);
        if self.copies.doubts.is_empty() {
            return Ok(());
        }
        let mut unlisted = std::mem::take(&mut self.copies.doubts);
        self.listing.each_file(&mut |file| {
            if unlisted.remove(&file.stamp) {
                self.copies.doubts.insert(file.stamp);
            }
        });
        // These are outdated, or have not been compared.
        for stamp in unlisted.into_iter().filter(|stamp| stamp.links > 1) {
            clear(fs::CWD, self.spare_name(stamp).as_os_str())?;
        }
        Ok(())
    }

    /// After an error, the draft is of no use.
    pub fn update(&mut self, wanted: &Folder, sources: &[Source], pass: Pass) -> io::Result<()> {
        let mut listing = std::mem::replace(&mut self.listing, Folder::blank());
        Update { draft: self, sources, pass }.folder(&mut listing, wanted, &mut Vec::new())?;
        self.listing = listing;
        Ok(())
    }

    /// Gives the files their true number of links.
    pub fn remove_spare_names(&self) -> io::Result<()> {
        clear(fs::CWD, self.links.as_os_str())
    }

    fn spare_name(&self, Stamp { source, inode, changed, size, links }: Stamp) -> PathBuf {
        self.links.join(format!("{source}-{inode}-{}-{}-{size}-{links}", changed.0, changed.1))
    }

    /// With its mark.
    fn xattrs_of(&self, folder: &Folder) -> Xattrs {
        let mut xattrs = folder.xattrs.clone();
        match folder.stored_mark() {
            Mark::None => None,
            Mark::Opaque => xattrs.insert(self.marks.name("opaque").into(), b"y".into()),
            Mark::Redirect(path) => xattrs.insert(self.marks.name("redirect").into(), path.clone()),
        };
        xattrs
    }
}

struct Update<'a> {
    draft: &'a mut Draft,
    sources: &'a [Source],
    pass: Pass,
}

/// Whether an entry can stay. What is in a folder is looked at later.
fn can_stay(present: &Node, wanted: &Node) -> bool {
    matches!((present, wanted), (Node::Folder(_), Node::Folder(_))) || present.is_same_leaf(wanted)
}

fn is_up_to_date(present: &Folder, wanted: &Folder) -> bool {
    let mut pairs = present.entries.iter().zip(&wanted.entries);
    present.attributes == wanted.attributes
        && present.xattrs == wanted.xattrs
        && (&present.mark, present.is_partial) == (&wanted.mark, wanted.is_partial)
        && present.entries.len() == wanted.entries.len()
        && pairs.all(|((name, node), (wanted_name, wanted))| name == wanted_name && can_stay(node, wanted))
}

/// Adds the path to an error of the system's.
fn failed_at(path: &[OsString], name: &OsStr, cause: io::Error) -> io::Error {
    if cause.raw_os_error().is_none() {
        return cause;
    }
    let path = Path::new("/").join(PathBuf::from_iter(path)).join(name);
    io::Error::new(cause.kind(), format!("{:.300}: {cause}", format!("{path:?}")))
}

impl Update<'_> {
    fn folder(&mut self, present: &mut Folder, wanted: &Folder, path: &mut Vec<OsString>) -> io::Result<()> {
        if !is_up_to_date(present, wanted) {
            self.entries(present, wanted, path).map_err(|cause| failed_at(path, "".as_ref(), cause))?;
        }
        for (name, inner) in present.subfolders() {
            if let Some(Node::Folder(wanted)) = wanted.entries.get(name) {
                path.push(name.clone());
                self.folder(inner, wanted, path)?;
                path.pop();
            }
        }
        Ok(())
    }

    /// Brings one folder up to date. The folders that it makes in it are left empty.
    fn entries(&mut self, present: &mut Folder, wanted: &Folder, path: &[OsString]) -> io::Result<()> {
        let to = open_below(&self.draft.copies.top, path)?;
        // New entries would inherit a default ACL.
        for name in self.draft.xattrs_of(present).keys() {
            match fs::fremovexattr(&to, name.as_slice()) {
                Ok(()) | Err(Errno::NODATA) => {}
                Err(error) => return Err(error.into()),
            }
        }
        for (name, node) in std::mem::replace(present, wanted.without_entries()).entries {
            if wanted.entries.get(&name).is_some_and(|wanted| can_stay(&node, wanted)) {
                present.entries.insert(name, node);
            } else {
                clear(to.as_fd(), &name)?;
            }
        }
        let mut from = SourceFolder::new(self.sources, path);
        for (name, node) in &wanted.entries {
            if !present.entries.contains_key(name)
                && let Some(made) =
                    self.make(&mut from, &to, name, node).map_err(|cause| failed_at(path, name, cause))?
            {
                present.entries.insert(name.clone(), made);
            }
        }
        wanted.attributes.apply(&to)?;
        content::write_xattrs(&to, &self.draft.xattrs_of(wanted))
    }

    /// Returns what it has made.
    fn make(
        &mut self,
        from: &mut SourceFolder<'_>,
        to: &OwnedFd,
        name: &OsStr,
        node: &Node,
    ) -> io::Result<Option<Node>> {
        self.draft.budget.spend(512)?;
        match node {
            Node::File(file) => return Ok(self.file(from, to, name, file)?.map(Node::File)),
            Node::Folder(_) => {
                self.draft.budget.spend(4096)?;
                fs::mkdirat(to, name, Mode::RWXU)?;
                return Ok(Some(Node::Folder(Box::new(Folder::blank()))));
            }
            Node::Symlink(attributes, target) => {
                fs::symlinkat(target, to, name)?;
                attributes.apply_at(to.as_fd(), name, FileType::Symlink)?;
            }
            Node::Fifo(attributes, acl) => {
                fs::mknodat(to, name, FileType::Fifo, Mode::empty(), 0)?;
                attributes.apply_at(to.as_fd(), name, FileType::Fifo)?;
                content::write_acl(to, name, acl)?;
            }
            Node::Whiteout => make_whiteout(to, name)?,
        }
        Ok(Some(node.clone()))
    }

    fn file(
        &mut self,
        from: &mut SourceFolder<'_>,
        to: &OwnedFd,
        name: &OsStr,
        listed: &File,
    ) -> io::Result<Option<File>> {
        if listed.stamp.links > 1 && self.link(listed.stamp, to, name)? {
            return Ok(Some(*listed));
        }
        let source = match from.open_file(listed.stamp.source, name) {
            Err(error) if has_gone(error) || self.pass == Pass::Early => return Ok(None),
            source => source?,
        };
        let Observed { found, is_settled } = doubts::observe(&source)?;
        let file = File::of(listed.stamp.source, &found);
        if file.stamp != listed.stamp && self.pass == Pass::Early {
            return Ok(None);
        }
        content::copy(&source, &found, &create_file(to, name)?, &mut self.draft.budget)?;
        if !is_settled {
            self.draft.copies.doubts.insert(file.stamp);
        }
        if listed.stamp.links > 1 {
            std::fs::create_dir_all(&self.draft.links)?;
            fs::linkat(to, name, fs::CWD, self.draft.spare_name(listed.stamp), AtFlags::empty())?;
        }
        Ok(Some(file))
    }

    /// Makes one more name for a file, if that has been copied.
    fn link(&self, stamp: Stamp, to: &OwnedFd, name: &OsStr) -> io::Result<bool> {
        let spare = self.draft.spare_name(stamp);
        let linked = match fs::linkat(fs::CWD, &spare, to, name, AtFlags::empty()) {
            Err(Errno::NOENT) => return Ok(false),
            // The source has as many names as a file can have.
            Err(Errno::MLINK) => fs::renameat(fs::CWD, &spare, to, name),
            linked => linked,
        };
        linked?;
        Ok(true)
    }
}
