//! Decides how the files that a process has mapped come back, and saves those that no path leads to.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::SeekFrom;
use rustix::io::Errno;

use crate::child::{Child, SCRATCH_BYTES};
use crate::format::{MappedFile, PAGE, UnnamedFile};
use crate::layout::{Layout, Source, add_page};
use crate::maps::Mapping;

/// What the kernel adds to the path of a file that has been deleted.
pub const DELETED: &str = " (deleted)";

/// Whether the file with this name in `/proc` lies in memory, so that no copy of the sandbox's files has it.
pub fn is_in_memory(name: &Path) -> bool {
    let name = name.as_os_str().as_encoded_bytes();
    ["/dev/", "/memfd:", "/SYSV"].iter().any(|start| name.starts_with(start.as_bytes()))
}

#[derive(Default)]
pub struct MappedFiles {
    pub files: Vec<MappedFile>,
    pub unnamed: Vec<UnnamedFile>,
    /// The index of each of those, by its name in `/proc` and its inode, and whether all of it is saved.
    known_unnamed: BTreeMap<(PathBuf, u64), (usize, bool)>,
    /// What has been found for the earlier mappings of each file.
    known_fixed: BTreeMap<(String, u64), Option<usize>>,
}

impl MappedFiles {
    pub fn index_of(&mut self, file: MappedFile) -> usize {
        if let Some(index) = self.files.iter().position(|other| *other == file) {
            return index;
        }
        self.files.push(file);
        self.files.len() - 1
    }

    /// For a mapping through which the file cannot be written. `None` if its path no longer leads to that file.
    pub fn add_fixed(&mut self, child: &Child, mapping: &Mapping) -> Option<usize> {
        let key = (mapping.name.clone(), mapping.inode);
        if let Some(known) = self.known_fixed.get(&key) {
            return *known;
        }
        let index = find_fixed(child, mapping).map(|file| self.index_of(file));
        self.known_fixed.insert(key, index);
        index
    }

    pub fn add_shared(&mut self, child: &Child, mapping: &Mapping, layout: &mut Layout) -> io::Result<usize> {
        let path = Path::new(&mapping.name);
        if !mapping.has_flag("mw") {
            if let Some(index) = self.add_fixed(child, mapping) {
                return Ok(index);
            }
        } else if !is_in_memory(path) && path.is_file() {
            return Ok(self.index_of(MappedFile::Writable(path.into())));
        }
        let (index, is_saved) = self.find_unnamed(path, mapping.inode, false);
        if !is_saved {
            let in_file = |address| mapping.offset + (address - mapping.addresses.start);
            let file = &mut self.unnamed[index];
            file.len = file.len.max(in_file(mapping.addresses.end));
            for run in pages_with_data(child, mapping)? {
                file.extents.push((in_file(run.start)..in_file(run.end), layout.save(Source::Memory(run))));
            }
        }
        Ok(self.index_of(MappedFile::Unnamed(index)))
    }

    /// Saves a file that the process has open, before any of its mappings. Returns its index among the unnamed.
    pub fn add_unnamed(&mut self, name: &Path, open: &File, layout: &mut Layout) -> io::Result<usize> {
        let found = open.metadata()?;
        let (index, is_saved) = self.find_unnamed(name, found.ino(), true);
        if is_saved {
            return Ok(index);
        }
        // The process's own offset must not move.
        let file = Rc::new(File::open(arenite_sys::descriptors::path_of(open))?);
        let unnamed = &mut self.unnamed[index];
        unnamed.len = found.len();
        let mut end = 0;
        loop {
            let start = match rustix::fs::seek(&*file, SeekFrom::Data(end)) {
                Err(Errno::NXIO) => return Ok(index),
                start => start?,
            };
            end = rustix::fs::seek(&*file, SeekFrom::Hole(start))?;
            unnamed.extents.push((start..end, layout.save(Source::File(file.clone(), start..end))));
        }
    }

    /// Returns its index, and whether all of it was saved before.
    fn find_unnamed(&mut self, name: &Path, inode: u64, is_being_saved: bool) -> (usize, bool) {
        if let Some(known) = self.known_unnamed.get(&(name.into(), inode)) {
            return *known;
        }
        let index = self.unnamed.len();
        let folder = if is_in_memory(name) { None } else { name.parent().map(Into::into) };
        self.unnamed.push(UnnamedFile { folder, len: 0, extents: Vec::new() });
        self.known_unnamed.insert((name.into(), inode), (index, is_being_saved));
        (index, false)
    }
}

fn find_fixed(child: &Child, mapping: &Mapping) -> Option<MappedFile> {
    let path = Path::new(&mapping.name);
    if !mapping.is_file() || mapping.name.ends_with(DELETED) || is_in_memory(path) || !path.is_file() {
        return None;
    }
    let file = fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    // After a write to a file of the image, an overlay's path leads to a copy, and the mapping to the original.
    if mapping.offset == 0 && !mapping.has_anonymous_pages {
        let (mut mapped, mut stored) = ([0; PAGE as usize], [0; PAGE as usize]);
        file.read_at(&mut stored, 0).ok()?;
        if child.read(mapping.addresses.start, &mut mapped).is_ok() && mapped != stored {
            return None;
        }
    }
    let found = file.metadata().ok()?;
    Some(MappedFile::Fixed {
        path: path.into(),
        len: found.len(),
        modified: (found.mtime(), found.mtime_nsec()),
    })
}

/// The addresses of a mapping that do not lie past the end of its file. Only those can be read.
pub fn within_file(child: &Child, mapping: &Mapping) -> Option<Range<u64>> {
    let Range { start, end } = mapping.addresses;
    let (mut readable, mut unreadable) = (start, end);
    while readable < unreadable {
        let middle = readable + (unreadable - readable) / PAGE / 2 * PAGE;
        if child.read(middle, &mut [0]).is_ok() {
            readable = middle + PAGE;
        } else {
            unreadable = middle;
        }
    }
    if readable > start { Some(start..readable) } else { None }
}

/// To read a page of shared memory that has never been used would take memory from the sandbox.
fn pages_with_data(child: &Child, mapping: &Mapping) -> io::Result<Vec<Range<u64>>> {
    if !is_in_memory(mapping.name.as_ref()) || mapping.has_swapped_pages {
        return Ok(Vec::from_iter(within_file(child, mapping)));
    }
    let mut runs = Vec::new();
    let mut states = [0; SCRATCH_BYTES as usize];
    for start in mapping.addresses.clone().step_by((SCRATCH_BYTES * PAGE) as usize) {
        let count = SCRATCH_BYTES.min((mapping.addresses.end - start) / PAGE);
        child.call(libc::SYS_mincore, [start, count * PAGE, child.scratch(), 0])?;
        child.read(child.scratch(), &mut states)?;
        for page in (0..count).filter(|page| states[*page as usize] & 1 == 1) {
            add_page(&mut runs, start + page * PAGE, 1);
        }
    }
    Ok(runs)
}
