//! Copies and compares the bytes and the extended attributes of single files.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;

use arenite_sys::descriptors::path_of;
use rustix::buffer::spare_capacity;
use rustix::fs::{self, SeekFrom, Stat, XattrFlags};
use rustix::io::Errno;

use super::listing::{Stamp, Xattrs};
use crate::tree::attributes::Attributes;
use crate::tree::budget::Budget;
use crate::tree::marks::is_plain_attribute;

/// The kernel's limit for a value, and for a list of names.
const LONGEST_XATTR: usize = 64 << 10;

const ACL: &str = "system.posix_acl_access";

const WRITEBACK_STRIDE: u64 = 16 << 20;

/// Those that a copy keeps, and those that are named in `also`.
pub fn read_xattrs(file: impl AsFd, also: &[String]) -> io::Result<Xattrs> {
    let mut xattrs = Xattrs::new();
    if matches!(fs::flistxattr_query(&file), Ok(0) | Err(Errno::NOTSUP)) {
        return Ok(xattrs);
    }
    let mut names = Vec::with_capacity(LONGEST_XATTR);
    fs::flistxattr(&file, spare_capacity(&mut names))?;
    for name in names.split(|byte| *byte == 0) {
        let is_asked_for = also.iter().any(|asked| asked.as_bytes() == name);
        if is_plain_attribute(name) || name.starts_with(b"system.posix_acl_") || is_asked_for {
            let mut value = Vec::with_capacity(LONGEST_XATTR);
            match fs::fgetxattr(&file, name, spare_capacity(&mut value)) {
                Ok(_) => drop(xattrs.insert(name.into(), value.as_slice().into())),
                Err(Errno::NODATA) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(xattrs)
}

pub fn write_xattrs(file: impl AsFd, xattrs: &Xattrs) -> io::Result<()> {
    for (name, value) in xattrs {
        fs::fsetxattr(&file, name.as_slice(), value, XattrFlags::empty())?;
    }
    Ok(())
}

/// For a FIFO, which must not be opened. Empty if it has none, or has gone.
pub fn read_acl(folder: &OwnedFd, name: &OsStr) -> io::Result<Box<[u8]>> {
    let mut acl = Vec::with_capacity(LONGEST_XATTR);
    match fs::lgetxattr(path_of(folder).join(name), ACL, spare_capacity(&mut acl)) {
        Ok(_) | Err(Errno::NODATA | Errno::NOTSUP | Errno::NOENT) => Ok(acl.as_slice().into()),
        Err(error) => Err(error.into()),
    }
}

pub fn write_acl(folder: &OwnedFd, name: &OsStr, acl: &[u8]) -> io::Result<()> {
    if !acl.is_empty() {
        fs::lsetxattr(path_of(folder).join(name), ACL, acl, XattrFlags::empty())?;
    }
    Ok(())
}

fn is_sparse(found: &Stat) -> bool {
    found.st_blocks as u64 * 512 < found.st_size as u64
}

/// The first range from `at` on that is not a hole. It ends within the size that was `found`.
pub fn next_data(file: &File, found: &Stat, at: u64) -> io::Result<Option<Range<u64>>> {
    let size = found.st_size as u64;
    let mut range = at..size;
    if is_sparse(found) {
        let seek = |to| match fs::seek(file, to) {
            Err(Errno::NXIO) => Ok(size),
            offset => offset,
        };
        range.start = seek(SeekFrom::Data(at))?;
        range.end = seek(SeekFrom::Hole(range.start))?.max(range.start + 1).min(size);
    }
    Ok(if range.is_empty() { None } else { Some(range) })
}

/// A program that fills a sparse file ahead of a reader, and empties it behind, could keep that reader busy for ever.
fn has_outgrown(file: &File, found: &Stat, bytes_read: u64) -> io::Result<bool> {
    Ok(bytes_read > found.st_blocks as u64 * 512 && Stamp::of(0, &fs::fstat(file)?) != Stamp::of(0, found))
}

/// Makes the new file `copy` what `source` was `found` to be. Returns false if it has given up, since that changes.
pub fn copy(source: &File, found: &Stat, copy: &File, budget: &mut Budget) -> io::Result<bool> {
    let (mut at, mut bytes_read) = (0, 0);
    while let Some(range) = next_data(source, found, at)? {
        at = range.end;
        bytes_read += range.end - range.start;
        if has_outgrown(source, found, bytes_read)? {
            return Ok(false);
        }
        budget.spend((range.end - range.start).next_multiple_of(4096))?;
        copy_range(source, copy, range)?;
    }
    if is_sparse(found) {
        copy.set_len(found.st_size as u64)?;
    }
    Attributes::of(found).apply(copy)?;
    write_xattrs(copy, &read_xattrs(source, &[])?)?;
    Ok(true)
}

/// Where the file system can, the copy shares the source's blocks.
fn copy_range(mut source: &File, mut copy: &File, range: Range<u64>) -> io::Result<()> {
    let Range { start: mut at, end } = range;
    while at < end {
        let mut to = at;
        let len = (end - at).min(WRITEBACK_STRIDE) as usize;
        match fs::copy_file_range(source, Some(&mut at), copy, Some(&mut to), len) {
            Ok(0) => break,
            // The copy has to reach the disk in the end, which takes as long again unless it starts now.
            Ok(copied) if copied >= 1 << 20 => arenite_sys::disks::start_writeback(copy.as_fd())?,
            Ok(_) => {}
            Err(Errno::XDEV | Errno::INVAL | Errno::NOTSUP | Errno::NOSYS) => {
                source.seek(io::SeekFrom::Start(at))?;
                copy.seek(io::SeekFrom::Start(at))?;
                return io::copy(&mut source.take(end - at), &mut copy).map(drop);
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Whether `copy` is what [`copy`] would make of `source` now.
pub fn is_same(source: &File, found: &Stat, copy: &File) -> io::Result<bool> {
    let copied = fs::fstat(copy)?;
    if (Attributes::of(found), found.st_size) != (Attributes::of(&copied), copied.st_size)
        || read_xattrs(source, &[])? != read_xattrs(copy, &[])?
    {
        return Ok(false);
    }
    if !is_sparse(found) {
        return has_data_of(copy, source, found);
    }
    Ok(has_data_of(copy, source, found)? && has_data_of(source, copy, &copied)?)
}

/// Whether `file` has the bytes of `other`, wherever that has no hole.
fn has_data_of(file: &File, other: &File, found: &Stat) -> io::Result<bool> {
    let stride = (found.st_size as usize).min(128 << 10);
    let (mut ours, mut theirs) = (vec![0; stride], vec![0; stride]);
    let (mut at, mut bytes_read) = (0, 0);
    while let Some(range) = next_data(other, found, at)? {
        bytes_read += range.end - range.start;
        if has_outgrown(other, found, bytes_read)? {
            return Ok(false);
        }
        at = range.start;
        while at < range.end {
            let len = stride.min((range.end - at) as usize);
            file.read_exact_at(&mut ours[..len], at)?;
            other.read_exact_at(&mut theirs[..len], at)?;
            if ours[..len] != theirs[..len] {
                return Ok(false);
            }
            at += len as u64;
        }
    }
    Ok(true)
}
