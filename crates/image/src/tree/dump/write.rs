//! Writes the dump of a tree that nothing is changing.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use arenite_sys::descriptors::path_of;
use rustix::fs::{self, AtFlags, FileType, Stat};

use super::entry::{Entry, Mark, Metadata};
use super::ids::{ACCESS_ACL, DEFAULT_ACL, IdSpace, Ownership, translate_acl};
use crate::tree::copy::{next_data, open_file, read_acl, read_xattrs};
use crate::tree::entries::{is_whiteout, kind, names, open_folder};
use crate::tree::lost_owners;
use crate::tree::marks::Marks;

#[derive(Clone, Copy)]
pub struct Dumping {
    pub ids: IdSpace,
    pub ownership: Ownership,
    /// `None` for a folder that a sandbox has had as it is. What looks like a mark there is a forgery.
    pub marks: Option<Marks>,
}

struct Level {
    name: OsString,
    inode: u64,
    owner: (u32, u32),
    /// The entries still to write, last first.
    names: Vec<OsString>,
}

struct Dumper<'a> {
    job: Dumping,
    to: &'a mut dyn Write,
    /// The only folder that is open, so that depth costs no descriptors.
    current: OwnedFd,
    levels: Vec<Level>,
    /// The number of each file with several names, by its inode.
    linked: HashMap<u64, u64>,
}

fn changed() -> io::Error {
    io::Error::other("it changed while it was read")
}

impl Dumping {
    pub fn run(self, top: OwnedFd, to: &mut dyn Write) -> io::Result<()> {
        let mut dumper = Dumper { job: self, to, current: top, levels: Vec::new(), linked: HashMap::new() };
        dumper.begin_folder("".as_ref())?;
        while let Some(level) = dumper.levels.last_mut() {
            match level.names.pop() {
                Some(name) => dumper.entry(&name).map_err(|cause| dumper.failed_at(&name, cause))?,
                None => dumper.end_folder()?,
            }
        }
        Ok(())
    }
}

impl Dumper<'_> {
    fn failed_at(&self, name: &OsStr, cause: io::Error) -> io::Error {
        let path = self.levels.iter().map(|level| &level.name).collect::<PathBuf>().join(name);
        let why = arenite_common::plain(&cause);
        io::Error::new(cause.kind(), format!("at {:.300}: {why}", format!("{path:?}")))
    }

    /// For the folder that has just become the current one.
    fn begin_folder(&mut self, name: &OsStr) -> io::Result<()> {
        let found = fs::fstat(&self.current)?;
        let marks = self.job.marks.map(|marks| [marks.name("opaque"), marks.name("redirect")]);
        let mut xattrs = read_xattrs(&self.current, marks.as_ref().map_or(&[], |marks| marks.as_slice()))?;
        let mark = match marks.map(|marks| marks.map(|mark| xattrs.remove(mark.as_bytes()))) {
            Some([Some(opaque), _]) if opaque == b"y" => Mark::Opaque,
            Some([_, Some(path)]) => Mark::RenamedFrom(path),
            _ => Mark::None,
        };
        let metadata = self.metadata(&found, self.owner_of_open(&self.current), xattrs);
        let mut names = names(&self.current)?;
        names.sort_by(|first, second| second.cmp(first));
        self.levels.push(Level { name: name.into(), inode: found.st_ino, owner: metadata.owner, names });
        Entry::Folder { name: name.as_bytes().into(), metadata, mark }.write(self.to)
    }

    fn end_folder(&mut self) -> io::Result<()> {
        self.levels.pop();
        if let Some(parent) = self.levels.last() {
            self.current = open_folder(&self.current, "..")?;
            // Had anything moved the folder, `..` could lead out of the tree.
            if fs::fstat(&self.current)?.st_ino != parent.inode {
                return Err(changed());
            }
        }
        Entry::End.write(self.to)
    }

    fn entry(&mut self, name: &OsStr) -> io::Result<()> {
        let found = fs::statat(&self.current, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let folders_owner = self.levels.last().map(|level| level.owner).unwrap_or_default();
        let entry = match kind(&found) {
            FileType::Directory => {
                self.current = open_folder(&self.current, name)?;
                return self.begin_folder(name);
            }
            FileType::RegularFile => return self.file(name),
            FileType::Symlink => Entry::Symlink {
                name: name.as_bytes().into(),
                metadata: self.metadata(&found, folders_owner, BTreeMap::new()),
                target: fs::readlinkat(&self.current, name, Vec::new())?.into_bytes(),
            },
            FileType::Fifo => {
                let mut xattrs = BTreeMap::new();
                let acl = read_acl(&self.current, name)?;
                if !acl.is_empty() {
                    xattrs.insert(ACCESS_ACL.to_vec(), acl.into_vec());
                }
                let metadata = self.metadata(&found, folders_owner, xattrs);
                Entry::Fifo { name: name.as_bytes().into(), metadata }
            }
            _ if is_whiteout(&found) && self.job.marks.is_some() => {
                Entry::Whiteout { name: name.as_bytes().into() }
            }
            // A socket means nothing without its process.
            _ => return Ok(()),
        };
        entry.write(self.to)
    }

    fn file(&mut self, name: &OsStr) -> io::Result<()> {
        let mut file = open_file(&self.current, name)?;
        let found = fs::fstat(&file)?;
        let name = name.as_bytes().to_vec();
        let has_other_names = found.st_nlink > 1;
        if has_other_names {
            if let Some(&number) = self.linked.get(&found.st_ino) {
                return Entry::HardLink { name, number }.write(self.to);
            }
            self.linked.insert(found.st_ino, self.linked.len() as u64);
        }
        let metadata = self.metadata(&found, self.owner_of_open(&file), read_xattrs(&file, &[])?);
        Entry::File { name, metadata, size: found.st_size as u64, has_other_names }.write(self.to)?;
        let mut at = 0;
        while let Some(range) = next_data(&file, &found, at)? {
            let length = range.end - range.start;
            Entry::Data { offset: range.start, length }.write(self.to)?;
            file.seek(SeekFrom::Start(range.start))?;
            if io::copy(&mut (&file).take(length), self.to)? != length {
                return Err(changed());
            }
            at = range.end;
        }
        Entry::End.write(self.to)
    }

    /// Its owner where there is only one id.
    fn owner_of_open(&self, file: impl AsFd) -> (u32, u32) {
        let Ownership { usual_owner, .. } = self.job.ownership;
        if self.job.ids != IdSpace::Single || self.job.marks.is_none() {
            return usual_owner;
        }
        lost_owners::recorded(&path_of(&file.as_fd())).unwrap_or(usual_owner)
    }

    fn metadata(
        &self,
        found: &Stat,
        sole_owner: (u32, u32),
        mut xattrs: BTreeMap<Vec<u8>, Vec<u8>>,
    ) -> Metadata {
        let Dumping { ids, ownership, .. } = self.job;
        let in_sandbox = |id| ids.in_sandbox(id, ownership.callers_id);
        let owner = match ids {
            _ if ownership.is_all_usual_owners => ownership.usual_owner,
            IdSpace::Single => sole_owner,
            _ => (in_sandbox(found.st_uid), in_sandbox(found.st_gid)),
        };
        for name in [ACCESS_ACL, DEFAULT_ACL] {
            if let Some(acl) = xattrs.get_mut(name) {
                translate_acl(acl, |id, _| in_sandbox(id));
            }
        }
        let modified = (found.st_mtime as _, found.st_mtime_nsec as _);
        Metadata { owner, mode: found.st_mode & 0o7777, modified, xattrs }
    }
}
