//! Reads tar archives that may be compressed, damaged or hostile.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::refused;

/// The most that may lie between two entries' contents. The tar reader keeps all of it in memory.
const LONGEST_HEADERS: u64 = 1 << 20;

/// Some bytes of a file of ours.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Extent {
    pub file: PathBuf,
    pub offset: u64,
    pub len: u64,
}

impl Extent {
    pub fn whole(file: &Path) -> io::Result<Self> {
        Ok(Self { file: file.into(), offset: 0, len: file.metadata()?.len() })
    }

    pub fn open(&self) -> io::Result<io::Take<File>> {
        let mut file = File::open(&self.file)?;
        file.seek(SeekFrom::Start(self.offset))?;
        Ok(file.take(self.len))
    }
}

/// Undoes gzip or zstd, going by the first bytes. Also says whether there was either.
pub fn decompress<'a>(stream: impl Read + 'a) -> io::Result<(Box<dyn Read + 'a>, bool)> {
    let mut stream = BufReader::with_capacity(256 << 10, stream);
    let other =
        |name| Err(refused(format!("it is compressed with {name}; use gzip or zstd, or decompress it")));
    let plain: Box<dyn Read> = match stream.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(stream)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(stream)?)
        }
        [0xfd, b'7', b'z', b'X', b'Z', ..] => return other("xz"),
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', ..] => return other("bzip2"),
        _ => return Ok((Box::new(stream), false)),
    };
    Ok((Box::new(BufReader::with_capacity(256 << 10, plain)), true))
}

/// A stream that gives only as much as it has been allowed, and notes when it has run dry.
pub struct Metered<R> {
    stream: R,
    allowance: Rc<Cell<u64>>,
    ran_dry: bool,
}

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.stream.read(buffer)?;
        self.ran_dry |= len == 0 && !buffer.is_empty();
        let left = self.allowance.get().checked_sub(len as u64);
        self.allowance.set(left.ok_or_else(|| refused("an entry has over 1 MiB of names and attributes"))?);
        Ok(len)
    }
}

#[derive(PartialEq)]
pub enum Ending {
    Marked,
    /// The bytes ran out between two entries. Some tools write archives so.
    Unmarked,
    Stopped,
}

/// Gives each entry, with its path made relative, to `visit`, until that returns false.
pub fn each_entry<R: Read>(
    stream: R,
    mut visit: impl FnMut(PathBuf, &mut tar::Entry<'_, Metered<R>>) -> io::Result<bool>,
) -> io::Result<Ending> {
    let allowance = Rc::new(Cell::new(LONGEST_HEADERS));
    let mut archive = tar::Archive::new(Metered { stream, allowance: allowance.clone(), ran_dry: false });
    for entry in archive.entries()? {
        let mut entry = entry.map_err(damaged)?;
        allowance.set(entry.size().saturating_add(512));
        let is_real = !entry.header().entry_type().is_pax_global_extensions();
        if is_real && !visit(inside(&entry.path_bytes())?, &mut entry)? {
            return Ok(Ending::Stopped);
        }
        if entry.size() > LONGEST_HEADERS && !is_real {
            return Err(refused("the archive has over 1 MiB of attributes"));
        }
        io::copy(&mut entry, &mut io::sink()).map_err(damaged)?;
        allowance.set(LONGEST_HEADERS);
    }
    Ok(if archive.into_inner().ran_dry { Ending::Unmarked } else { Ending::Marked })
}

pub fn damaged(cause: io::Error) -> io::Error {
    if cause.raw_os_error().is_some() {
        return cause;
    }
    let cause: String =
        cause.to_string().chars().filter(|c| c.is_ascii_graphic() || *c == ' ').take(100).collect();
    refused(format!("it is damaged, cut short, or not a tar archive ({cause})"))
}

/// A path of an archive, relative to its root. Some tools write them as absolute ones.
pub fn inside(path: &[u8]) -> io::Result<PathBuf> {
    let written = Path::new(OsStr::from_bytes(&path[..path.len().min(4096)]));
    if path.len() >= 4096 || path.contains(&0) {
        return Err(refused("a path has a NUL, or over 4,095 bytes"));
    }
    if written.components().any(|part| part == Component::ParentDir) {
        return Err(refused(format!("the path {written:?} could lead outside")));
    }
    Ok(written.components().filter(|part| matches!(part, Component::Normal(_))).collect())
}

/// Where `path` leads from `folder`, by its text alone, or `None` if that is above the root.
pub fn follow(folder: &Path, path: &Path) -> Option<PathBuf> {
    path.components().try_fold(folder.to_owned(), |mut reached, part| {
        match part {
            Component::RootDir => reached.clear(),
            Component::ParentDir if !reached.pop() => return None,
            Component::Normal(name) => reached.push(name),
            _ => {}
        }
        Some(reached)
    })
}
