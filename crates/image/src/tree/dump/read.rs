//! Makes a tree from a dump, which may have been crafted.
//!
//! Each entry is new, and is made in the open folder under a name with no slash. Only folders that this has made are
//! entered. So no link is followed, and nothing outside the tree is touched.

use std::ffi::OsStr;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{self, AtFlags, FileType, Mode, Timespec, XattrFlags};
use rustix::process::{getegid, geteuid};

use super::entry::{Entry, Mark, Metadata, malformed};
use super::ids::{ACCESS_ACL, DEFAULT_ACL, IdSpace, translate_acl};
use crate::error::refused;
use crate::tree::attributes::Attributes;
use crate::tree::copy::write_acl;
use crate::tree::entries::{clear, create_file, make_whiteout, open_folder};
use crate::tree::lost_owners;
use crate::tree::marks::{Marks, is_plain_attribute};

#[derive(Clone, Copy)]
pub struct Loading {
    pub ids: IdSpace,
    /// As in [`crate::Image`].
    pub callers_id: u32,
    /// `None` for a folder that is no layer of an overlay.
    pub marks: Option<Marks>,
    /// Whether to note the owners that a single id cannot give, for when an image is saved.
    pub records_lost_owners: bool,
}

struct Loader<'a> {
    job: Loading,
    from: &'a mut dyn Read,
    top: OwnedFd,
    current: OwnedFd,
    /// Of the current folder and those above it. Each gets its own once it is full.
    levels: Vec<Metadata>,
    /// A folder in the top, with one more name for each file that has several. It is made when first needed.
    links: Option<OwnedFd>,
    links_name: String,
    link_count: u64,
}

fn checked(name: &[u8]) -> io::Result<&OsStr> {
    if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') || name.contains(&0) {
        return Err(malformed("an entry's name is a path"));
    }
    Ok(OsStr::from_bytes(name))
}

impl Loading {
    /// `top` is an empty folder.
    pub fn run(self, from: &mut dyn Read, top: OwnedFd) -> io::Result<()> {
        let Entry::Folder { metadata, mark, .. } = Entry::read(from)? else {
            return Err(malformed("a tree does not begin with a folder"));
        };
        let mut loader = Loader {
            job: self,
            from,
            current: top.try_clone()?,
            top,
            levels: vec![metadata],
            links: None,
            links_name: crate::random_name(),
            link_count: 0,
        };
        loader.mark(mark)?;
        while !loader.levels.is_empty() {
            let entry = Entry::read(loader.from)?;
            loader.add(entry)?;
        }
        Ok(())
    }
}

impl Loader<'_> {
    fn add(&mut self, entry: Entry) -> io::Result<()> {
        match entry {
            Entry::Folder { name, metadata, mark } => {
                fs::mkdirat(&self.current, checked(&name)?, Mode::RWXU)?;
                self.current = open_folder(&self.current, checked(&name)?)?;
                self.levels.push(metadata);
                self.mark(mark)
            }
            Entry::End => self.end_folder(),
            Entry::File { name, metadata, size, has_other_names } => {
                self.file(checked(&name)?, metadata, size, has_other_names)
            }
            Entry::HardLink { name, number } => {
                let links = self.links.as_ref().filter(|_| number < self.link_count);
                let links = links.ok_or_else(|| malformed("a hard link leads to no file"))?;
                Ok(fs::linkat(links, number.to_string(), &self.current, checked(&name)?, AtFlags::empty())?)
            }
            Entry::Symlink { name, metadata, target } => {
                fs::symlinkat(target.as_slice(), &self.current, checked(&name)?)?;
                self.attributes(&metadata).apply_at(self.current.as_fd(), checked(&name)?, FileType::Symlink)
            }
            Entry::Fifo { name, mut metadata } => {
                let name = checked(&name)?;
                fs::mknodat(&self.current, name, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
                if let Some(acl) = metadata.xattrs.remove(ACCESS_ACL) {
                    write_acl(&self.current, name, &self.stored_acl(acl))?;
                }
                self.attributes(&metadata).apply_at(self.current.as_fd(), name, FileType::Fifo)
            }
            Entry::Whiteout { name } if self.job.marks.is_some() => {
                Ok(make_whiteout(&self.current, checked(&name)?)?)
            }
            Entry::Whiteout { .. } | Entry::Data { .. } => Err(malformed("an entry is out of place")),
        }
    }

    fn mark(&self, mark: Mark) -> io::Result<()> {
        match (mark, self.job.marks) {
            (Mark::None, _) => Ok(()),
            (_, None) => Err(malformed("a plain folder has an overlay's mark")),
            (Mark::Opaque, Some(marks)) => marks.make_opaque(&self.current),
            (Mark::RenamedFrom(path), Some(marks @ Marks::Trusted)) => {
                Ok(fs::fsetxattr(&self.current, marks.name("redirect"), &path, XattrFlags::empty())?)
            }
            (Mark::RenamedFrom(path), Some(Marks::User)) => Err(refused(format!(
                "the image's folder {:.300} has been renamed, which only root's sandboxes can follow; restore as root",
                format!("{:?}", OsStr::from_bytes(&path))
            ))),
        }
    }

    fn end_folder(&mut self) -> io::Result<()> {
        let Some(metadata) = self.levels.pop() else { return Ok(()) };
        if self.levels.is_empty() {
            clear(self.top.as_fd(), self.links_name.as_ref())?;
            return self.finish(&self.top, metadata);
        }
        // Its mode may forbid this afterwards.
        let parent = open_folder(&self.current, "..")?;
        let folder = std::mem::replace(&mut self.current, parent);
        self.finish(&folder, metadata)
    }

    fn file(&mut self, name: &OsStr, metadata: Metadata, size: u64, has_other_names: bool) -> io::Result<()> {
        let mut file = create_file(&self.current, name)?;
        if has_other_names {
            self.keep_spare_name(name)?;
        }
        loop {
            let (offset, length) = match Entry::read(self.from)? {
                Entry::Data { offset, length } if offset <= size && length <= size - offset => {
                    (offset, length)
                }
                Entry::End => break,
                _ => return Err(malformed("a file's data is out of place")),
            };
            file.seek(SeekFrom::Start(offset))?;
            let mut writer = io::BufWriter::with_capacity(length.min(256 << 10) as usize, &file);
            if io::copy(&mut Read::take(&mut *self.from, length), &mut writer)? != length {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            writer.into_inner()?;
        }
        file.set_len(size)?;
        self.finish(&file, metadata)
    }

    fn keep_spare_name(&mut self, name: &OsStr) -> io::Result<()> {
        let links = match self.links.take() {
            Some(links) => links,
            None => {
                fs::mkdirat(&self.top, &self.links_name, Mode::RWXU)?;
                open_folder(&self.top, &self.links_name)?
            }
        };
        fs::linkat(&self.current, name, &links, self.link_count.to_string(), AtFlags::empty())?;
        self.links = Some(links);
        self.link_count += 1;
        Ok(())
    }

    /// Gives a file or a folder its metadata.
    fn finish(&self, file: impl AsFd, metadata: Metadata) -> io::Result<()> {
        if self.job.ids == IdSpace::Single && self.job.records_lost_owners {
            lost_owners::record(&file, metadata.owner);
        }
        let attributes = self.attributes(&metadata);
        // An ACL may take away the right to set the others, so those come first.
        for (name, mut value) in metadata.xattrs.into_iter().rev() {
            if name == ACCESS_ACL || name == DEFAULT_ACL {
                value = self.stored_acl(value);
            } else if !is_plain_attribute(&name) {
                return Err(malformed("an extended attribute is one of the kernel's"));
            }
            fs::fsetxattr(&file, name.as_slice(), &value, XattrFlags::empty())?;
        }
        attributes.apply(file)
    }

    fn stored_id(&self, id: u32, is_group: bool) -> u32 {
        let own = if is_group { getegid().as_raw() } else { geteuid().as_raw() };
        self.job.ids.on_disk(id, self.job.callers_id, own)
    }

    fn stored_acl(&self, mut acl: Vec<u8>) -> Vec<u8> {
        translate_acl(&mut acl, |id, is_group| self.stored_id(id, is_group));
        acl
    }

    fn attributes(&self, Metadata { owner, mode, modified, .. }: &Metadata) -> Attributes {
        Attributes {
            owner: (self.stored_id(owner.0, false), self.stored_id(owner.1, true)),
            mode: mode & 0o7777,
            modified: Timespec { tv_sec: modified.0, tv_nsec: modified.1.min(999_999_999).into() },
        }
    }
}
