//! Reads tar archives that may be compressed, damaged or hostile.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::error::refused;

/// The most that may lie between two entries' contents. The tar reader keeps all of it in memory.
const LONGEST_HEADERS: u64 = 1 << 20;

/// The most that the paths which are kept in memory may add up to.
pub const MOST_PATH_BYTES: usize = 128 << 20;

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
pub fn decompress<'a>(stream: impl Read + Send + 'a) -> io::Result<(Box<dyn Read + Send + 'a>, bool)> {
    let mut stream = BufReader::with_capacity(256 << 10, stream);
    let other =
        |name| Err(refused(format!("it is compressed with {name}; use gzip or zstd, or decompress it")));
    let plain: Box<dyn Read + Send> = match stream.fill_buf()? {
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

/// The stream under the tar reader. It notes when it has reached the end, and keeps and bounds the headers.
pub struct HeaderTap<R> {
    stream: R,
    /// What has been read since the last entry's content, unless an entry's content is being read.
    headers: Rc<RefCell<Option<Vec<u8>>>>,
    reached_eof: bool,
}

impl<R: Read> Read for HeaderTap<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.stream.read(buffer)?;
        self.reached_eof |= len == 0 && !buffer.is_empty();
        if let Some(headers) = &mut *self.headers.borrow_mut() {
            headers.extend(&buffer[..len]);
            if headers.len() as u64 > LONGEST_HEADERS {
                return Err(refused("an entry has over 1 MiB of names and attributes"));
            }
        }
        Ok(len)
    }
}

/// The keys and values of the pax header among an entry's `headers`. The tar reader loses a value that has a newline.
pub fn pax_records(headers: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut records = pax_content(headers).unwrap_or_default();
    std::iter::from_fn(move || {
        let space = records.iter().position(|byte| *byte == b' ')?;
        let record;
        (record, records) =
            records.split_at_checked(str::from_utf8(&records[..space]).ok()?.parse().ok()?)?;
        let pair = record.get(space + 1..)?.strip_suffix(b"\n")?;
        let equals = pair.iter().position(|byte| *byte == b'=')?;
        Some((&pair[..equals], &pair[equals + 1..]))
    })
}

fn pax_content(headers: &[u8]) -> Option<&[u8]> {
    // They follow the padding of the entry before.
    let mut rest = &headers[headers.len() % 512..];
    loop {
        let (header, after) = rest.split_at_checked(512)?;
        let header = tar::Header::from_byte_slice(header);
        let size = usize::try_from(header.entry_size().ok()?).ok()?;
        if header.entry_type().is_pax_local_extensions() {
            return after.get(..size);
        }
        // One of GNU's long names may come first.
        rest = after.get(size.checked_next_multiple_of(512)?..)?;
    }
}

fn pax_value<'a>(headers: &'a [u8], key: &str) -> Option<&'a [u8]> {
    pax_records(headers).find(|(found, _)| *found == key.as_bytes()).map(|(_, value)| value)
}

/// What an entry is called, relative to the archive's root, and what it links to.
pub struct Names {
    pub path: PathBuf,
    pub target: Vec<u8>,
}

#[derive(PartialEq)]
pub enum ArchiveEnd {
    Marked,
    /// The bytes ran out between two entries. Some tools write archives so.
    Unmarked,
    Stopped,
}

/// Gives each entry to `visit`, until that returns false.
pub fn each_entry<R: Read>(
    stream: R,
    mut visit: impl FnMut(Names, &mut tar::Entry<'_, HeaderTap<R>>) -> io::Result<bool>,
) -> io::Result<ArchiveEnd> {
    each_entry_with_headers(stream, |names, _, entry| visit(names, entry))
}

/// The same, with what [`pax_records`] takes.
pub fn each_entry_with_headers<R: Read>(
    stream: R,
    mut visit: impl FnMut(Names, &[u8], &mut tar::Entry<'_, HeaderTap<R>>) -> io::Result<bool>,
) -> io::Result<ArchiveEnd> {
    let kept = Rc::new(RefCell::new(Some(Vec::new())));
    let mut archive = tar::Archive::new(HeaderTap { stream, headers: kept.clone(), reached_eof: false });
    for entry in archive.entries()? {
        let mut entry = entry.map_err(damaged)?;
        let headers = kept.take().unwrap_or_default();
        if entry.header().entry_type().is_pax_global_extensions() {
            if entry.size() > LONGEST_HEADERS {
                return Err(refused("the archive has over 1 MiB of attributes"));
            }
        } else if matches!(entry.header().entry_type().as_byte(), b'1'..=b'6') && entry.size() > 0 {
            // Readers differ on whether that many bytes follow, so the next files could be lost.
            return Err(refused("a folder, link or device in it has a size; make the archive anew with tar"));
        } else {
            let path = inside(pax_value(&headers, "path").unwrap_or(&entry.path_bytes()))?;
            let target = pax_value(&headers, "linkpath")
                .unwrap_or(&entry.link_name_bytes().unwrap_or_default())
                .into();
            if !visit(Names { path, target }, &headers, &mut entry)? {
                return Ok(ArchiveEnd::Stopped);
            }
        }
        io::copy(&mut entry, &mut io::sink()).map_err(damaged)?;
        kept.replace(Some(Vec::new()));
    }
    Ok(if archive.into_inner().reached_eof { ArchiveEnd::Unmarked } else { ArchiveEnd::Marked })
}

/// About what a layer's archive unpacks to. It is read no further than `most_bytes`.
pub fn unpacked_size(archive: &Extent, most_bytes: u64) -> io::Result<u64> {
    const BLOCK: u64 = 4096;
    let mut bytes = 0u64;
    each_entry(decompress(archive.open()?)?.0, |_, entry| {
        bytes = bytes.saturating_add(entry.size().div_ceil(BLOCK).max(1).saturating_mul(BLOCK));
        Ok(bytes <= most_bytes)
    })?;
    Ok(bytes)
}

pub fn damaged(cause: io::Error) -> io::Error {
    if cause.raw_os_error().is_some() {
        return cause;
    }
    const DAMAGED: &str = "it is damaged, cut short, or not a tar archive";
    // The tar reader's errors are of this kind, and may quote the bytes that it took for a header.
    if cause.kind() == io::ErrorKind::Other {
        return refused(DAMAGED);
    }
    refused(format!("{DAMAGED}: {:.100}", cause.to_string()))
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
    let mut reached = folder.to_owned();
    for part in path.components() {
        match part {
            Component::RootDir => reached.clear(),
            Component::ParentDir if !reached.pop() => return None,
            Component::Normal(name) => reached.push(name),
            _ => {}
        }
    }
    Some(reached)
}

/// As [`follow`], but `..` in the root leads to the root, as it does in a sandbox.
pub fn follow_within_root(folder: &Path, path: &Path) -> PathBuf {
    let mut reached = folder.to_owned();
    for part in path.components() {
        reached = follow(&reached, part.as_ref()).unwrap_or_default();
    }
    reached
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const PATH: &str = r"/{0,2}((a|b|\.|\.\.|\.\.\.)/{1,2}){0,6}(a|\.|\.\.)?";

    fn is_plain(path: &Path) -> bool {
        path.components().all(|part| matches!(part, Component::Normal(_)))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

        #[test]
        fn an_entrys_path_is_refused_or_stays_inside(written in PATH) {
            let climbs = written.split('/').any(|part| part == "..");
            match inside(written.as_bytes()) {
                Ok(path) => prop_assert!(is_plain(&path), "{path:?}"),
                Err(_) => prop_assert!(climbs || written.starts_with('/')),
            }
        }

        #[test]
        fn a_link_leads_nowhere_or_to_a_path_inside(folder in "((a|b)/){0,3}", target in PATH) {
            let reached = follow(folder.as_ref(), target.as_ref());
            prop_assert!(reached.as_deref().is_none_or(is_plain), "{reached:?}");
            prop_assert!(reached.is_some() || target.contains(".."));
        }
    }
}
