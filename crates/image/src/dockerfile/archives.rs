//! The archives that ADD unpacks. They are known by their content, and not by their names.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use tar::EntryType;

use super::node::{Content, Node, NodeKind};
use crate::archive::{self, Extent};
use crate::error::refused;
use crate::owners::HIGHEST_STORED_ID;

const MOST_ENTRIES: usize = 1_000_000;

/// `xz -9` needs a quarter of this.
const XZ_MEMORY_KIB: u32 = 256 << 10;

/// Undoes gzip, bzip2, xz or zstd. Also says whether there was any.
pub fn decompress(file: &Extent) -> io::Result<(Box<dyn Read + Send>, bool)> {
    let mut stream = BufReader::with_capacity(256 << 10, file.open()?);
    match stream.fill_buf()? {
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            Ok((Box::new(lzma_rust2::XzReader::new_mem_limit(stream, true, XZ_MEMORY_KIB)), true))
        }
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', ..] => {
            Ok((Box::new(bzip2::bufread::MultiBzDecoder::new(stream)), true))
        }
        _ => archive::decompress(stream),
    }
}

/// Whether the file begins with a tar header, once it is decompressed.
pub fn is_archive(file: &Extent) -> io::Result<bool> {
    let mut block = [0; 512];
    match decompress(file)?.0.read_exact(&mut block) {
        Err(error) if error.kind() == io::ErrorKind::OutOfMemory => return Err(error),
        Err(_) => return Ok(false),
        Ok(()) => {}
    }
    let mut header = tar::Header::from_byte_slice(&block).clone();
    let written = header.cksum().ok();
    header.set_cksum();
    Ok(written.is_some() && written == header.cksum().ok())
}

/// The entries of an uncompressed archive, but for its devices. Of two with one name, the later counts.
pub fn list(file: &Extent) -> io::Result<BTreeMap<PathBuf, Node>> {
    let mut nodes = BTreeMap::<PathBuf, Node>::new();
    let mut path_bytes = 0;
    let stream = BufReader::with_capacity(256 << 10, file.open()?);
    archive::each_entry(stream, |archive::Names { path, target }, entry| {
        let is_sparse = |key: &[u8]| key.starts_with(b"GNU.sparse.");
        let mut extensions = entry.pax_extensions()?.into_iter().flatten().flatten();
        if extensions.any(|extension| is_sparse(extension.key_bytes()))
            || entry.header().entry_type() == EntryType::GNUSparse
        {
            return Err(refused(format!("{path:?} is a sparse file; make the archive without --sparse")));
        }
        let header = entry.header();
        let kind = match header.entry_type() {
            _ if path.as_os_str().is_empty() => return Ok(true),
            EntryType::Directory => NodeKind::Folder,
            EntryType::Regular if entry.path_bytes().ends_with(b"/") => NodeKind::Folder,
            EntryType::Regular | EntryType::Continuous => {
                let (start, len) = (entry.raw_file_position(), entry.size());
                if start.saturating_add(len) > file.len {
                    return Err(refused("the archive is cut short"));
                }
                let content = Extent { file: file.file.clone(), offset: file.offset + start, len };
                NodeKind::File { content: Content::OnHost(content), identity: Some([start, 0, 0]) }
            }
            EntryType::Symlink => NodeKind::Link(OsStr::from_bytes(&target).into()),
            EntryType::Link => match nodes.get(&archive::inside(&target)?) {
                Some(first) if !first.is_folder() => first.kind.clone(),
                _ => return Err(refused(format!("the hard link {path:?} points at no file of the archive"))),
            },
            EntryType::Fifo => NodeKind::Fifo,
            _ => return Ok(true),
        };
        let id = |id: io::Result<u64>| u32::try_from(id.unwrap_or(0)).unwrap_or(HIGHEST_STORED_ID);
        let node = Node {
            kind,
            mode: header.mode().map_err(archive::damaged)? & 0o7777,
            owner: (id(header.uid()), id(header.gid())),
            modified: (header.mtime().unwrap_or(0) as i64, 0),
        };
        path_bytes += path.as_os_str().len();
        if let NodeKind::Link(target) = &node.kind {
            path_bytes += target.as_os_str().len();
        }
        nodes.insert(path, node);
        if nodes.len() > MOST_ENTRIES || path_bytes > archive::MOST_PATH_BYTES {
            return Err(refused("it has over a million files, or 128 MiB of names"));
        }
        Ok(true)
    })?;
    Ok(nodes)
}
