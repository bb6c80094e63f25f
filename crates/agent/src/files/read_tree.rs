//! Sends a folder with all that is below it.

use std::fs::{self, DirEntry, File};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use arenite_protocol::{IN_FLIGHT, Reply, TreeBatch, TreeEntry, TreePart, UnsentContent, frame};
use rustix::fs::OFlags;
use rustix::io::Errno;

pub fn send(host: &UnixStream, top: &Path) -> io::Result<()> {
    fs::read_dir(top)?;
    let mut sender = Sender { host, batch: TreeBatch::default(), folders: vec![PathBuf::new()] };
    frame::send(host, &Reply::Done)?;
    let _ = rustix::net::sockopt::set_socket_send_buffer_size(host, IN_FLIGHT);
    while let Some(folder) = sender.folders.pop() {
        sender.add_folder(top, &folder)?;
    }
    frame::send(host, &Reply::Tree(sender.batch.take()))
}

struct Sender<'a> {
    host: &'a UnixStream,
    batch: TreeBatch,
    /// Those that have yet to be listed.
    folders: Vec<PathBuf>,
}

impl Sender<'_> {
    fn add_folder(&mut self, top: &Path, name: &Path) -> io::Result<()> {
        let path = top.join(name);
        let listed = fs::metadata(&path).and_then(|found| {
            self.batch.push(TreePart::Folder(TreeEntry::new(name.as_os_str().as_bytes(), &found)));
            fs::read_dir(&path)
        });
        match listed {
            Ok(entries) => {
                for entry in entries {
                    match entry {
                        Ok(entry) => self.add_entry(&entry, name.join(entry.file_name()))?,
                        Err(error) => self.skip(name, &error),
                    }
                }
            }
            Err(error) => self.skip(name, &error),
        }
        self.send_if_full()
    }

    fn add_entry(&mut self, entry: &DirEntry, name: PathBuf) -> io::Result<()> {
        match self.begin_entry(entry, &name) {
            Ok(None) => {}
            Ok(Some(mut content)) => {
                while !content.is_empty() {
                    self.send_if_full()?;
                    if let Err(error) = content.add_chunk(&mut self.batch) {
                        // Its size has been sent, so the host ends the stream here.
                        self.skip(&name, &error);
                        break;
                    }
                }
            }
            Err(error) => self.skip(&name, &error),
        }
        self.send_if_full()
    }

    fn begin_entry(&mut self, entry: &DirEntry, name: &Path) -> io::Result<Option<UnsentContent>> {
        let kind = entry.file_type()?;
        let bytes = name.as_os_str().as_bytes();
        if kind.is_file() {
            // It may have become a link or a FIFO.
            let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY;
            let file = File::options().read(true).custom_flags(flags.bits() as i32).open(entry.path())?;
            return UnsentContent::begin(bytes, file, &mut self.batch).map(Some);
        }
        if kind.is_dir() {
            self.folders.push(name.into());
        } else if kind.is_symlink() {
            let target = fs::read_link(entry.path())?.into_os_string().into_vec().into();
            self.batch.push(TreePart::Link { name: bytes.to_vec().into(), target });
        } else {
            self.batch.push(TreePart::Skipped { name: bytes.to_vec().into(), errno: None });
        }
        Ok(None)
    }

    fn skip(&mut self, name: &Path, error: &io::Error) {
        let errno = error.raw_os_error().unwrap_or(Errno::IO.raw_os_error());
        self.batch.push(TreePart::Skipped {
            name: name.as_os_str().as_bytes().to_vec().into(),
            errno: Some(errno),
        });
    }

    fn send_if_full(&mut self) -> io::Result<()> {
        if self.batch.is_full() { frame::send(self.host, &Reply::Tree(self.batch.take())) } else { Ok(()) }
    }
}
