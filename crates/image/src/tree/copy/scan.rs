//! Lists all that a sandbox has written. A frozen sandbox waits for this, so it opens no file.

use std::collections::HashSet;
use std::ffi::{CStr, OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use arenite_common::lock;
use rustix::fs::{self, AtFlags, FileType, RawDir};
use rustix::io::Errno;

use super::content::{read_acl, read_xattrs};
use super::listing::{File, Folder, Mark, Node};
use super::queue;
use super::source::{Origin, Source, has_gone};
use crate::error::refused;
use crate::tree::attributes::Attributes;
use crate::tree::entries::{is_whiteout, kind, open_folder};
use crate::tree::marks::Marks;

/// Each level takes a frame of the stack.
const DEEPEST: usize = 400;

/// Of memory, for one listing. That is about four million files.
const MOST_BYTES: usize = 512 << 20;

/// A folder's map has room for a dozen entries from the start.
const FOLDER_BYTES: usize = 1024;

/// A launch mounts on these, and must find them as the image has them.
const RESERVED: [&CStr; 3] = [c"dev", c"proc", c"sys"];

/// The listing of one layer that has all of the sources.
pub fn scan(sources: &[Source], marks: Marks) -> io::Result<Folder> {
    let mut layer = Folder::blank();
    layer.attributes.mode = 0o755;
    let bytes = AtomicUsize::new(0);
    for (index, source) in (0..).zip(sources) {
        let Some(top) = &source.top else { continue };
        let scan = Scan {
            index,
            source,
            marks: [marks.name("opaque"), marks.name("redirect")],
            bytes: &bytes,
            seen: Mutex::default(),
            has_blanks: AtomicBool::new(false),
        };
        let mut folder = Folder::blank();
        let first =
            Job { parent: Arc::new(top.try_clone()?), name: ".".as_ref(), depth: 0, folder: &mut folder };
        queue::run(first, |job| scan.read(job))?;
        if scan.has_blanks.into_inner() {
            remove_blanks(&mut folder);
        }
        if !folder.is_blank() {
            layer.graft(&source.at, folder);
        }
    }
    Ok(layer)
}

/// A folder to read.
struct Job<'a> {
    parent: Arc<OwnedFd>,
    name: &'a OsStr,
    depth: usize,
    folder: &'a mut Folder,
}

struct Scan<'a> {
    index: u8,
    source: &'a Source,
    /// The names of the attributes for an opaque and a renamed folder.
    marks: [String; 2],
    bytes: &'a AtomicUsize,
    /// The folders' inodes. A sandbox that keeps moving a folder ahead of the scan gets it listed only once.
    seen: Mutex<HashSet<u64>>,
    /// Whether a folder was left unread, as it had moved or gone.
    has_blanks: AtomicBool,
}

impl Scan<'_> {
    fn read<'a>(&self, Job { parent, name, depth, folder }: Job<'a>) -> io::Result<Vec<Job<'a>>> {
        if depth > DEEPEST {
            return Err(refused(format!("it has folders nested over {DEEPEST} deep")));
        }
        let Some(opened) = self.open(&parent, name, folder)? else {
            self.has_blanks.store(true, Ordering::Relaxed);
            return Ok(Vec::new());
        };
        let is_root = depth == 0 && self.source.at.as_os_str().is_empty();
        let mut buffer = [MaybeUninit::uninit(); 32 << 10];
        let mut names = RawDir::new(&opened, &mut buffer);
        let mut entries = Vec::new();
        while let Some(entry) = names.next() {
            let entry = match entry {
                Err(Errno::NOENT) => break,
                entry => entry?,
            };
            let name = entry.file_name();
            if name == c"." || name == c".." || (is_root && RESERVED.contains(&name)) {
                continue;
            }
            self.take_memory(size_of::<(OsString, Node)>() + name.count_bytes() + 16)?;
            if let Some(node) = self.node(&opened, name, entry.file_type())? {
                entries.push((OsStr::from_bytes(name.to_bytes()).to_owned(), node));
            }
        }
        folder.entries = entries.into_iter().collect();
        let parent = Arc::new(opened);
        let job = |(name, folder): (&'a OsString, _)| Job {
            parent: parent.clone(),
            name,
            depth: depth + 1,
            folder,
        };
        Ok(folder.subfolders().map(job).collect())
    }

    /// Fills in all but the folder's entries.
    fn open(&self, parent: &OwnedFd, name: &OsStr, folder: &mut Folder) -> io::Result<Option<OwnedFd>> {
        let opened = match open_folder(parent, name) {
            Err(error) if has_gone(error) => return Ok(None),
            opened => opened?,
        };
        let found = fs::fstat(&opened)?;
        if !lock(&self.seen).insert(found.st_ino) {
            return Ok(None);
        }
        folder.attributes = Attributes::of(&found);
        folder.is_over_host = self.source.origin == Origin::UpperOverHost;
        folder.xattrs =
            read_xattrs(&opened, if self.source.origin == Origin::Plain { &[] } else { &self.marks })?;
        let xattr_bytes: usize =
            folder.xattrs.iter().map(|(name, value)| name.len() + value.len() + 96).sum();
        self.take_memory(FOLDER_BYTES + xattr_bytes)?;
        folder.mark = match self.marks.each_ref().map(|mark| folder.xattrs.remove(mark.as_bytes())) {
            [Some(opaque), _] if opaque == b"y" => Mark::Opaque,
            [_, Some(path)] => Mark::Redirect(path),
            _ => Mark::None,
        };
        Ok(Some(opened))
    }

    fn node(&self, folder: &OwnedFd, name: &CStr, listed_as: FileType) -> io::Result<Option<Node>> {
        if listed_as == FileType::Directory {
            return Ok(Some(Node::Folder(Box::new(Folder::blank()))));
        }
        let found = match fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => return Ok(None),
            found => found?,
        };
        Ok(Some(match kind(&found) {
            FileType::Directory => Node::Folder(Box::new(Folder::blank())),
            FileType::RegularFile => Node::File(File::of(self.index, &found)),
            FileType::Symlink => {
                let target = match fs::readlinkat(folder, name, Vec::new()) {
                    Err(Errno::NOENT | Errno::INVAL) => return Ok(None),
                    target => target?,
                };
                self.take_memory(target.count_bytes())?;
                Node::Symlink(Attributes::of(&found), target)
            }
            FileType::Fifo => {
                let acl = read_acl(folder, OsStr::from_bytes(name.to_bytes()))?;
                self.take_memory(acl.len())?;
                Node::Fifo(Attributes::of(&found), acl)
            }
            _ if is_whiteout(&found) && self.source.origin != Origin::Plain => Node::Whiteout,
            // A socket means nothing without its process.
            _ => return Ok(None),
        }))
    }

    fn take_memory(&self, bytes: usize) -> io::Result<()> {
        if self.bytes.fetch_add(bytes, Ordering::Relaxed) > MOST_BYTES {
            return Err(refused("it has too many files (about 4,000,000 at most); delete some"));
        }
        Ok(())
    }
}

fn remove_blanks(folder: &mut Folder) {
    folder.entries.retain(|_, node| !matches!(node, Node::Folder(inner) if inner.is_blank()));
    for (_, inner) in folder.subfolders() {
        remove_blanks(inner);
    }
}
