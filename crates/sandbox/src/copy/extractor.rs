//! Writes the parts of a sandbox's tree into a [`Destination`], under its rules.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arenite_common::{Error, Result, plain};
use arenite_protocol::{TREE_CHUNK, TreeEntry, TreePart};
use rustix::fs::{AtFlags, Mode, OFlags, openat, unlinkat};
use rustix::io::Errno;

use super::destination::{Destination, Incoming, set_time};

pub struct Extractor<'a> {
    destination: &'a Destination,
    /// That of the last small file, since the next is usually beside it.
    folder: Option<(PathBuf, OwnedFd)>,
    file: Option<PartialFile<'a>>,
    /// How many entries the sandbox could not read.
    pub unreadable: usize,
}

struct PartialFile<'a> {
    entry: TreeEntry,
    left: u64,
    content: Content<'a>,
}

enum Content<'a> {
    Small(Vec<u8>),
    Large(Incoming<'a>),
}

fn as_path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

impl<'a> Extractor<'a> {
    pub fn new(destination: &'a Destination) -> Self {
        Self { destination, folder: None, file: None, unreadable: 0 }
    }

    /// Returns a warning, if something was left out.
    pub fn add(&mut self, part: TreePart) -> Result<Option<String>> {
        let damaged = || Error::invalid("the sandbox sent a file with more or fewer bytes than it stated");
        if self.file.is_some() != matches!(part, TreePart::Data(_)) {
            return Err(damaged());
        }
        match part {
            TreePart::Folder(entry) => self.destination.folder(as_path(&entry.name))?,
            TreePart::File { entry, size } => {
                let content = if size <= TREE_CHUNK as u64 {
                    Content::Small(Vec::new())
                } else {
                    Content::Large(self.destination.file(as_path(&entry.name), entry.mode)?)
                };
                self.file = Some(PartialFile { entry, left: size, content });
            }
            TreePart::Data(bytes) => {
                let file = self.file.as_mut().ok_or_else(damaged)?;
                file.left = file.left.checked_sub(bytes.len() as u64).ok_or_else(damaged)?;
                match &mut file.content {
                    Content::Small(content) => content.extend_from_slice(&bytes),
                    Content::Large(incoming) => incoming.append(&bytes)?,
                }
            }
            TreePart::Link { name, target } => {
                let made = self.destination.link(as_path(&name), as_path(&target));
                return Ok(made.err().map(|error| error.message));
            }
            TreePart::Skipped { name, errno: Some(errno) } => {
                self.unreadable += 1;
                let cause = plain(&io::Error::from_raw_os_error(errno));
                return Ok(Some(format!("cannot read {:?}: {cause}", as_path(&name))));
            }
            TreePart::Skipped { name, errno: None } | TreePart::HardLink { name, .. } => {
                let name = as_path(&name);
                return Ok(Some(format!("{name:?} was left out: it is not a file, a folder or a link")));
            }
        }
        if let Some(file) = self.file.take_if(|file| file.left == 0) {
            self.finish_file(file)?;
        }
        Ok(None)
    }

    fn finish_file(&mut self, PartialFile { entry, content, .. }: PartialFile<'a>) -> Result<()> {
        let name = as_path(&entry.name);
        let incoming = match content {
            Content::Large(incoming) => incoming,
            Content::Small(content) => {
                match self.write_new(&entry, &content) {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                    written => return written.map_err(|cause| self.destination.failed(name, cause)),
                }
                let mut incoming = self.destination.file(name, entry.mode)?;
                incoming.append(&content)?;
                incoming
            }
        };
        incoming.finish(Some(entry.modified))
    }

    /// With all the content at hand and nothing to replace, a temporary name would only cost time.
    fn write_new(&mut self, entry: &TreeEntry, content: &[u8]) -> io::Result<()> {
        let name = as_path(&entry.name);
        let (parent, last) = name.parent().zip(name.file_name()).ok_or(Errno::INVAL)?;
        let (_, folder) = match &mut self.folder {
            Some(open) if open.0.as_os_str() == parent.as_os_str() => open,
            other => other.insert((parent.into(), self.destination.open_or_make(parent)?)),
        };
        // With EXCL, no link is followed.
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file =
            File::from(openat(&folder, last, flags, Mode::from_raw_mode(entry.mode & 0o777 | 0o600))?);
        let is_hole = content.iter().all(|byte| *byte == 0);
        let written = if is_hole { file.set_len(content.len() as u64) } else { file.write_all(content) };
        if written.is_err() {
            let _ = unlinkat(&folder, last, AtFlags::empty());
        }
        set_time(&file, entry.modified);
        written
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{MetadataExt, symlink};

    use arenite_protocol::FileTime;

    use super::*;

    fn file(name: &str, size: u64) -> TreePart {
        let modified = FileTime { seconds: 0, nanos: u32::MAX };
        TreePart::File {
            entry: TreeEntry { name: name.as_bytes().to_vec().into(), mode: 0o6755, modified },
            size,
        }
    }

    #[test]
    fn no_name_link_size_or_mode_is_trusted() {
        let scratch = tempfile::tempdir().unwrap();
        let (inside, outside) = (scratch.path().join("inside"), scratch.path().join("outside"));
        let destination = Destination::open(&inside).unwrap();
        std::fs::create_dir(&outside).unwrap();
        symlink(&outside, inside.join("to-folder")).unwrap();
        symlink(outside.join("x"), inside.join("to-file")).unwrap();
        let data = || TreePart::Data(b"ab".to_vec().into());
        let extract = |parts: Vec<TreePart>| {
            let mut extractor = Extractor::new(&destination);
            parts.into_iter().all(|part| extractor.add(part).is_ok())
        };
        for name in
            ["../outside/x", "to-folder/x", "a/../../x", "..", "", outside.join("x").to_str().unwrap()]
        {
            assert!(!extract(vec![file(name, 2), data()]), "{name}");
        }
        assert!(!extract(vec![file("long", 1), data()]));
        assert!(!extract(vec![file("short", u64::MAX), data(), file("next", 0)]));
        assert!(!extract(vec![data()]));
        assert!(extract(vec![file("a/x", 2), data(), file("to-file", 2), data()]));
        for name in ["a/x", "to-file"] {
            let found = inside.join(name).symlink_metadata().unwrap();
            assert_eq!((found.is_file(), found.len(), found.mode() & 0o7100), (true, 2, 0o100));
        }
        assert_eq!([&inside, &outside].map(|folder| folder.read_dir().unwrap().count()), [3, 0]);
    }
}
